{{- if .Values.admissionPolicy.enabled }}
{{- $name := include "sandgate.admissionPolicy" . }}
{{- /* Matches a credential folder, anything in one and every parent of one, written as "a/b/c/". */}}
{{- $base := .Values.storage.hostPath | default .Values.storage.claimSubPath }}
{{- $exposed := "(users/([^/]+/(integrations/(lark-cli/.*)?)?)?)?" }}
{{- range without (splitList "/" $base) "" "." | reverse }}
  {{- $exposed = printf "(%s/%s)?" (regexQuoteMeta .) $exposed }}
{{- end }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandgate.labels" (list . "sandbox") | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}
    objectSelector:
      matchLabels:
        {{- include "sandgate.selector" (list . "sandbox") | nindent 8 }}
    # Mounts cannot change after creation, except by adding an ephemeral container.
    resourceRules:
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [CREATE]
        resources: [pods]
      - apiGroups: [""]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [pods/ephemeralcontainers]
  variables:
    - name: volumes
      expression: object.spec.?volumes.orValue([])
    - name: storage
      {{- with .Values.storage.claim }}
      expression: >-
        variables.volumes.filter(v, has(v.persistentVolumeClaim) && v.persistentVolumeClaim.claimName == {{ toJson . }})
      {{- else }}
      expression: variables.volumes.filter(v, has(v.hostPath))
      {{- end }}
    - name: mountLists
      expression: >-
        object.spec.containers.filter(c, c.name != 'sidecar').map(c, c.?volumeMounts.orValue([])) +
        object.spec.?initContainers.orValue([]).filter(c, c.name != 'init').map(c, c.?volumeMounts.orValue([])) +
        object.spec.?ephemeralContainers.orValue([]).map(c, c.?volumeMounts.orValue([]))
  validations:
    {{- if ne .Values.lark.mode "direct" }}
    - message: only the sidecar may mount a credential folder, or a parent of one
      expression: >-
        variables.mountLists.all(mounts, mounts.all(m,
          !m.mountPath.matches('^/+(var/+lark|mnt/+integrations/+lark-cli/+(config|data))(/|$)') &&
          variables.storage.all(v, v.name != m.name || (!has(m.subPathExpr) &&
            !(v.?hostPath.?path.orValue('') + '/' + m.?subPath.orValue('')).split('/')
              .filter(part, part != '' && part != '.').map(part, part + '/').join('')
              .matches({{ printf "^%s$" $exposed | toJson }})))))
    {{- end }}
    - message: a sandbox pod may not mount a service-account token
      expression: >-
        !object.spec.?automountServiceAccountToken.orValue(true) &&
        variables.volumes.all(v, v.?projected.?sources.orValue([]).all(s, !has(s.serviceAccountToken)))
    - message: a sandbox pod may not share a process namespace, or any namespace of the node
      expression: >-
        !object.spec.?shareProcessNamespace.orValue(false) && !object.spec.?hostPID.orValue(false) &&
        !object.spec.?hostIPC.orValue(false) && !object.spec.?hostNetwork.orValue(false)
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels:
    {{- include "sandgate.labels" (list . "sandbox") | nindent 4 }}
spec:
  policyName: {{ $name }}
  validationActions: [Deny]
{{- end }}

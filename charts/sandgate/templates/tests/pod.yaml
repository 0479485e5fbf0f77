{{- /* `sandgate status` passes through the key, the provisioner, its rights and the egress broker's store. */}}
apiVersion: v1
kind: Pod
metadata:
  {{- include "sandgate.metadata" (list . "test" (printf "%s-test" (include "sandgate.fullname" .))) | nindent 2 }}
    {{- include "sandgate.outsideMesh" . | nindent 4 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  {{- include "sandgate.hookPodSpec" . | nindent 2 }}
  containers:
    - name: status
      {{- include "sandgate.image" (list . "services") | nindent 6 }}
      args: [status]
      env:
        {{- include "sandgate.apiKeyEnv" . | nindent 8 }}
        {{- include "sandgate.egressUrlEnv" . | nindent 8 }}
        - name: SANDGATE_PROVISIONER_URL
          value: http://{{ include "sandgate.provisioner" . }}:8002
      resources:
        {{- toYaml .Values.provisioner.resources | nindent 8 }}
      securityContext:
        {{- include "sandgate.unprivileged" (list 1000 1000) | nindent 8 }}

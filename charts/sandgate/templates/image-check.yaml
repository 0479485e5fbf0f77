{{- /*
Fails an upgrade before anything is touched. No Deployment runs the broker image, so `--wait` would miss a bad
one, and on SQLite the old egress broker stops before the new one has shown that it can start.
The pod also needs every Secret and ConfigMap that the operator gives the broker; not those that the upgrade may make.
*/}}
{{- $checks := dict "broker" (list "--version") "services" (list "--version") }}
{{- if .Values.egress.enabled }}
  {{- $_ := set $checks "services" (list "egress" "--check" "--config" "/etc/sandgate/egress.yaml") }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "sandgate.metadata" (list . "image-check" (printf "%s-image-check" (include "sandgate.fullname" .))) | nindent 2 }}
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
    {{- if .Values.egress.enabled }}
    # The ConfigMap still holds the old one.
    sandgate.dev/egress-config: {{ include "sandgate.egress.config" . | quote }}
    {{- end }}
spec:
  {{- include "sandgate.hookPodSpec" . | nindent 2 }}
  containers:
    {{- range $image, $arguments := $checks }}
    - name: {{ $image }}
      {{- include "sandgate.image" (list $ $image) | nindent 6 }}
      args: {{ toJson $arguments }}
      resources:
        {{- toYaml $.Values.init.resources | nindent 8 }}
      securityContext:
        {{- include "sandgate.unprivileged" (list 1000 1000) | nindent 8 }}
      {{- if eq (first $arguments) "egress" }}
      env:
        {{- $key := ternary "" (include "sandgate.apiKeyEnv" $) (empty $.Values.apiKey.existingSecret) }}
        {{- print $key (include "sandgate.egress.secretEnv" $) | trim | default "[]" | nindent 8 }}
      volumeMounts:
        - {name: config, mountPath: /etc/sandgate, readOnly: true}
        - {name: keys, mountPath: /keys, readOnly: true}
      {{- end }}
    {{- end }}
  {{- if .Values.egress.enabled }}
  volumes:
    - name: config
      downwardAPI:
        items:
          - path: egress.yaml
            fieldRef:
              fieldPath: metadata.annotations['sandgate.dev/egress-config']
    - name: keys
      projected:
        sources:
          - downwardAPI:
              items:
                - {path: llm/sandgate-canary/key, fieldRef: {fieldPath: metadata.name}}
          {{- with include "sandgate.egress.keySources" (pick .Values.egress "llm" "mcp") | trim }}{{ . | nindent 10 }}{{ end }}
  {{- end }}

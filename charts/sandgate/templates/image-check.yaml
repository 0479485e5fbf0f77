{{- /*
Fails an install or an upgrade before anything is touched: each service reads its new settings with its own rules.
No Deployment runs the broker image, so `--wait` would miss a bad one, and on SQLite the old egress broker stops
before the new one has shown that it can start.
The pod also needs every Secret and ConfigMap that the operator gives the broker; not those that the upgrade may make.
*/}}
{{- $checks := dict "broker" (list "--version") "provisioner" (list "provisioner" "--check" "--config" "/etc/sandgate/provisioner.yaml") }}
{{- $settings := dict "provisioner" (include "sandgate.provisioner.settings" .) }}
{{- if .Values.egress.enabled }}
  {{- $_ := set $checks "egress" (list "egress" "--check" "--config" "/etc/sandgate/egress.yaml") }}
  {{- $_ := set $settings "egress" (include "sandgate.egress.config" .) }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "sandgate.metadata" (list . "image-check" (printf "%s-image-check" (include "sandgate.fullname" .))) | nindent 2 }}
    {{- include "sandgate.outsideMesh" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
    # The ConfigMaps still hold the old ones.
    {{- range $service, $text := $settings }}
    sandgate.dev/{{ $service }}-config: {{ $text | quote }}
    {{- end }}
spec:
  {{- include "sandgate.hookPodSpec" . | nindent 2 }}
  containers:
    {{- range $name, $arguments := $checks }}
    - name: {{ $name }}
      {{- include "sandgate.image" (list $ (ternary "broker" "services" (eq $name "broker"))) | nindent 6 }}
      args: {{ toJson $arguments }}
      resources:
        {{- toYaml $.Values.init.resources | nindent 8 }}
      securityContext:
        {{- include "sandgate.unprivileged" (list 1000 1000) | nindent 8 }}
      {{- if ne $name "broker" }}
      volumeMounts:
        - {name: config, mountPath: /etc/sandgate, readOnly: true}
      {{- end }}
      {{- if eq $name "egress" }}
        {{- include "sandgate.egress.keyMounts" $ | nindent 8 }}
      env:
        {{- $key := ternary "" (include "sandgate.apiKeyEnv" $) (empty $.Values.apiKey.existingSecret) }}
        {{- print $key (include "sandgate.egress.secretEnv" $) | trim | default "[]" | nindent 8 }}
      {{- end }}
    {{- end }}
  volumes:
    - name: config
      downwardAPI:
        items:
          {{- range $service, $_ := $settings }}
          - path: {{ $service }}.yaml
            fieldRef:
              fieldPath: metadata.annotations['sandgate.dev/{{ $service }}-config']
          {{- end }}
  {{- if .Values.egress.enabled }}
    {{- include "sandgate.egress.keyVolumes" (list . true) | nindent 4 }}
  {{- end }}

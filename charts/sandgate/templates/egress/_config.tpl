{{- define "sandgate.egress.config" -}}
listen: 0.0.0.0:8080
control_listen: 0.0.0.0:8081
canary_listen: 0.0.0.0:8082
{{- with .Values.egress }}
{{- if not .database.existingSecret }}
database: sqlite:////var/lib/sandgate/egress.db
{{- end }}
audit_retention_days: {{ int64 .auditRetentionDays }}
allow_networks: {{ toJson .allowNetworks }}
allow_private_hosts: {{ append .allowPrivateHosts (include "sandgate.canaryHost" $) | toJson }}
{{- if .caConfigMap.name }}
ca_file: /keys/ca.crt
{{- end }}
{{- with .upstreamProxy }}
upstream_proxy: {{ . | quote }}
{{- end }}
{{- end }}
{{- range $kind, $routes := include "sandgate.routes" . | fromYaml }}
{{- if $routes }}
{{ $kind }}:
  {{- range $name, $route := $routes }}
  {{- $settings := omit $route "keySecret" "caConfigMap" "grantByDefault" }}
  {{- if $route.keySecret }}{{ $_ := set $settings "key_file" (printf "/keys/%s/%s/key" $kind $name) }}{{ end }}
  {{- if $route.caConfigMap }}{{ $_ := set $settings "ca_file" (printf "/keys/%s/%s/ca.crt" $kind $name) }}{{ end }}
  {{ $name | quote }}:
    {{- toYaml $settings | nindent 4 }}
  {{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- define "sandgate.egress.secretEnv" -}}
{{- with .Values.egress.database.existingSecret }}
- name: SANDGATE_DATABASE_URL
  valueFrom:
    secretKeyRef: {name: {{ . | quote }}, key: url}
{{- end }}
{{- with .Values.egress.upstreamProxySecret }}
- name: SANDGATE_UPSTREAM_PROXY
  valueFrom:
    secretKeyRef: {name: {{ . | quote }}, key: url}
{{- end }}
{{- end }}

{{/* Sources of the volume at /keys. Takes {llm: {name: route}, mcp: {…}}. */}}
{{- define "sandgate.egress.keySources" -}}
{{- range $kind, $routes := . }}
{{- range $route, $settings := $routes }}
{{- with $settings.keySecret }}
- secret:
    name: {{ .name | quote }}
    items:
      - {key: {{ .key | quote }}, path: {{ $kind }}/{{ $route }}/key}
{{- end }}
{{- with $settings.caConfigMap }}
- configMap:
    name: {{ .name | quote }}
    items:
      - {key: {{ .key | quote }}, path: {{ $kind }}/{{ $route }}/ca.crt}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{/* The operator's own authority, as a source of a projected volume. */}}
{{- define "sandgate.authoritySource" -}}
{{- if (.Values.egress.caConfigMap).name -}}
- configMap:
    name: {{ .Values.egress.caConfigMap.name | quote }}
    items:
      - {key: {{ .Values.egress.caConfigMap.key | quote }}, path: ca.crt}
{{- end }}
{{- end }}

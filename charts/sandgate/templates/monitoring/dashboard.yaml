{{- if .Values.monitoring.dashboard }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandgate.metadata" (list . "monitoring" (printf "%s-dashboard" (include "sandgate.fullname" .))) | nindent 2 }}
    {{- merge (dict) .Values.monitoring.labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  sandgate.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}

{{- if .Values.egress.enabled }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandgate.metadata" (list . "egress" (include "sandgate.egress" .)) | nindent 2 }}
data:
  egress.yaml: |
    {{- include "sandgate.egress.config" . | nindent 4 }}
{{- end }}

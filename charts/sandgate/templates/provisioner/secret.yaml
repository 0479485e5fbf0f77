{{- if not .Values.apiKey.existingSecret }}
{{- $name := include "sandgate.apiKeySecret" . }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "sandgate.metadata" (list . "provisioner" $name) | nindent 2 }}
data:
  api-key: {{ include "sandgate.keptKey" (list . $name "api-key" (randAlphaNum 48)) | quote }}
{{- end }}

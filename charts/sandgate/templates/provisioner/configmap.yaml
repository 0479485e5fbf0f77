apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "sandgate.metadata" (list . "provisioner" (include "sandgate.provisioner" .)) | nindent 2 }}
data:
  provisioner.yaml: |
    {{- include "sandgate.provisioner.settings" . | nindent 4 }}
    edition: {{ include "sandgate.provisioner.settings" . | sha256sum | quote }}

{{- if and .Values.egress.enabled (not .Values.egress.database.existingSecret) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sandgate.metadata" (list . "egress" (include "sandgate.egress" .)) | nindent 2 }}
  annotations:
    # The audit trail outlives the release.
    helm.sh/resource-policy: keep
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.egress.database.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.egress.database.size | quote }}
{{- end }}

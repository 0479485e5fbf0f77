{{- /* A claim no longer in use stays in the release: Helm 3 cannot roll back onto a kept object that it has let go. */}}
{{- $live := and (include "sandgate.lookups" .) (lookup "v1" "PersistentVolumeClaim" .Release.Namespace (include "sandgate.egress" .)) }}
{{- if or $live (and .Values.egress.enabled (not .Values.egress.database.existingSecret)) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "sandgate.metadata" (list . "egress" (include "sandgate.egress" .)) | nindent 2 }}
  annotations:
    # The audit trail outlives the release.
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.egress.database.storageClass }}
  storageClassName: {{ . | quote }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.egress.database.size | quote }}
{{- end }}

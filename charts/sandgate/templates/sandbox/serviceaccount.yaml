{{- /* Bound to nothing, whatever the namespace's default account has been given. */}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "sandgate.metadata" (list . "sandbox" (include "sandgate.sandbox" .)) | nindent 2 }}
automountServiceAccountToken: false

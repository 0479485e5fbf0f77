{{- if .Values.egress.enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- include "sandgate.metadata" (list . "egress" (include "sandgate.egress" .)) | nindent 2 }}
spec:
  type: ClusterIP
  {{- if not .Values.egress.database.existingSecret }}
  # The only replica serves as soon as it listens, and takes revocations while its disk is full.
  publishNotReadyAddresses: true
  {{- end }}
  selector:
    {{- include "sandgate.selector" (list . "egress") | nindent 4 }}
  ports:
    - {name: proxy, port: 8080, targetPort: proxy}
    - {name: api, port: 8081, targetPort: api}
    - {name: canary, port: 8082, targetPort: canary}
{{- end }}

apiVersion: v1
kind: Service
metadata:
  {{- include "sandgate.metadata" (list . "provisioner" (include "sandgate.provisioner" .)) | nindent 2 }}
spec:
  type: {{ (.Values.provisioner.service).type | default "ClusterIP" }}
  selector:
    {{- include "sandgate.selector" (list . "provisioner") | nindent 4 }}
  ports:
    - name: api
      port: 8002
      targetPort: api
      {{- with (.Values.provisioner.service).nodePort }}
      nodePort: {{ int64 . }}
      {{- end }}

{{- if .Values.egress.enabled }}
{{- /* Verification starts the pod behind this Service, and plays an LLM provider that expects this key. */}}
{{- $name := include "sandgate.canary" . }}
{{- $metadata := include "sandgate.metadata" (list . "canary" $name) }}
apiVersion: v1
kind: Service
metadata:
  {{- $metadata | nindent 2 }}
spec:
  type: ClusterIP
  publishNotReadyAddresses: true
  selector:
    {{- include "sandgate.selector" (list . "canary") | nindent 4 }}
  ports:
    - {name: http, port: 8080}
    # One TLS server, on the port of the canary credential and on one that no credential has.
    - {name: opened, port: 8443}
    - {name: closed, port: 8444, targetPort: 8443}
---
apiVersion: v1
kind: Secret
metadata:
  {{- $metadata | nindent 2 }}
data:
  # It opens nothing, so it need not be random, and every render can agree on it.
  key: {{ include "sandgate.keptKey" (list . $name "key" (include "sandgate.canaryHost" . | sha256sum)) | quote }}
{{- end }}

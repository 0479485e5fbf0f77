apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandgate.metadata" (list . "sandbox" (include "sandgate.sandbox" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandgate.selector" (list . "sandbox") | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.egress.enabled }}, Egress{{ end }}]
  ingress:
    - ports:
        - port: http
      from:
        {{- include "sandgate.gatewayPeers" . | nindent 8 }}
    - ports:
        - port: http
        - port: 8789
        - port: 8791
      from:
        {{- include "sandgate.peer" (list . "provisioner") | nindent 8 }}
  {{- if .Values.egress.enabled }}
  egress:
    - ports:
        - port: 8080
      to:
        {{- include "sandgate.peer" (list . "egress") | nindent 8 }}
  {{- end }}

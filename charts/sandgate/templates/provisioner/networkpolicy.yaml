apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandgate.metadata" (list . "provisioner" (include "sandgate.provisioner" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandgate.selector" (list . "provisioner") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: 8002
      from:
        {{- include "sandgate.gatewayPeers" . | nindent 8 }}
        {{- include "sandgate.peer" (list . "test") | nindent 8 }}
        {{- with .Values.networkPolicy.metricsClients }}{{ toYaml . | nindent 8 }}{{ end }}

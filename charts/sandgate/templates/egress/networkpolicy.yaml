{{- if .Values.egress.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "sandgate.metadata" (list . "egress" (include "sandgate.egress" .)) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "sandgate.selector" (list . "egress") | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    # The canary port is open on this side, so that only the sandbox's own egress policy can block it.
    - ports:
        - port: 8080
        - port: 8082
      from:
        {{- include "sandgate.peer" (list . "sandbox") | nindent 8 }}
    - ports:
        - port: 8081
      from:
        {{- include "sandgate.peer" (list . "provisioner") | nindent 8 }}
        {{- include "sandgate.peer" (list . "test") | nindent 8 }}
        {{- with .Values.networkPolicy.metricsClients }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}

{{- if and .Values.egress.enabled (.Values.egress.autoscaling).maxReplicas }}
{{- $name := include "sandgate.egress" . }}
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "sandgate.metadata" (list . "egress" $name) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ .Values.egress.replicas }}
  maxReplicas: {{ (.Values.egress.autoscaling).maxReplicas }}
  metrics:
    # A replica is one process, so its ceiling is one core whatever it requests.
    - type: Resource
      resource:
        name: cpu
        target: {type: AverageValue, averageValue: {{ .Values.egress.autoscaling.cpu | quote }}}
  behavior:
    # A replica that is removed takes its tunnels with it.
    scaleDown: {stabilizationWindowSeconds: 1800}
{{- end }}

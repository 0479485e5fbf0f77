{{- if .Values.egress.enabled }}
{{ include "sandgate.disruptionBudget" (list . "egress" (include "sandgate.egress" .)) }}
{{- end }}

{{- define "sandgate.fullname" -}}
{{- ternary .Release.Name (printf "%s-sandgate" .Release.Name) (contains "sandgate" .Release.Name) -}}
{{- end }}

{{- define "sandgate.provisioner" -}}{{ include "sandgate.fullname" . }}-provisioner{{- end }}
{{- define "sandgate.egress" -}}{{ include "sandgate.fullname" . }}-egress{{- end }}
{{- define "sandgate.sandbox" -}}{{ include "sandgate.fullname" . }}-sandbox{{- end }}
{{- define "sandgate.canary" -}}{{ include "sandgate.fullname" . }}-canary{{- end }}
{{- define "sandgate.canaryHost" -}}{{ include "sandgate.canary" . }}.{{ .Release.Namespace }}.svc{{- end }}

{{/* Cluster-scoped, so the name carries the namespace. */}}
{{- define "sandgate.admissionPolicy" -}}{{ include "sandgate.sandbox" . }}.{{ .Release.Namespace }}{{- end }}

{{- define "sandgate.apiKeySecret" -}}
{{- .Values.apiKey.existingSecret | default (printf "%s-api-key" (include "sandgate.fullname" .)) -}}
{{- end }}

{{- define "sandgate.apiKeySecretKey" -}}
{{- ternary "api-key" .Values.apiKey.existingSecretKey (empty .Values.apiKey.existingSecret) -}}
{{- end }}

{{- define "sandgate.authoritySecret" -}}
{{- (.Values.egress.authority).existingSecret | default (printf "%s-authority" (include "sandgate.fullname" .)) -}}
{{- end }}

{{- define "sandgate.storageKeySecret" -}}
{{- (.Values.egress.storageKey).existingSecret | default (printf "%s-storage-key" (include "sandgate.fullname" .)) -}}
{{- end }}

{{- define "sandgate.canaryTlsSecret" -}}{{ include "sandgate.canary" . }}-tls{{- end }}

{{/* The next three take (list $ component). */}}
{{- define "sandgate.selector" -}}
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "sandgate.podLabels" -}}
app.kubernetes.io/name: sandgate
{{ include "sandgate.selector" . }}
{{- end }}

{{/* A mesh's proxy would bring a token and a way out into a sandbox, and hide its address from the broker. */}}
{{- define "sandgate.outsideMesh" -}}
sidecar.istio.io/inject: "false"
istio.io/dataplane-mode: none
{{- end }}

{{- define "sandgate.labels" -}}
{{ include "sandgate.podLabels" . }}
app.kubernetes.io/version: {{ (first .).Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ (first .).Release.Service }}
{{- end }}

{{/* Takes (list $ component name). */}}
{{- define "sandgate.metadata" -}}
name: {{ last . | quote }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "sandgate.labels" (initial .) | nindent 2 }}
{{- end }}

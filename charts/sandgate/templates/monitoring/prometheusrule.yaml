{{- if .Values.monitoring.alerts }}
{{- $provisioner := printf "namespace=%q,job=%q" .Release.Namespace (include "sandgate.provisioner" .) }}
{{- $egress := printf "namespace=%q,job=%q" .Release.Namespace (include "sandgate.egress" .) }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "sandgate.metadata" (list . "monitoring" (include "sandgate.fullname" .)) | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: sandgate
      rules:
        - alert: SandgateProvisionerDown
          expr: absent(up{ {{- $provisioner -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No provisioner answers. No sandbox can be created, and policies are not being renewed.
        - alert: SandgateSweepStalled
          expr: time() - max(sandgate_provisioner_last_sweep_timestamp_seconds{ {{- $provisioner -}} }) > {{ mul 6 .Values.provisioner.reapIntervalSeconds }}
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: The provisioner cannot renew policies. Sandboxes lose their network when the lease ends.
        - alert: SandgateCreatesFailing
          expr: sum(increase(sandgate_provisioner_creates_total{ {{- $provisioner -}} ,outcome="failed"}[10m])) > 2
          labels: {severity: warning}
          annotations:
            summary: Sandboxes fail to start. The provisioner's log has the cause.
        - alert: SandgateLimitReached
          expr: sum(increase(sandgate_provisioner_creates_total{ {{- $provisioner -}} ,outcome="limited"}[10m])) > 0
          labels: {severity: warning}
          annotations:
            summary: Create requests are refused at the total or per-user sandbox limit.
        {{- if .Values.egress.enabled }}
        - alert: SandgateEgressDown
          expr: absent(up{ {{- $egress -}} } == 1)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: No egress broker answers. Sandboxes have no network.
        - alert: SandgateEgressStoreDown
          expr: min(sandgate_egress_store_up{ {{- $egress -}} }) == 0
          for: 1m
          labels: {severity: critical}
          annotations:
            summary: An egress broker has lost its database, and refuses requests until it is back.
        - alert: SandgateAuditFilling
          expr: max(sandgate_egress_audit_fill_ratio{ {{- $egress -}} }) > 0.7
          labels: {severity: warning}
          annotations:
            summary: Audit records take over 70% of their cap, at which requests are refused. Raise it, or shorten the retention.
        - alert: SandgateDiskFull
          expr: max(sandgate_egress_disk_full{ {{- $egress -}} }) == 1
          labels: {severity: critical}
          annotations:
            summary: The disk of the egress broker's store is full. Requests are refused once the audit buffer is too.
        - alert: SandgateAuditBacklog
          expr: max(sandgate_egress_audit_buffered_records{ {{- $egress -}} }) > 5000
          for: 2m
          labels: {severity: warning}
          annotations:
            summary: Audit records are not being written. Requests are refused once the buffer is full.
        {{- end }}
{{- end }}

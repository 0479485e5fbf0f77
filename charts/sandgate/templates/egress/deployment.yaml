{{- if .Values.egress.enabled }}
{{- $name := include "sandgate.egress" . }}
{{- $component := list . "egress" }}
{{- $postgres := .Values.egress.database.existingSecret }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "sandgate.metadata" (append $component $name) | nindent 2 }}
spec:
  {{- if not (.Values.egress.autoscaling).maxReplicas }}
  replicas: {{ .Values.egress.replicas }}
  {{- end }}
  strategy:
    {{- if $postgres }}
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 100%}
    {{- else }}
    # The SQLite claim attaches to one node at a time.
    type: Recreate
    {{- end }}
  selector:
    matchLabels:
      {{- include "sandgate.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "sandgate.allPodLabels" $component | nindent 8 }}
      annotations:
        checksum/config: {{ include "sandgate.egress.config" . | sha256sum | quote }}
        {{- with .Values.egress.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 35
      securityContext:
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      # Most names are public: try them before the cluster's search path.
      dnsConfig:
        options:
          - {name: ndots, value: "1"}
      {{- include "sandgate.pullSecrets" . | nindent 6 }}
      {{- include "sandgate.placement" $component | trim | nindent 6 }}
      containers:
        - name: egress
          {{- include "sandgate.image" (list . "services") | nindent 10 }}
          args: [egress, --config, /etc/sandgate/egress.yaml]
          env:
            - name: SANDGATE_MEMORY_BYTES
              valueFrom:
                resourceFieldRef: {resource: limits.memory, divisor: "1"}
            {{- include "sandgate.apiKeyEnv" . | nindent 12 }}
            {{- with include "sandgate.egress.secretEnv" . | trim }}{{ . | nindent 12 }}{{ end }}
          ports:
            - {name: proxy, containerPort: 8080}
            - {name: api, containerPort: 8081}
            - {name: canary, containerPort: 8082}
          startupProbe:
            httpGet: {path: /alive, port: api}
            periodSeconds: 1
            failureThreshold: 120
          readinessProbe:
            httpGet: {path: /health, port: api}
            periodSeconds: 2
            timeoutSeconds: 5
          # Not /health: a restart does not bring a database back, and would lose the buffered records.
          livenessProbe:
            httpGet: {path: /alive, port: api}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- if $postgres }}
          lifecycle:
            # Keeps accepting until every node has dropped this endpoint.
            preStop:
              sleep: {seconds: 2}
          {{- end }}
          resources:
            {{- toYaml .Values.egress.resources | nindent 12 }}
          securityContext:
            {{- include "sandgate.unprivileged" (list 1000 1000) | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/sandgate, readOnly: true}
            {{- include "sandgate.egress.keyMounts" . | nindent 12 }}
            - {name: tmp, mountPath: /tmp}
            {{- if not $postgres }}
            - {name: database, mountPath: /var/lib/sandgate}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ $name }}
        {{- include "sandgate.egress.keyVolumes" (list . false) | nindent 8 }}
        - name: tmp
          emptyDir: {}
        {{- if not $postgres }}
        - name: database
          persistentVolumeClaim:
            claimName: {{ $name }}
        {{- end }}
{{- end }}

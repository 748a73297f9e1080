{{- $election := .Values.leaderElection }}
{{- $retry := include "daemonsetjob.milliseconds" $election.retryPeriod | atoi }}
{{- $renew := include "daemonsetjob.milliseconds" $election.renewDeadline | atoi }}
{{- $lease := include "daemonsetjob.milliseconds" $election.leaseDuration | atoi }}
{{- if not (and (lt 0 $retry) (lt $retry $renew) (lt $renew $lease)) }}
{{- fail "leaderElection needs 0 < retryPeriod < renewDeadline < leaseDuration" }}
{{- end }}
{{- $maintained := (.Values.maintenance).namespaces }}
{{- $prometheus := .Values.prometheus | default dict }}
{{- if ne (empty $prometheus.existingSecret) (empty (or $prometheus.tokenKey $prometheus.caKey)) }}
{{- fail "prometheus.existingSecret goes together with prometheus.tokenKey, prometheus.caKey or both" }}
{{- end }}
{{- if and $prometheus.existingSecret (not $prometheus.url) }}
{{- fail "prometheus.existingSecret needs prometheus.url" }}
{{- end }}
{{- $env := .Values.extraEnv | default list }}
{{- with (.Values.notify).existingSecret }}
{{- $source := dict "secretKeyRef" (dict "name" . "key" ($.Values.notify.key | default "url")) }}
{{- $env = append $env (dict "name" "DAEMONSETJOB_NOTIFY_URL" "valueFrom" $source) }}
{{- end }}
{{- $placement := pick .Values "imagePullSecrets" "priorityClassName" "nodeSelector" "tolerations" "topologySpreadConstraints" }}
{{- if $maintained }}
{{- /* Or a replica could find no node while the only ones that are up are cordoned. */}}
{{- $cordon := dict "key" "node.kubernetes.io/unschedulable" "operator" "Exists" "effect" "NoSchedule" }}
{{- $_ := set $placement "tolerations" (append (.Values.tolerations | default list) $cordon) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "daemonsetjob.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "daemonsetjob.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  # A Pod is ready once its caches are warm, so an upgrade always leaves one that could lead.
  # Of several, one may go first: required anti-affinity could leave the new Pod no node.
  strategy:
    type: RollingUpdate
    rollingUpdate:
      maxSurge: 1
      maxUnavailable: {{ gt (int .Values.replicaCount) 1 | ternary 1 0 }}
  selector:
    matchLabels:
      {{- include "daemonsetjob.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "daemonsetjob.labelsWith" (list . .Values.podLabels) | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "daemonsetjob.serviceAccountName" . | quote }}
      automountServiceAccountToken: true
      # Flags are read from DAEMONSETJOB_* variables, and service links could define such names.
      enableServiceLinks: false
      # At worst the workers take 20 s to stop, and the release of the Lease 10 s.
      terminationGracePeriodSeconds: 40
      {{- range $field, $value := $placement }}
      {{- if $value }}
      {{- dict $field $value | toYaml | nindent 6 }}
      {{- end }}
      {{- end }}
      affinity:
        {{- with .Values.affinity }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "daemonsetjob.selectorLabels" . | nindent 20 }}
        {{- end }}
      {{- with .Values.podSecurityContext }}
      securityContext:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with $prometheus.existingSecret }}
      volumes:
        - name: prometheus
          secret:
            secretName: {{ quote . }}
            items:
              {{- with $prometheus.tokenKey }}
              - {key: {{ quote . }}, path: token}
              {{- end }}
              {{- with $prometheus.caKey }}
              - {key: {{ quote . }}, path: ca.crt}
              {{- end }}
      {{- end }}
      containers:
        - name: controller
          image: {{ include "daemonsetjob.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - controller
            {{- with .Values.controller }}
            - --listen=:{{ .port }}
            {{- with .namespace }}
            - --namespace={{ . }}
            {{- end }}
            {{- with .selector }}
            - {{ print "--selector=" . | quote }}
            {{- end }}
            - --workers={{ .workers }}
            - --qps={{ .qps }}
            - --burst={{ int .burst }}
            {{- if .removeInvalid }}
            - --remove-invalid
            {{- end }}
            - --log-level={{ .logLevel }}
            - --log-format={{ .logFormat }}
            {{- end }}
            {{- range $maintained }}
            - --maintenance-namespace={{ . }}
            {{- end }}
            {{- with $prometheus.url }}
            - {{ print "--prometheus-url=" . | quote }}
            {{- end }}
            {{- with $prometheus.tokenKey }}
            - --prometheus-token-file=/etc/prometheus/token
            {{- end }}
            {{- with $prometheus.caKey }}
            - --prometheus-ca-file=/etc/prometheus/ca.crt
            {{- end }}
            - --leader-elect
            - --leader-elect-namespace={{ .Release.Namespace }}
            - --leader-elect-id={{ include "daemonsetjob.fullname" . }}
            - --leader-elect-lease-duration={{ $election.leaseDuration }}
            - --leader-elect-renew-deadline={{ $election.renewDeadline }}
            - --leader-elect-retry-period={{ $election.retryPeriod }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- if $prometheus.existingSecret }}
          volumeMounts:
            - {name: prometheus, mountPath: /etc/prometheus, readOnly: true}
          {{- end }}
          {{- with $env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: http
              containerPort: {{ .Values.controller.port }}
              protocol: TCP
          # The port opens once the API server has answered.
          startupProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /livez, port: http}
            periodSeconds: 20
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          # The last lines say why it exited, and `kubectl describe` then shows them.
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          {{- with .Values.securityContext }}
          securityContext:
            {{- toYaml . | nindent 12 }}
          {{- end }}

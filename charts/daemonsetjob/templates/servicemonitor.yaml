{{- if .Values.metrics.serviceMonitor.enabled }}
{{- if not .Values.metrics.service.enabled }}
{{- fail "metrics.serviceMonitor.enabled needs metrics.service.enabled" }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "daemonsetjob.fullname" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "daemonsetjob.labelsWith" (list . .Values.metrics.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "daemonsetjob.selectorLabels" . | nindent 6 }}
  endpoints:
    - port: metrics
      path: /metrics
      interval: {{ .Values.metrics.serviceMonitor.interval }}
      # On daemonsetjob_* series, `namespace` stays the DaemonSetJob's, not the controller's.
      honorLabels: true
      relabelings:
        - action: replace
          targetLabel: job
          replacement: {{ include "daemonsetjob.prometheusJob" . | quote }}
{{- end }}

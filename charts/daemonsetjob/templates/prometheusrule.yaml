{{- define "daemonsetjob.alerts" -}}
{{- $job := printf "job=%q" (include "daemonsetjob.prometheusJob" .) }}
- alert: DaemonSetJobControllerHasNoLeader
  expr: |-
    absent(leader_election_master_status{ {{- $job -}} })
      or max by (job) (leader_election_master_status{ {{- $job -}} }) == 0
  for: 5m
  labels: {severity: critical}
  annotations:
    summary: No replica of the DaemonSetJob controller leads.
    description: No Job is started and no deadline is enforced. See the Pods' logs and /healthz.
- alert: DaemonSetJobControllerIsRefused
  expr: |-
    sum by (job, code) (rate(rest_client_requests_total{ {{- $job }}, code=~"401|403"}[5m])) > 0
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: The API server keeps refusing the DaemonSetJob controller.
    description: The cause is its credentials, RBAC, a quota or an admission policy. The log says which.
- alert: DaemonSetJobControllerKeepsFailing
  expr: |-
    sum by (job) (rate(controller_runtime_reconcile_total{ {{- $job }}, result="error"}[5m]))
      / sum by (job) (rate(controller_runtime_reconcile_total{ {{- $job -}} }[5m])) > 0.25
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: Over a quarter of the DaemonSetJob controller's passes fail.
    description: The leader's log and the DaemonSetJobs' Warning Events give the errors.
- alert: DaemonSetJobControllerIsStuck
  expr: |-
    max by (job) (workqueue_longest_running_processor_seconds{ {{- $job -}} }) > 600
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: One pass of the DaemonSetJob controller has run for over 15 minutes.
    description: Check the API server's latency and the controller's request rate limit.
- alert: DaemonSetJobFailed
  expr: |-
    max by (job, namespace, name) (daemonsetjob_phase{ {{- $job }}, phase="Failed"}) == 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: A DaemonSetJob has failed.
    description: {{ "See `kubectl describe dsj -n {{ $labels.namespace }} {{ $labels.name }}`." | quote }}
- alert: DaemonSetJobNodeLeftCordoned
  expr: |-
    max by (job, namespace, name, node, reason) (daemonsetjob_node_out_of_service{ {{- $job -}} }) == 1
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: Maintenance has left a node out of service.
    description: {{ "{{ $labels.node }} ended in {{ $labels.reason }}. Repair it, and then rerun or release {{ $labels.namespace }}/{{ $labels.name }}." | quote }}
- alert: DaemonSetJobDrainIsBlocked
  expr: |-
    max by (job, namespace, name) (daemonsetjob_step_longest_seconds{ {{- $job }}, step="Drain"}) > 420
  labels: {severity: warning}
  annotations:
    summary: A node has been draining for over 7 minutes, of which Jobs get 5.
    description: {{ "`daemonsetjob status -n {{ $labels.namespace }} {{ $labels.name }}` names the Pod and what it waits for." | quote }}
{{- end }}

{{- with .Values.metrics.prometheusRule }}
{{- if .enabled }}
{{- $disabled := .disabled | default list }}
{{- $rules := list }}
{{- range include "daemonsetjob.alerts" $ | fromYamlArray }}
{{- if not (has .alert $disabled) }}
{{- $rules = append $rules . }}
{{- end }}
{{- end }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "daemonsetjob.fullname" $ | quote }}
  namespace: {{ $.Release.Namespace | quote }}
  labels:
    {{- include "daemonsetjob.labelsWith" (list $ .labels) | nindent 4 }}
spec:
  groups:
    - name: daemonsetjob
      rules:
        {{- toYaml $rules | nindent 8 }}
{{- end }}
{{- end }}

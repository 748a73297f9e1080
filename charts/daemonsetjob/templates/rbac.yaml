{{- define "daemonsetjob.rules.work" -}}
# Delete serves ttlSecondsAfterFinished and --remove-invalid. The spec is never written.
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs]
  verbs: [get, list, watch, delete]
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs/status]
  verbs: [patch]
# OwnerReferencesPermissionEnforcement asks this of whoever sets blockOwnerDeletion.
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs/finalizers]
  verbs: [update]
# Get and patch serve adoption.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- define "daemonsetjob.rules.nodes" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [list, watch]
{{- end }}

{{- define "daemonsetjob.rules.lease" -}}
# RBAC cannot confine create to a name.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  resourceNames: [{{ include "daemonsetjob.fullname" . | quote }}]
  verbs: [get, watch, update]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "daemonsetjob.globalName" . }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":work") "rules" "daemonsetjob.rules.work" "namespace" .Values.controller.namespace) }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":nodes") "rules" "daemonsetjob.rules.nodes") }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":lease") "rules" "daemonsetjob.rules.lease" "namespace" .Release.Namespace) }}
{{- end }}

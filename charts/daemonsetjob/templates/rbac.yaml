{{- define "daemonsetjob.rules.work" -}}
# Delete serves ttlSecondsAfterFinished and --remove-invalid. Patch sets one annotation, and the
# spec is never written.
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs]
  verbs: [get, list, watch, patch, delete]
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs/status]
  verbs: [patch]
# OwnerReferencesPermissionEnforcement asks this of whoever sets blockOwnerDeletion.
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs/finalizers]
  verbs: [update]
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobreports]
  verbs: [get, list, create, update, deletecollection]
# Get and patch serve adoption.
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get, list, watch, create, patch, delete]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch]
# Only an Event tells of a Job that is gone, or that the kubelet has stopped a script.
- apiGroups: [""]
  resources: [events]
  verbs: [list, create, patch]
{{- end }}

{{- define "daemonsetjob.rules.dryRun" -}}
# A Pod must pass a dry run before its node is cordoned. None is ever created.
- apiGroups: [""]
  resources: [pods]
  verbs: [create]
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

{{- define "daemonsetjob.rules.maintenance" -}}
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, patch]
# Patch takes a Pod from its ReplicaSet, so that its replacement starts first, and puts it back.
# Delete is for such a Pod whose ReplicaSet is gone by then.
- apiGroups: [""]
  resources: [pods]
  verbs: [list, patch, delete]
# These tell what an eviction would do to a workload, and whether that has recovered.
- apiGroups: [apps]
  resources: [daemonsets, deployments, replicasets, statefulsets]
  verbs: [get]
- apiGroups: [batch]
  resources: [jobs]
  verbs: [get]
- apiGroups: [""]
  resources: [persistentvolumeclaims, replicationcontrollers]
  verbs: [get]
- apiGroups: [policy]
  resources: [poddisruptionbudgets]
  verbs: [list, watch]
- apiGroups: [storage.k8s.io]
  resources: [volumeattachments]
  verbs: [get, list]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
# Before it takes a lock over, it reads the holder, which may be another controller's.
- apiGroups: [workflow.k8s.io]
  resources: [daemonsetjobs]
  verbs: [get]
{{- end }}

{{- define "daemonsetjob.rules.gang" -}}
# Get tells an object of ours from another of the same name.
- apiGroups: [""]
  resources: [services, configmaps]
  verbs: [get, create, delete]
- apiGroups: [scheduling.volcano.sh, scheduling.x-k8s.io]
  resources: [podgroups]
  verbs: [get, create, delete]
{{- end }}

{{- define "daemonsetjob.rules.locks" -}}
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, update]
{{- end }}

{{- define "daemonsetjob.rules.nodeEvents" -}}
- apiGroups: [""]
  resources: [events]
  verbs: [create, patch]
{{- end }}

{{- if .Values.rbac.create }}
{{- $name := include "daemonsetjob.globalName" . }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":work") "rules" "daemonsetjob.rules.work" "namespace" .Values.controller.namespace) }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":nodes") "rules" "daemonsetjob.rules.nodes") }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":lease") "rules" "daemonsetjob.rules.lease" "namespace" .Release.Namespace) }}
{{- if (.Values.gang).enabled }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":gang") "rules" "daemonsetjob.rules.gang" "namespace" .Values.controller.namespace) }}
{{- end }}
{{- if (.Values.maintenance).namespaces }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":dry-run") "rules" "daemonsetjob.rules.dryRun" "namespace" .Values.controller.namespace) }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":maintenance") "rules" "daemonsetjob.rules.maintenance") }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":locks") "rules" "daemonsetjob.rules.locks" "namespace" "kube-public") }}
{{- include "daemonsetjob.grant" (dict "root" . "name" (print $name ":node-events") "rules" "daemonsetjob.rules.nodeEvents" "namespace" "default") }}
{{- end }}
{{- end }}

{{- if .Values.rbac.aggregateRoles }}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "daemonsetjob.globalName" . }}:view
  labels:
    {{- include "daemonsetjob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [workflow.k8s.io]
    resources: [daemonsetjobs, daemonsetjobs/status, daemonsetjobreports]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "daemonsetjob.globalName" . }}:edit
  labels:
    {{- include "daemonsetjob.labels" . | nindent 4 }}
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
rules:
  # Not the status, which holds the record of where the work has run.
  - apiGroups: [workflow.k8s.io]
    resources: [daemonsetjobs]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [workflow.k8s.io]
    resources: [daemonsetjobreports]
    verbs: [get, list, watch, delete, deletecollection]
{{- end }}

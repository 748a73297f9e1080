{{- define "daemonsetjob.name" -}}
{{ .Values.nameOverride | default .Chart.Name }}
{{- end }}

{{/* Short enough for the Service's suffix. A hash keeps two long names apart. */}}
{{- define "daemonsetjob.fullname" -}}
{{- $name := include "daemonsetjob.name" . }}
{{- $joined := contains $name .Release.Name | ternary .Release.Name (printf "%s-%s" .Release.Name $name) }}
{{- $full := .Values.fullnameOverride | default $joined | replace "." "-" }}
{{- if gt (len $full) 55 }}
{{- printf "%s-%s" (trunc 46 $full) (sha256sum $full | trunc 8) }}
{{- else }}
{{- $full }}
{{- end }}
{{- end }}

{{/* For roles outside the release's namespace, where a namesake release may have its own. */}}
{{- define "daemonsetjob.globalName" -}}
{{ include "daemonsetjob.fullname" . }}:{{ .Release.Namespace }}
{{- end }}

{{- define "daemonsetjob.selectorLabels" -}}
app.kubernetes.io/name: {{ include "daemonsetjob.name" . | quote }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "daemonsetjob.labels" -}}
{{ include "daemonsetjob.selectorLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" | trunc 63 | quote }}
{{- end }}

{{/* The chart's labels over a user's own. Takes a list: the root context, and the user's. */}}
{{- define "daemonsetjob.labelsWith" -}}
{{ merge (include "daemonsetjob.labels" (first .) | fromYaml) (last . | default dict) | toYaml }}
{{- end }}

{{- define "daemonsetjob.serviceAccountName" -}}
{{- if .Values.serviceAccount.create }}
{{- .Values.serviceAccount.name | default (include "daemonsetjob.fullname" .) }}
{{- else }}
{{- required "serviceAccount.name is required when serviceAccount.create is false" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{- define "daemonsetjob.image" -}}
{{- with .Values.image }}
{{- if .digest }}
{{- printf "%s@%s" .repository .digest }}
{{- else }}
{{- /* Helm reads a number as a float from a file, and would print it with an exponent. */}}
{{- $tag := kindIs "float64" .tag | ternary (int64 .tag) .tag }}
{{- printf "%s:%s" .repository (kindIs "invalid" $tag | ternary "" (toString $tag) | default $.Chart.AppVersion) }}
{{- end }}
{{- end }}
{{- end }}

{{- define "daemonsetjob.prometheusJob" -}}
{{ .Values.metrics.prometheusRule.job | default (printf "%s/%s" .Release.Namespace (include "daemonsetjob.fullname" .)) }}
{{- end }}

{{/* A role and its binding to the controller. Without a namespace they are cluster-wide. */}}
{{- define "daemonsetjob.grant" -}}
{{- $kind := empty .namespace | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" .name "labels" (include "daemonsetjob.labels" .root | fromYaml) }}
{{- with .namespace }}
{{- $_ := set $metadata "namespace" . }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ .name | quote }}
subjects:
  - kind: ServiceAccount
    name: {{ include "daemonsetjob.serviceAccountName" .root | quote }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end }}

{{/* A duration such as 1m30s, which the schema has checked, in milliseconds. */}}
{{- define "daemonsetjob.milliseconds" -}}
{{- $units := dict "ms" 1 "s" 1000 "m" 60000 "h" 3600000 }}
{{- $total := 0 }}
{{- range regexFindAll "[0-9]+[a-z]+" . -1 }}
{{- $total = add $total (mul (regexFind "[0-9]+" . | atoi) (regexFind "[a-z]+" . | get $units)) }}
{{- end }}
{{- $total }}
{{- end }}

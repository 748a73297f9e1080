# One replica leads. The others keep their caches warm, and take over when it goes.
replicaCount: 2

image:
  # No image is published: build the repository's Dockerfile, and name the result here.
  repository: daemonsetjob
  # The chart's appVersion by default. Quote one such as "1.0" or "007", which YAML would change.
  tag: ""
  # sha256:..., which wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

nameOverride: ""
fullnameOverride: ""

controller:
  # Manage this one namespace, with a Role in place of a ClusterRole. Empty means all.
  namespace: ""
  # Manage only the DaemonSetJobs whose labels match, such as "shard=a".
  selector: ""
  # How many DaemonSetJobs to work on at once.
  workers: 4
  # API requests a second (0 for no limit), and in a burst.
  qps: 100
  burst: 200
  # Delete an invalid DaemonSetJob that has never had a Job.
  removeInvalid: false
  logLevel: info
  logFormat: json
  # Of the probes and the metrics.
  port: 8080

maintenance:
  # DaemonSetJobs in these namespaces may cordon, drain, reboot and label nodes. Whoever may edit
  # one there is an administrator of the nodes. While it is empty, the controller has no such right.
  namespaces: []

prometheus:
  # Where maintenance.pauseWhile is asked, such as http://prometheus-operated.monitoring:9090.
  url: ""
  # A Secret in the release's namespace, and its keys that hold a bearer token and a CA certificate.
  existingSecret: ""
  tokenKey: ""
  caKey: ""

notify:
  # A Secret in the release's namespace. Notifications are posted to the address under its key.
  existingSecret: ""
  key: url

gang:
  # Lets the controller make the Service, the ConfigMap and the PodGroup of a gang. It can then read
  # and delete any of those kinds where it works.
  enabled: false

# Always on, since even a single replica overlaps its successor during an upgrade.
# retryPeriod < renewDeadline < leaseDuration.
leaderElection:
  leaseDuration: 15s
  renewDeadline: 10s
  retryPeriod: 2s

extraArgs: []
extraEnv: []

serviceAccount:
  create: true
  # The release's full name by default. Required when create is false.
  name: ""
  annotations: {}

rbac:
  # The controller's own roles and bindings.
  create: true
  # Let the built-in view role read DaemonSetJobs, and edit and admin write them.
  aggregateRoles: true

# See "Sizing" in docs/operators/operations.md. There is no CPU limit: throttling delays Lease renewals.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
  limits:
    memory: 512Mi

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile:
    type: RuntimeDefault
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

podAnnotations: {}
podLabels: {}
priorityClassName: ""
nodeSelector:
  kubernetes.io/os: linux
tolerations: []
# When empty, the replicas prefer different nodes.
affinity: {}
topologySpreadConstraints: []

podDisruptionBudget:
  enabled: true
  maxUnavailable: 1

metrics:
  service:
    enabled: true
    port: 8080
    annotations: {}
  # This and prometheusRule need the Prometheus Operator's CRDs.
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
    # The job label of the controller's series. By default NAMESPACE/FULLNAME, which the
    # ServiceMonitor sets.
    job: ""
    # Names of alerts to leave out.
    disabled: []

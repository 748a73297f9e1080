apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: daemonsetjobs.workflow.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, the group is kept from the Go controller
spec:
  group: workflow.k8s.io
  scope: Namespaced
  names:
    kind: DaemonSetJob
    listKind: DaemonSetJobList
    plural: daemonsetjobs
    singular: daemonsetjob
    shortNames: [dsj]
  versions:
    - name: v1
      served: true
      storage: true
      subresources:
        status: {}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Desired, type: integer, jsonPath: .status.desired}
        - {name: Active, type: integer, jsonPath: .status.active}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Pending, type: integer, jsonPath: .status.pending, priority: 1}
        - {name: Skipped, type: integer, jsonPath: .status.skipped, priority: 1}
        - {name: Run, type: integer, jsonPath: .status.run, priority: 1}
        - {name: Schedule, type: string, jsonPath: .spec.schedule, priority: 1}
        - {name: Duration, type: string, jsonPath: .status.runningDuration}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: Runs one Job on every matching node.
          type: object
          required: [spec]
          properties:
            apiVersion: {type: string}
            kind: {type: string}
            metadata: {type: object}
            spec:
              type: object
              required: [jobTemplate]
              x-kubernetes-validations:
                - rule: "!has(self.schedule) || self.schedule == '' || !has(self.ttlSecondsAfterFinished)"
                  fieldPath: .ttlSecondsAfterFinished
                  message: cannot be set together with schedule
              properties:
                jobTemplate:
                  description: The Job to run on each node. A change to its spec runs every node again.
                  type: object
                  required: [spec]
                  properties:
                    metadata:
                      description: The labels and annotations go on each Job. The rest is ignored.
                      type: object
                      properties:
                        labels:
                          type: object
                          additionalProperties: {type: string}
                        annotations:
                          type: object
                          additionalProperties: {type: string}
                        name: {type: string}
                        generateName: {type: string}
                        namespace: {type: string}
                        creationTimestamp: {type: string, nullable: true}
                    spec:
                      description: A batch/v1 JobSpec. The controller checks it by a dry run.
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                nodeSelector:
                  description: The nodes to run on. All of them by default.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            items: {type: string}
                selector:
                  description: Its matchLabels go on each Job. An ownerless Job must match it to be adopted.
                  type: object
                  x-kubernetes-map-type: atomic
                  properties:
                    matchLabels:
                      type: object
                      additionalProperties: {type: string}
                    matchExpressions:
                      type: array
                      items:
                        type: object
                        required: [key, operator]
                        properties:
                          key: {type: string}
                          operator:
                            type: string
                            enum: [In, NotIn, Exists, DoesNotExist]
                          values:
                            type: array
                            items: {type: string}
                activeDeadlineSeconds:
                  description: The limit on one run, counted from status.startTime.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                metadata:
                  description: Ignored. Manifests for the Go controller carry it.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                maxParallel:
                  description: The most nodes at work at once, as a number or a percentage (rounded up).
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 1 : self.matches('^(100|[1-9][0-9]?)%$')"
                      message: must be a number from 1, or a percentage from 1% to 100%
                maxFailed:
                  description: Nothing new starts once more nodes than this have failed. A number or a percentage (rounded down).
                  x-kubernetes-int-or-string: true
                  x-kubernetes-validations:
                    - rule: "type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')"
                      message: must be a number from 0, or a percentage from 0% to 100%
                maxRetries:
                  description: Fresh Jobs for a node whose Job failed, with backoff. 0 by default.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                stuckTimeoutSeconds:
                  description: A node fails once its Pod has not started, it has been unreachable, or an old Pod has blocked it for this long. 600 by default; 0 turns it off.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                startIntervalSeconds:
                  description: The least time between two starts. 0 by default.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                suspend:
                  description: Start nothing new. Running Jobs finish.
                  type: boolean
                abort:
                  description: Delete the unfinished Jobs and fail the run.
                  type: boolean
                newNodes:
                  description: Whether a node that comes after the run finished gets its Job. Run by default.
                  type: string
                  enum: [Run, Ignore]
                runId:
                  description: Any change runs every node again.
                  type: string
                  maxLength: 253
                rerun:
                  description: A new id runs the chosen nodes again, once. Without a choice, all of them.
                  type: object
                  required: [id]
                  properties:
                    id: {type: string, minLength: 1, maxLength: 253}
                    failedOnly: {type: boolean}
                    nodes:
                      type: array
                      items: {type: string}
                schedule:
                  description: A cron line of five fields, or a macro such as @daily. Each tick runs every node again.
                  type: string
                  maxLength: 253
                  x-kubernetes-validations:
                    - rule: "self == '' || self.matches('^(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|[[:space:]]*([^[:space:]]+[[:space:]]+){4}[^[:space:]]+[[:space:]]*)$')"
                      message: must be a cron line of five fields, or a macro such as @daily
                timeZone:
                  description: The schedule's time zone, such as Europe/Paris. UTC by default.
                  type: string
                  maxLength: 253
                startingDeadlineSeconds:
                  description: A tick that cannot start within this time is dropped. 600 by default.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
                ttlSecondsAfterFinished:
                  description: Delete the DaemonSetJob this long after it finished.
                  type: integer
                  format: int32
                  minimum: 0
                  maximum: 2147483647
            status:
              type: object
              # Without this, kstatus takes an object that no controller has seen for finished.
              default: {observedGeneration: -1}
              properties:
                observedGeneration: {type: integer, format: int64}
                phase:
                  description: Pending, Scheduled, Running, Suspended, Complete or Failed.
                  type: string
                run:
                  description: How many runs have begun.
                  type: integer
                startTime: {type: string, format: date-time}
                completionTime: {type: string, format: date-time}
                runningDuration: {type: string}
                desired:
                  description: The sum of pending, active, succeeded and failed.
                  type: integer
                pending: {type: integer}
                active: {type: integer}
                succeeded: {type: integer}
                failed: {type: integer}
                skipped:
                  description: Nodes that match nodeSelector but cannot take the Pod.
                  type: integer
                lost:
                  description: Nodes that were deleted while their Pod ran.
                  type: integer
                terminating:
                  description: Jobs on their way out.
                  type: integer
                retries:
                  description: Retries started in this run.
                  type: integer
                lastScheduleTime: {type: string, format: date-time}
                nextScheduleTime: {type: string, format: date-time}
                failedNodes:
                  description: The first 20 nodes that failed.
                  type: array
                  items:
                    type: object
                    properties:
                      name: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      id: {type: string}
                conditions:
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastProbeTime: {type: string, format: date-time}
                      lastTransitionTime: {type: string, format: date-time}
                record:
                  description: The controller's memory of each node's result. Do not edit it.
                  type: object
                  # An older CRD must not prune what a newer controller stores.
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    version: {type: integer}

---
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
    shortNames:
    - dsj
  versions:
  - name: v1
    served: true
    storage: true
    subresources:
      status: {}
    additionalPrinterColumns:
    - name: Phase
      type: string
      jsonPath: .status.phase
    - name: Desired
      type: integer
      jsonPath: .status.desired
    - name: Active
      type: integer
      jsonPath: .status.active
    - name: Succeeded
      type: integer
      jsonPath: .status.succeeded
    - name: Failed
      type: integer
      jsonPath: .status.failed
    - name: Pending
      type: integer
      jsonPath: .status.pending
      priority: 1
    - name: Skipped
      type: integer
      jsonPath: .status.skipped
      priority: 1
    - name: Run
      type: integer
      jsonPath: .status.run
      priority: 1
    - name: Schedule
      type: string
      jsonPath: .spec.schedule
      priority: 1
    - name: Stage
      type: string
      jsonPath: .status.stage
      priority: 1
    - name: Waiting
      type: string
      jsonPath: .status.waiting.reason
      priority: 1
    - name: Duration
      type: string
      jsonPath: .status.runningDuration
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: Runs one Job on every matching node.
        type: object
        required:
        - spec
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          spec:
            type: object
            properties:
              jobTemplate:
                description: The Job to run on each node. A change to its spec runs every node again.
                type: object
                required:
                - spec
                properties:
                  metadata:
                    description: The labels and annotations go on each Job. The rest is ignored.
                    type: object
                    properties:
                      labels:
                        type: object
                        additionalProperties:
                          type: string
                      annotations:
                        type: object
                        additionalProperties:
                          type: string
                      name:
                        type: string
                      generateName:
                        type: string
                      namespace:
                        type: string
                      creationTimestamp:
                        type: string
                        nullable: true
                  spec:
                    description: A batch/v1 JobSpec. The controller checks it by a dry run.
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
              nodeSelector:
                description: The nodes to run on. All by default.
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          type: array
                          items:
                            type: string
                x-kubernetes-map-type: atomic
              selector:
                description: Its matchLabels go on each Job. An ownerless Job must match it to be adopted.
                type: object
                properties:
                  matchLabels:
                    type: object
                    additionalProperties:
                      type: string
                  matchExpressions:
                    type: array
                    items:
                      type: object
                      required:
                      - key
                      - operator
                      properties:
                        key:
                          type: string
                        operator:
                          type: string
                          enum:
                          - DoesNotExist
                          - Exists
                          - In
                          - NotIn
                        values:
                          type: array
                          items:
                            type: string
                x-kubernetes-map-type: atomic
              activeDeadlineSeconds:
                description: The limit on one run, counted from status.startTime.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              metadata:
                description: Ignored. Manifests for the Go controller carry it.
                x-kubernetes-preserve-unknown-fields: true
                type: object
              maxParallel:
                description: The most nodes at work at once, as a number or a percentage (rounded up).
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - rule: 'type(self) == int ? self >= 1 : self.matches(''^(100|[1-9][0-9]?)%$'')'
                  message: must be a number from 1, or a percentage from 1% to 100%
              maxFailed:
                description: Nothing new starts once more nodes than this have failed. A number or a percentage
                  (rounded down). By default 0 with maintenance or stages, and otherwise a run stops after
                  10 failures in a row.
                x-kubernetes-int-or-string: true
                x-kubernetes-validations:
                - rule: 'type(self) == int ? self >= 0 : self.matches(''^(100|[1-9]?[0-9])%$'')'
                  message: must be a number from 0, or a percentage from 0% to 100%
              maxRetries:
                description: Fresh Jobs for a node whose Job failed, with backoff. 0 by default.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              stuckTimeoutSeconds:
                description: A node fails once its Pod has not started, it has been unreachable, or an
                  old Pod has blocked it for this long. 600 by default; 0 turns it off.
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
                enum:
                - Run
                - Ignore
              runId:
                description: Any change runs every node again.
                type: string
                maxLength: 253
              rerun:
                description: A new id runs the chosen nodes again, once. Without a choice, all of them.
                type: object
                properties:
                  id:
                    type: string
                    maxLength: 253
                    minLength: 1
                  failedOnly:
                    type: boolean
                  nodes:
                    type: array
                    items:
                      type: string
                required:
                - id
              schedule:
                description: A cron line of five fields, or a macro such as @daily. Each tick runs every
                  node.
                type: string
                maxLength: 253
                x-kubernetes-validations:
                - rule: self == '' || self.matches('^(@(hourly|daily|midnight|weekly|monthly|yearly|annually)|[[:space:]]*([^[:space:]]+[[:space:]]+){4}[^[:space:]]+[[:space:]]*)$')
                  message: must be a cron line of five fields, or a macro such as @daily
              timeZone:
                description: That of the schedule and the windows, such as Europe/Paris. UTC by default.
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
              historyLimit:
                description: How many runs keep their reports. 3 by default; 0 keeps none.
                type: integer
                format: int32
                minimum: 0
                maximum: 2147483647
              maintenance:
                description: Takes each node out of service for its Job. The controller must allow the
                  namespace.
                type: object
                properties:
                  needed:
                    description: Runs first. With exit code 0 the node goes on. A silent 1 leaves it in
                      service.
                    type: object
                    properties:
                      command:
                        description: Replaces the command and the arguments of the template's first container.
                        type: array
                        items:
                          type: string
                        minItems: 1
                      timeoutSeconds:
                        description: The Job's time limit. By default the template's activeDeadlineSeconds,
                          or else 1800.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                      notNeededExitCode:
                        description: The exit code that means not needed. By default 1, if the command
                          printed nothing.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 255
                    required:
                    - command
                  prepare:
                    description: Must succeed before the node is cordoned.
                    type: object
                    properties:
                      command:
                        description: Replaces the command and the arguments of the template's first container.
                        type: array
                        items:
                          type: string
                        minItems: 1
                      timeoutSeconds:
                        description: The Job's time limit. By default the template's activeDeadlineSeconds,
                          or else 1800.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                    required:
                    - command
                  drain:
                    description: Evicts the node's Pods, and keeps the applications up meanwhile.
                    type: object
                    properties:
                      timeoutSeconds:
                        description: 600 by default.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                      podSelector:
                        description: Only these Pods are evicted.
                        type: object
                        properties:
                          matchLabels:
                            type: object
                            additionalProperties:
                              type: string
                          matchExpressions:
                            type: array
                            items:
                              type: object
                              required:
                              - key
                              - operator
                              properties:
                                key:
                                  type: string
                                operator:
                                  type: string
                                  enum:
                                  - DoesNotExist
                                  - Exists
                                  - In
                                  - NotIn
                                values:
                                  type: array
                                  items:
                                    type: string
                        x-kubernetes-map-type: atomic
                      deleteEmptyDirData:
                        description: Also evict Pods with an emptyDir volume.
                        type: boolean
                      force:
                        description: Also evict Pods that have no controller, or whose Job would fail.
                        type: boolean
                      surge:
                        description: Start a replacement first where a Deployment needs it. True by default.
                        type: boolean
                      waitForJobsSeconds:
                        description: How long Jobs get to finish. 300 by default, or half of timeoutSeconds
                          if less.
                        type: integer
                        format: int32
                        minimum: 0
                        maximum: 2147483647
                  reboot:
                    description: After the Job, reboots the node and waits for it.
                    type: object
                    properties:
                      command:
                        description: Replaces the command and the arguments of the template's first container.
                        type: array
                        items:
                          type: string
                        minItems: 1
                      timeoutSeconds:
                        description: 900 by default.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                      byJob:
                        description: The Job reboots the node by itself.
                        type: boolean
                      onlyIf:
                        description: Runs after the Job. With exit code 0 the node is rebooted. A silent
                          1 spares it.
                        type: object
                        properties:
                          command:
                            description: Replaces the command and the arguments of the template's first
                              container.
                            type: array
                            items:
                              type: string
                            minItems: 1
                          timeoutSeconds:
                            description: The Job's time limit. By default the template's activeDeadlineSeconds,
                              or else 1800.
                            type: integer
                            format: int32
                            minimum: 1
                            maximum: 2147483647
                          notNeededExitCode:
                            description: The exit code that means not needed. By default 1, if the command
                              printed nothing.
                            type: integer
                            format: int32
                            minimum: 1
                            maximum: 255
                        required:
                        - command
                    x-kubernetes-validations:
                    - rule: has(self.command) != (has(self.byJob) && self.byJob)
                      fieldPath: .command
                      message: give either a command or byJob
                    - rule: '!has(self.onlyIf) || !has(self.byJob) || !self.byJob'
                      fieldPath: .onlyIf
                      message: cannot be set together with byJob
                  verify:
                    description: Must succeed before the node is uncordoned.
                    type: object
                    properties:
                      command:
                        description: Replaces the command and the arguments of the template's first container.
                        type: array
                        items:
                          type: string
                        minItems: 1
                      timeoutSeconds:
                        description: The Job's time limit. By default the template's activeDeadlineSeconds,
                          or else 1800.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                    required:
                    - command
                  settleSeconds:
                    description: How long the node must then stay Ready. 0 by default.
                    type: integer
                    format: int32
                    minimum: 0
                    maximum: 2147483647
                  recoverTimeoutSeconds:
                    description: How long the node's workloads get to recover. 600 by default.
                    type: integer
                    format: int32
                    minimum: 1
                    maximum: 2147483647
                  cleanup:
                    description: Runs once the node is in service again, after a failure or an abort too.
                    type: object
                    properties:
                      command:
                        description: Replaces the command and the arguments of the template's first container.
                        type: array
                        items:
                          type: string
                        minItems: 1
                      timeoutSeconds:
                        description: The Job's time limit. By default the template's activeDeadlineSeconds,
                          or else 1800.
                        type: integer
                        format: int32
                        minimum: 1
                        maximum: 2147483647
                    required:
                    - command
                  pauseWhile:
                    description: No node begins while the controller's Prometheus returns a series, or
                      does not answer.
                    type: object
                    properties:
                      query:
                        description: PromQL, such as ALERTS{alertstate="firing"}.
                        type: string
                        maxLength: 4096
                    required:
                    - query
                  lock:
                    description: DaemonSetJobs with the same lock take turns, cluster-wide. It is "nodes"
                      by default.
                    type: string
                    pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                  blockedBy:
                    description: A node is passed over while it has such a Pod.
                    type: object
                    properties:
                      matchLabels:
                        type: object
                        additionalProperties:
                          type: string
                      matchExpressions:
                        type: array
                        items:
                          type: object
                          required:
                          - key
                          - operator
                          properties:
                            key:
                              type: string
                            operator:
                              type: string
                              enum:
                              - DoesNotExist
                              - Exists
                              - In
                              - NotIn
                            values:
                              type: array
                              items:
                                type: string
                    x-kubernetes-map-type: atomic
                  maxUnavailable:
                    description: No node begins if more matching nodes than this would then be unready
                      or cordoned. A number or a percentage (rounded down). By default a third, and at
                      least maxParallel.
                    x-kubernetes-int-or-string: true
                    x-kubernetes-validations:
                    - rule: 'type(self) == int ? self >= 1 : self.matches(''^(100|[1-9][0-9]?)%$'')'
                      message: must be a number from 1, or a percentage from 1% to 100%
                x-kubernetes-validations:
                - rule: '!has(self.reboot) || !has(self.reboot.byJob) || !self.reboot.byJob || has(self.verify)'
                  fieldPath: .verify
                  message: is required with reboot.byJob, as a crash looks the same
              stages:
                description: Groups of nodes that run one after another. The other nodes come last.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                      pattern: ^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$
                    nodeSelector:
                      description: The nodes that it may take. All by default.
                      type: object
                      properties:
                        matchLabels:
                          type: object
                          additionalProperties:
                            type: string
                        matchExpressions:
                          type: array
                          items:
                            type: object
                            required:
                            - key
                            - operator
                            properties:
                              key:
                                type: string
                              operator:
                                type: string
                                enum:
                                - DoesNotExist
                                - Exists
                                - In
                                - NotIn
                              values:
                                type: array
                                items:
                                  type: string
                      x-kubernetes-map-type: atomic
                    nodes:
                      description: How many it takes, as a number or a percentage of those that match
                        (rounded up).
                      x-kubernetes-int-or-string: true
                    maxParallel:
                      description: A lower limit for this stage, as a number or a percentage of its nodes
                        (rounded up).
                      x-kubernetes-int-or-string: true
                    approval:
                      description: Wait for daemonsetjob approve.
                      type: boolean
                  required:
                  - name
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - name
                maxItems: 100
              topologyKey:
                description: The nodes under way share one value of this label.
                type: string
                maxLength: 317
              windows:
                description: Nodes begin only inside one of these.
                type: array
                items:
                  type: object
                  properties:
                    days:
                      description: The days on which it opens. All of them by default.
                      type: array
                      items:
                        type: string
                        enum:
                        - Mon
                        - Tue
                        - Wed
                        - Thu
                        - Fri
                        - Sat
                        - Sun
                    start:
                      description: A time of day, such as "22:00".
                      type: string
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                    end:
                      description: One that is not after start is on the next day.
                      type: string
                      pattern: ^([01]?[0-9]|2[0-3]):[0-5][0-9]$
                  required:
                  - start
                  - end
                maxItems: 100
              onSuccess:
                description: Changes to a node that has succeeded. The controller must allow the namespace.
                type: object
                properties:
                  labels:
                    type: object
                    additionalProperties:
                      type: string
                  removeTaints:
                    description: The keys of the taints to take off.
                    type: array
                    items:
                      type: string
              gang:
                description: All nodes start together, know their peers, and are torn down if one fails.
                type: object
                properties:
                  podGroup:
                    description: Has a gang scheduler place all the Pods or none.
                    type: object
                    properties:
                      scheduler:
                        type: string
                        enum:
                        - Volcano
                        - Coscheduling
                      schedulerName:
                        description: By default the template's, or else the scheduler's usual name.
                        type: string
                        maxLength: 253
                      queue:
                        description: Only Volcano has queues.
                        type: string
                        maxLength: 253
                    required:
                    - scheduler
                    x-kubernetes-validations:
                    - rule: '!has(self.queue) || self.queue == '''' || self.scheduler == ''Volcano'''
                      fieldPath: .queue
                      message: only Volcano has queues
            required:
            - jobTemplate
            x-kubernetes-validations:
            - rule: '!has(self.schedule) || self.schedule == '''' || !has(self.ttlSecondsAfterFinished)'
              fieldPath: .ttlSecondsAfterFinished
              message: cannot be set together with schedule
            - rule: '!has(self.maintenance) || has(self.maxParallel)'
              fieldPath: .maxParallel
              message: is required with maintenance
            - rule: '!has(self.gang) || !has(self.maxParallel)'
              fieldPath: .maxParallel
              message: cannot be set together with gang
            - rule: '!has(self.gang) || !has(self.startIntervalSeconds) || self.startIntervalSeconds ==
                0'
              fieldPath: .startIntervalSeconds
              message: cannot be set together with gang
            - rule: '!has(self.gang) || !has(self.stages) || size(self.stages) == 0'
              fieldPath: .stages
              message: cannot be set together with gang
            - rule: '!has(self.gang) || !has(self.topologyKey) || self.topologyKey == '''''
              fieldPath: .topologyKey
              message: cannot be set together with gang
            - rule: '!has(self.gang) || !has(self.maintenance)'
              fieldPath: .maintenance
              message: cannot be set together with gang
          status:
            type: object
            properties:
              observedGeneration:
                type: integer
                format: int64
              phase:
                description: Pending, Scheduled, Running, Suspended, Complete or Failed.
                type: string
              run:
                description: How many runs have begun.
                type: integer
              startTime:
                type: string
                format: date-time
              completionTime:
                type: string
                format: date-time
              runningDuration:
                type: string
              desired:
                description: The sum of pending, active, succeeded and failed.
                type: integer
              pending:
                type: integer
              active:
                type: integer
              succeeded:
                type: integer
              failed:
                type: integer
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
              lastScheduleTime:
                type: string
                format: date-time
              nextScheduleTime:
                type: string
                format: date-time
              stage:
                description: The present one. Unset for the nodes that none took.
                type: string
              waiting:
                description: Why no node can begin.
                type: object
                properties:
                  reason:
                    description: Window, Approval, Lock, Blocked, Alerts, NodesUnavailable or StatusLost.
                    type: string
                  message:
                    type: string
                  until:
                    type: string
                    format: date-time
              gang:
                description: The gang's latest attempt.
                type: object
                properties:
                  phase:
                    description: Pending, Running, Retrying, Succeeded or Failed.
                    type: string
                  attempt:
                    type: integer
                  size:
                    type: integer
                  startTime:
                    type: string
                    format: date-time
                  retryTime:
                    description: The earliest start of the next attempt.
                    type: string
                    format: date-time
                  failedFirst:
                    description: The member that the others were torn down for.
                    type: object
                    properties:
                      name:
                        type: string
                      reason:
                        type: string
                      message:
                        type: string
                      id:
                        type: string
              activeNodes:
                description: The first 20 nodes that are in a step of maintenance.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    step:
                      type: string
                    message:
                      description: What the step waits for.
                      type: string
                    until:
                      description: When it gives up or, for Settle, ends.
                      type: string
                      format: date-time
                    id:
                      type: string
              failedNodes:
                description: The first 20 that failed.
                type: array
                items:
                  type: object
                  properties:
                    name:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    id:
                      type: string
              conditions:
                type: array
                items:
                  type: object
                  properties:
                    type:
                      type: string
                    status:
                      type: string
                    reason:
                      type: string
                    message:
                      type: string
                    lastProbeTime:
                      type: string
                      format: date-time
                    lastTransitionTime:
                      type: string
                      format: date-time
                  required:
                  - type
                  - status
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys:
                - type
              record:
                description: The controller's memory of each node's result. Do not edit it.
                type: object
                properties:
                  version:
                    type: integer
                x-kubernetes-preserve-unknown-fields: true
            default:
              observedGeneration: -1
        x-kubernetes-validations:
        - rule: '!(has(self.spec.maintenance) || has(self.spec.stages) || has(self.spec.topologyKey) ||
            has(self.spec.windows) || has(self.spec.onSuccess) || has(self.spec.gang)) || !has(self.status.record)
            || self.status.record.version > 1 || self.status.observedGeneration == oldSelf.status.observedGeneration'
          fieldPath: .status.record
          message: this controller is too old for maintenance, stages, topologyKey, windows, onSuccess
            and gang

---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: daemonsetjobreports.workflow.k8s.io
  annotations:
    api-approved.kubernetes.io: unapproved, the group is kept from the Go controller
spec:
  group: workflow.k8s.io
  scope: Namespaced
  names:
    kind: DaemonSetJobReport
    listKind: DaemonSetJobReportList
    plural: daemonsetjobreports
    singular: daemonsetjobreport
    shortNames:
    - dsjr
  versions:
  - name: v1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Run
      type: integer
      jsonPath: .run
    - name: Piece
      type: integer
      jsonPath: .piece
    - name: Outcome
      type: string
      jsonPath: .outcome
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    schema:
      openAPIV3Schema:
        description: One piece of the report on a run of a DaemonSetJob. Piece 0 has the run's own fields.
        type: object
        required:
        - run
        - piece
        properties:
          apiVersion:
            type: string
          kind:
            type: string
          metadata:
            type: object
          run:
            type: integer
          piece:
            type: integer
          outcome:
            description: Complete, Superseded, or why the run failed. Unset while it is under way.
            type: string
          startTime:
            type: string
            format: date-time
          completionTime:
            type: string
            format: date-time
          nodes:
            description: After a rerun of some nodes, the others are left out.
            type: array
            items:
              type: object
              properties:
                name:
                  description: Empty for a deleted node whose name is no longer known.
                  type: string
                outcome:
                  description: Succeeded, Failed or Lost. Once the run is over, Skipped, Pending or Active
                    too.
                  type: string
                reason:
                  type: string
                message:
                  type: string
                exitCode:
                  description: Unset if no script is known to have exited.
                  type: integer
                attempts:
                  type: integer
                step:
                  description: The step of maintenance that it failed in.
                  type: string
                startTime:
                  description: That of its last attempt.
                  type: string
                  format: date-time
                completionTime:
                  type: string
                  format: date-time
                output:
                  description: The end of the container's termination message.
                  type: string
                moved:
                  description: The workloads that its drain moved.
                  type: array
                  items:
                    type: string
                id:
                  description: Tells two machines of one name apart.
                  type: string

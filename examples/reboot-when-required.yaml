# What kured does: each hour of a weekday night, reboots the nodes whose package manager asks for it.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: reboot-when-required
spec:
  schedule: "0 1-4 * * 1-5"
  windows:
    - {days: [Mon, Tue, Wed, Thu, Fri], start: "01:00", end: "05:00"}
  maxParallel: 1
  maintenance:
    needed: {command: [nsenter, -t, "1", -m, --, test, -e, /run/reboot-required]}
    blockedBy:
      matchLabels: {example.com/blocks-reboot: "true"}
    drain: {deleteEmptyDirData: true}
    reboot: {command: [nsenter, -t, "1", -m, --, systemctl, reboot]}
  jobTemplate:
    spec:
      ttlSecondsAfterFinished: 3600
      template:
        spec:
          hostPID: true
          automountServiceAccountToken: false
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
          containers:
            - name: main
              image: busybox:1.37
              # The reboot is the work. This only logs who asked for it.
              command: [sh, -c, "nsenter -t 1 -m -- cat /run/reboot-required.pkgs || true"]
              securityContext: {privileged: true}

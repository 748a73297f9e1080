# Patches the kernel of Debian or Ubuntu nodes on weekend nights: one canary, then an approval, then
# a zone at a time. docs/operators/maintenance.md walks through it.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: kernel-patch
spec:
  maxParallel: 2
  timeZone: Europe/Berlin
  windows:
    - {days: [Sat, Sun], start: "22:00", end: "04:00"}
  topologyKey: topology.kubernetes.io/zone
  stages:
    - {name: canary, nodes: 1}
    - {name: fleet, approval: true}
  maintenance:
    needed: {command: [sh, -c, 'test "$(uname -r)" != "$KERNEL"']}
    drain: {timeoutSeconds: 900, deleteEmptyDirData: true}
    reboot: {command: [nsenter, -t, "1", -m, --, systemctl, reboot]}
    verify: {command: [sh, -c, 'test "$(uname -r)" = "$KERNEL"']}
    settleSeconds: 60
  onSuccess:
    labels: {example.com/kernel: "6.12"}
  jobTemplate:
    spec:
      activeDeadlineSeconds: 1800
      template:
        spec:
          hostPID: true
          automountServiceAccountToken: false
          containers:
            - name: patch
              image: busybox:1.37
              command: [nsenter, -t, "1", -m, -n, --, sh, -ec]
              args: ['apt-get update; apt-get install --yes "linux-image-$KERNEL"']
              env:
                - {name: KERNEL, value: 6.12.57+deb13-amd64}
                - {name: DEBIAN_FRONTEND, value: noninteractive}
              securityContext: {privileged: true}

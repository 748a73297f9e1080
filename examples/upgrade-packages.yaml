# Upgrades each Debian or Ubuntu node's packages, and reboots it only if that is required.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: upgrade-packages
spec:
  maxParallel: 1
  maintenance:
    # The download takes longest, and the node is still in service for it.
    prepare:
      command: [nsenter, -t, "1", -m, -n, --, sh, -ec, "apt-get update; apt-get upgrade --yes --with-new-pkgs --download-only"]
    drain: {deleteEmptyDirData: true}
    reboot:
      onlyIf: {command: [nsenter, -t, "1", -m, --, test, -e, /run/reboot-required]}
      command: [nsenter, -t, "1", -m, --, systemctl, reboot]
    cleanup: {command: [nsenter, -t, "1", -m, --, apt-get, clean]}
  jobTemplate:
    spec:
      template:
        spec:
          hostPID: true
          automountServiceAccountToken: false
          containers:
            - name: main
              image: busybox:1.37
              command: [nsenter, -t, "1", -m, -n, --, apt-get, upgrade, --yes, --with-new-pkgs, --no-download, -o, "Dpkg::Options::=--force-confold"]
              env:
                - {name: DEBIAN_FRONTEND, value: noninteractive}
              securityContext: {privileged: true}

# What `daemonsetjob demo --real-nodes` runs: a workload, and a drain and a reboot of each node.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  replicas: 2
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
    spec:
      terminationGracePeriodSeconds: 1
      containers:
        - name: web
          image: busybox:1.37
          command: [httpd, -f]
---
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: demo
spec:
  maxParallel: 1
  maintenance:
    drain: {}
    # A sandbox node has no init system to ask.
    reboot: {command: [reboot, -f]}
    verify: {command: [sh, -c, 'echo "is back with boot id $(cat /proc/sys/kernel/random/boot_id)"']}
  jobTemplate:
    spec:
      template:
        spec:
          hostPID: true
          containers:
            - name: main
              image: busybox:1.37
              command: [sh, -c, 'echo "$(hostname) runs on $(uname -sr)"']
              securityContext: {privileged: true}

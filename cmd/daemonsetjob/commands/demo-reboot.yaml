# What `daemonsetjob demo --real-nodes` runs: two applications, and a reboot of each node under them.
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
      containers:
        - name: server
          image: busybox:1.37
          # It serves for two more seconds after SIGTERM, while the nodes' rules catch up.
          command:
            - sh
            - -c
            - echo ok >/tmp/index.html; httpd -h /tmp; trap 'sleep 2; exit' TERM; sleep 1d & wait
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: web
spec:
  selector: {app: web}
  ports: [{port: 80}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slow
spec:
  replicas: 1
  selector:
    matchLabels: {app: slow}
  template:
    metadata:
      labels: {app: slow}
    spec:
      containers:
        - name: server
          image: busybox:1.37
          # It serves for two more seconds after SIGTERM, while the nodes' rules catch up.
          command:
            - sh
            - -c
            - sleep 5; echo ok >/tmp/index.html; httpd -h /tmp; trap 'sleep 2; exit' TERM; sleep 1d & wait
          readinessProbe: {httpGet: {port: 80}, periodSeconds: 1, timeoutSeconds: 5}
---
apiVersion: v1
kind: Service
metadata:
  name: slow
spec:
  selector: {app: slow}
  ports: [{port: 80}]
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

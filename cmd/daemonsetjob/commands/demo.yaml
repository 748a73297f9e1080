# What `daemonsetjob demo` runs: a harmless command, on a quarter of the nodes at a time.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: demo
spec:
  maxParallel: 25%
  maxFailed: 1
  maxRetries: 1
  jobTemplate:
    spec:
      template:
        spec:
          containers:
            - name: main
              image: busybox:1.37
              command: [sh, -c, 'echo "$(hostname) runs on $(uname -sr)"; sleep 2']

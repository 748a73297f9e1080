# At 03:00 each night, deletes crash dumps older than a week, on a tenth of the nodes at a time.
# `daemonsetjob rerun nightly-cleanup` runs it now. The namespace must allow hostPath volumes.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: nightly-cleanup
spec:
  schedule: "0 3 * * *"
  timeZone: Europe/Paris
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  maxParallel: 10%
  activeDeadlineSeconds: 7200
  jobTemplate:
    spec:
      template:
        spec:
          automountServiceAccountToken: false
          # A kubelet under disk pressure admits only critical Pods.
          priorityClassName: system-node-critical
          tolerations:
            - operator: Exists
          containers:
            - name: cleanup
              image: busybox:1.37
              command: [find, /crash, -xdev, -type, f, -mtime, "+7", -print, -exec, rm, "{}", +]
              volumeMounts:
                - {name: crash, mountPath: /crash}
          volumes:
            - name: crash
              hostPath: {path: /var/crash, type: DirectoryOrCreate}

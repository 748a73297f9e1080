# Pulls an image onto every Linux node, ten at a time to spare the registry. A node that joins
# later pulls it too. Changing the image pulls again everywhere.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: pre-pull
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
  maxParallel: 10
  maxRetries: 2
  stuckTimeoutSeconds: 1200  # A Pod has not started while its image is being pulled.
  jobTemplate:
    spec:
      ttlSecondsAfterFinished: 3600  # The Jobs go; their results stay in the status.
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: pull
              image: python:3.13
              command: ["true"]
              resources:
                requests: {cpu: 1m, memory: 8Mi}

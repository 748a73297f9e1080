# Prepares each new node before workloads reach it. Have the kubelets register with the taint
# example.com/unprepared:NoSchedule, which comes off once the Job has succeeded.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: node-bootstrap
spec:
  newNodes: Run
  maxRetries: 3
  onSuccess:
    labels: {example.com/prepared: "true"}
    removeTaints: [example.com/unprepared]
  jobTemplate:
    spec:
      template:
        spec:
          automountServiceAccountToken: false
          tolerations:
            - {key: example.com/unprepared, operator: Exists}
          containers:
            - name: prepare
              image: busybox:1.37
              command: [sh, -ec, "mkdir -p /scratch/cache; chmod 1777 /scratch/cache; touch /scratch/prepared"]
              volumeMounts:
                - {name: scratch, mountPath: /scratch}
          volumes:
            - name: scratch
              hostPath: {path: /var/scratch, type: DirectoryOrCreate}

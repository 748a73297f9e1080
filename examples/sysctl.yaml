# Changes a kernel setting on three nodes at a time, and stops at the third failure. The setting
# lasts until the node reboots. The namespace must allow privileged Pods.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: sysctl
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
    matchExpressions:
      - {key: node-role.kubernetes.io/control-plane, operator: DoesNotExist}
  maxParallel: 3
  maxFailed: 2
  jobTemplate:
    spec:
      activeDeadlineSeconds: 300  # For one node.
      template:
        spec:
          automountServiceAccountToken: false
          containers:
            - name: sysctl
              image: busybox:1.37
              command: [sysctl, -w, vm.max_map_count=262144]
              securityContext:
                privileged: true

# Upgrades kubeadm nodes, after `kubeadm upgrade apply` has run on one of them: the control plane
# one by one, and only then the workers. A control-plane node that is down holds the workers back.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: control-plane-first
spec:
  maxParallel: 10%
  stages:
    - name: control-plane
      nodeSelector:
        matchExpressions:
          - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      maxParallel: 1
  maintenance:
    needed: {command: [nsenter, -t, "1", -m, --, sh, -c, '! kubelet --version | grep -q "v$VERSION$"']}
    drain: {deleteEmptyDirData: true}
    verify: {command: [nsenter, -t, "1", -m, --, sh, -c, 'kubelet --version | grep "v$VERSION$"']}
    settleSeconds: 30
  jobTemplate:
    spec:
      template:
        spec:
          hostPID: true
          automountServiceAccountToken: false
          tolerations:
            - {key: node-role.kubernetes.io/control-plane, operator: Exists}
          containers:
            - name: upgrade
              image: busybox:1.37
              command: [nsenter, -t, "1", -m, -n, -u, --, sh, -ec]
              args:
                - |
                  apt-get update
                  apt-get install --yes --allow-change-held-packages "kubeadm=$VERSION-*"
                  kubeadm upgrade node
                  apt-get install --yes --allow-change-held-packages "kubelet=$VERSION-*"
                  systemctl daemon-reload
                  systemctl restart kubelet
              env:
                - {name: VERSION, value: 1.34.4}
              securityContext: {privileged: true}

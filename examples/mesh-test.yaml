# Checks that every node can reach every other on a TCP port. All nodes run at once, and find each
# other in the peers file. The namespace must allow hostNetwork, and the chart needs gang.enabled.
apiVersion: workflow.k8s.io/v1
kind: DaemonSetJob
metadata:
  name: mesh-test
spec:
  gang: {}
  maxRetries: 1
  jobTemplate:
    spec:
      activeDeadlineSeconds: 120  # A member that cannot reach a peer fails then.
      template:
        spec:
          hostNetwork: true
          automountServiceAccountToken: false
          terminationGracePeriodSeconds: 1
          containers:
            - name: mesh
              image: busybox:1.37
              command:
                - sh
                - -ec
                - |
                  mkdir -p /tmp/callers
                  nc -ll -p 7777 -e sh -c 'read -r rank; echo ok; touch "/tmp/callers/${rank##*/}"' &
                  while read -r name node address; do
                    until echo "$DSJ_RANK" | nc -w 2 "$address" 7777 2>/dev/null | grep -q ok; do
                      sleep 0.2
                    done
                    echo "reached $node"
                  done </etc/daemonsetjob/peers
                  # Stay until every peer has got through too.
                  until [ "$(ls /tmp/callers | wc -l)" -ge "$DSJ_WORLD_SIZE" ]; do sleep 0.2; done

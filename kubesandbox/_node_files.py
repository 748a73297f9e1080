"""What is on a real node's disk before its first boot."""

import json
import uuid

from ._boot import API_ADDRESS, IMAGES, POD_NETWORK, PROGRAMS, pod_subnet
from ._control_plane import ControlPlane, kubeconfig
from ._images import PAUSE

# Those that the node has yet to import, one a line.
WANTED_IMAGES = "etc/kubernetes/images"

# Images come before the kubelet, which would otherwise try to pull them.
# So does kube-proxy, since its first rules cut the connections that Pods have to the API server.
_RC = f"""\
LD_LIBRARY_PATH={PROGRAMS} kube-proxy --config /etc/kubernetes/kube-proxy.json \\
  >/var/log/kube-proxy.log 2>&1 &
proxy=$!
containerd --config /etc/containerd/config.toml >>/var/log/containerd.log 2>&1 &
until [ -S /run/containerd/containerd.sock ]; do
  kill -0 $! || {{ tail -n 3 /var/log/containerd.log; exit 1; }}
  sleep 0.05
done
for image in $(cat /{WANTED_IMAGES}); do
  ctr --namespace k8s.io images import {IMAGES}/$image >/dev/null || exit
done
: >/{WANTED_IMAGES}
until LD_LIBRARY_PATH={PROGRAMS} nft list table ip kube-proxy >/dev/null 2>&1; do
  kill -0 $proxy 2>/dev/null && [ $((tries += 1)) -lt 100 ] || break
  sleep 0.1
done
kubelet --config /etc/kubernetes/kubelet.json --kubeconfig /etc/kubernetes/kubeconfig \\
  --hostname-override "$(cat /etc/hostname)" --cloud-provider external >>/var/log/kubelet.log 2>&1
tail -n 3 /var/log/kubelet.log
"""

_CONTAINERD = f"""\
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE}"
disable_apparmor = true
disable_cgroup = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{PROGRAMS}", conf_dir = "/etc/cni/net.d"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
base_runtime_spec = "{PROGRAMS}/container.json"
"""


def node_files(name: str, number: int, port: int, plane: ControlPlane) -> dict[str, str]:
    certificate, key = "etc/kubernetes/tls.crt", "etc/kubernetes/tls.key"
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": "unix:///run/containerd/containerd.sock",
        "port": port,
        "tlsCertFile": f"/{certificate}",
        "tlsPrivateKeyFile": f"/{key}",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "nodeLeaseDurationSeconds": 8,  # It is renewed four times in that.
        "nodeStatusUpdateFrequency": "2s",
        "nodeStatusReportFrequency": "5m",
        "volumePluginDir": "/var/lib/volume-plugins",
        "resolvConf": "",
        # The rest keeps it from managing a machine that is not its own.
        "featureGates": {"KubeletInUserNamespace": True},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "localStorageCapacityIsolation": False,
        "makeIPTablesUtilChains": False,
        "evictionHard": {"memory.available": "0%"},
        "imageGCHighThresholdPercent": 100,
    }
    proxy = {
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": "nftables",
        "featureGates": {"NFTablesProxyMode": True},
        "clientConnection": {"kubeconfig": "/etc/kubernetes/kubeconfig"},
        "hostnameOverride": name,
        "clusterCIDR": POD_NETWORK,
        "nftables": {"minSyncPeriod": "0.1s"},
        # These settings are the host's, and not the namespace's.
        "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        "oomScoreAdj": 0,
    }
    addresses = {
        "type": "host-local",
        "dataDir": "/run/cni",
        "subnet": pod_subnet(number),
        "routes": [{"dst": "0.0.0.0/0"}],
    }
    network = {
        "cniVersion": "1.0.0",
        "name": "pods",
        "plugins": [{"type": "ptp", "ipam": addresses}],
    }
    access = kubeconfig(
        f"https://{API_ADDRESS}", f"/{certificate}", plane.token, "default", "kubernetes"
    )
    return {
        "etc/rc": _RC,
        "etc/hostname": f"{name}\n",
        "etc/hosts": f"127.0.0.1 localhost {name}\n",
        "etc/resolv.conf": "",
        "etc/machine-id": f"{uuid.uuid4().hex}\n",
        "etc/os-release": 'PRETTY_NAME="kubesandbox"\n',
        "etc/passwd": "root:x:0:0::/:/bin/sh\n",
        "etc/group": "root:x:0:\n",
        "etc/containerd/config.toml": _CONTAINERD,
        "etc/cni/net.d/pods.conflist": json.dumps(network),
        "etc/kubernetes/kubelet.json": json.dumps(kubelet),
        "etc/kubernetes/kube-proxy.json": json.dumps(proxy),
        "etc/kubernetes/kubeconfig": access,
        # The API server's own, which it trusts for loopback, where it meets the kubelet.
        certificate: plane.certificate.read_text(),
        key: plane.key.read_text(),
        "var/log/boot.log": "",
    }

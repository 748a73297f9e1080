"""The four programs: their flags, their order, and when each is ready."""

import base64
import http.client
import json
import secrets
import ssl
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from ._errors import SandboxError
from ._net import LOOPBACK, Port
from ._supervisor import Supervisor

# Seconds are enough on an idle machine. A program that exits is noticed at once.
_READY_TIMEOUT = 180.0
_CLIENT_FLAGS = ["--leader-elect=false", "--secure-port=0"]
_RATE_FLAGS = ["--kube-api-qps=2000", "--kube-api-burst=4000"]
_CONTROLLERS = [
    "*",
    "-ttl-controller",  # It rewrites every Node, for a kubelet's cache. Job TTLs are not its work.
]
_WITHOUT_REAL_NODES = [
    "-node-lifecycle-controller",  # It would declare nodes dead that renew no Lease.
    "-root-ca-certificate-publisher-controller",  # Its ConfigMaps are only for real containers.
]


class ControlPlane:
    """Holds ports, credentials and a folder from its creation until `resources` is closed."""

    def __init__(
        self,
        resources: ExitStack,
        programs: Mapping[str, Path],
        apiserver_flags: Sequence[str],
        real_nodes: bool,
    ) -> None:
        self.real_nodes = real_nodes
        #: The API server's way to all but loopback, if it has one.
        self.proxy = ""
        self._programs = programs
        self._apiserver_flags = apiserver_flags
        ports = [Port() for _ in range(3)]
        for port in ports:
            resources.callback(port.release)
        self.port, self._etcd_port, self._peer_port = (port.number for port in ports)
        self._supervisor = resources.enter_context(closing(Supervisor()))
        self.folder = self._supervisor.folder
        self.server = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_urlsafe(32)
        # The API server writes both at its first start. The certificate file includes its CA.
        self.certificate = self.folder / "apiserver.crt"
        self.key = self.folder / "apiserver.key"
        self.kubeconfig = self.write_kubeconfig("kubeconfig", self.server, self.token, "default")

    def write_kubeconfig(self, name: str, server: str, token: str, namespace: str) -> Path:
        return self._write_private(
            name, kubeconfig(server, str(self.certificate), token, namespace)
        )

    def start_etcd(self) -> None:
        clients, peers = (f"http://{LOOPBACK}:{p}" for p in (self._etcd_port, self._peer_port))
        self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
            f"--initial-advertise-peer-urls={peers}",
            f"--initial-cluster=default={peers}",
            "--unsafe-no-fsync",
            "--snapshot-count=10000",
            f"--quota-backend-bytes={8 << 30}",
            "--logger=zap",
            "--log-level=warn",
        )
        self.wait("etcd", "answer", lambda: self._etcd("range", key=_encode("/")))

    def start_apiserver(self) -> None:
        """Starts the API server, killing the one that runs."""
        tokens = self._write_private("tokens.csv", f"{self.token},admin,admin,system:masters\n")
        self._spawn(
            "kube-apiserver",
            f"--etcd-servers=http://{LOOPBACK}:{self._etcd_port}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            f"--cert-dir={self.folder}",
            f"--token-auth-file={tokens}",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--allow-privileged=true",
            "--service-account-issuer=https://kubernetes.default.svc",
            # The serving key is written before these are read, and spares us a key generator.
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            # A real node's internal address is not on this network. A simulated one has no other.
            "--kubelet-preferred-address-types=ExternalIP,InternalIP",
            f"--kubelet-certificate-authority={self.certificate}",
            "--watch-cache-sizes=configmaps#0",
            "--delete-collection-workers=8",
            *self._apiserver_flags,
        )
        self.wait("kube-apiserver", "become ready", lambda: self._exists("/readyz"))
        for namespace in ("default", "kube-system"):
            self._wait_for("kube-apiserver", f"/api/v1/namespaces/{namespace}")

    def start_controllers(self) -> None:
        flags = [f"--kubeconfig={self.kubeconfig}", *_CLIENT_FLAGS, *_RATE_FLAGS]
        controllers = _CONTROLLERS if self.real_nodes else [*_CONTROLLERS, *_WITHOUT_REAL_NODES]
        self._spawn(
            "kube-controller-manager",
            *flags,
            f"--controllers={','.join(controllers)}",
            f"--service-account-private-key-file={self.key}",
            f"--root-ca-file={self.certificate}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
            "--concurrent-job-syncs=16",
            "--node-monitor-period=1s",
            "--node-monitor-grace-period=20s",
            "--node-startup-grace-period=3m",
        )
        self._spawn("kube-scheduler", *flags)
        self.wait_for_service_account("default")

    def stop_controllers(self) -> None:
        self._supervisor.kill("kube-controller-manager", "kube-scheduler")

    def wait_for_service_account(self, namespace: str) -> None:
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/default"
        self._wait_for("kube-controller-manager", path)

    def compact(self) -> None:
        # Two writes, since a watch from version N needs only the revisions after N.
        for _ in range(2):
            answer = self._etcd("put", key=_encode("/sandbox/compaction"))
        self._etcd("compaction", revision=answer["header"]["revision"], physical=True)

    def wait(self, program: str, goal: str, reached: Callable[[], object]) -> None:
        deadline = time.monotonic() + _READY_TIMEOUT
        while True:
            try:
                if reached():
                    return
            except (OSError, http.client.HTTPException):
                pass
            self._supervisor.check()
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"{program} did not {goal} within {_READY_TIMEOUT:.0f} s: "
                    f"{self._supervisor.log_tail(program)}"
                )
            time.sleep(0.03)

    def _wait_for(self, program: str, path: str) -> None:
        self.wait(program, f"create {path}", lambda: self._exists(path))

    def _spawn(self, program: str, *flags: str) -> None:
        has_proxy = self.proxy and program == "kube-apiserver"
        launcher = ["/usr/bin/env", f"HTTPS_PROXY={self.proxy}"] if has_proxy else []
        self._supervisor.spawn(program, [*launcher, str(self._programs[program]), *flags])

    def _write_private(self, name: str, text: str) -> Path:
        path = self.folder / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path

    def _exists(self, path: str) -> bool:
        # Not kubeclient: the certificate may not be written yet, and a refusal needs no backoff.
        tls = ssl.create_default_context(cafile=self.certificate)
        with closing(
            http.client.HTTPSConnection(LOOPBACK, self.port, timeout=10, context=tls)
        ) as c:
            c.request("GET", path, headers={"Authorization": f"Bearer {self.token}"})
            with c.getresponse() as response:
                response.read()
                return response.status == http.HTTPStatus.OK

    def _etcd(self, method: str, **request: object) -> Any:
        with closing(http.client.HTTPConnection(LOOPBACK, self._etcd_port, timeout=60)) as c:
            c.request("POST", f"/v3/kv/{method}", json.dumps(request))
            with c.getresponse() as response:
                body = response.read()
                if response.status != http.HTTPStatus.OK:
                    raise http.client.HTTPException(f"etcd: {body.decode(errors='replace')}")
        return json.loads(body)


def kubeconfig(server: str, ca_file: str, token: str, namespace: str, server_name: str = "") -> str:
    cluster = {"server": server, "certificate-authority": ca_file}
    cluster |= {"tls-server-name": server_name} if server_name else {}
    context = {"cluster": "sandbox", "user": "sandbox", "namespace": namespace}
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "sandbox", "cluster": cluster}],
        "users": [{"name": "sandbox", "user": {"token": token}}],
        "contexts": [{"name": "sandbox", "context": context}],
        "current-context": "sandbox",
    }
    return json.dumps(config, indent=2)


def _encode(key: str) -> str:
    return base64.b64encode(key.encode()).decode()

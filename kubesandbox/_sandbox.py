"""The sandbox as its users see it."""

import itertools
import json
import os
import re
import subprocess
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import AbstractContextManager, ExitStack, closing, suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import quote

from kubeclient import ApiError, Client, Conflict, KubeError, NotFound, UnknownKind

from ._boot import API_ADDRESS
from ._control_plane import ControlPlane
from ._errors import SandboxError
from ._isolation import Isolation
from ._node_programs import find_node_programs
from ._programs import CONTROL_PLANE, find_program, kubernetes_version
from ._service_route import ServiceRoute
from ._webhooks import ServesWebhooks, cert_dir, registered

_START_ATTEMPTS = 3
_KUBECTL_TIMEOUT = 300.0
_REQUEST_SERIES = re.compile(r"^apiserver_request_total\{(.*)\} (\S+)$", re.MULTILINE)
# kube-proxy refuses connections to a Service that has no endpoint.
_API_ENDPOINTS = {
    "apiVersion": "discovery.k8s.io/v1",
    "kind": "EndpointSlice",
    "metadata": {
        "name": "kubesandbox",
        "namespace": "default",
        "labels": {"kubernetes.io/service-name": "kubernetes"},
    },
    "addressType": "IPv4",
    "endpoints": [{"addresses": [API_ADDRESS]}],
    "ports": [{"name": "https", "port": 443}],
}


class Request(NamedTuple):
    verb: str  # As the server counts: GET, LIST, WATCH, POST, PUT, PATCH, APPLY, DELETE.
    resource: str  # "jobs", or "jobs/status".
    code: int


class Sandbox:
    """etcd, kube-apiserver, kube-controller-manager and kube-scheduler, with no nodes.

    `manifests` are created before the controller manager starts. Put CRDs there: the garbage
    collector learns of a later one only at its next discovery, up to 30 s on.

    `real_nodes` makes room for `RealNodes`, and turns on the controllers that they need.
    """

    def __init__(
        self,
        kubernetes: str | None = None,
        *,
        apiserver_flags: Iterable[str] = (),
        manifests: Iterable[Mapping[str, Any]] = (),
        real_nodes: bool = False,
    ) -> None:
        self.kubernetes = kubernetes_version(kubernetes)
        self._apiserver_flags = list(apiserver_flags)
        self._manifests = list(manifests)
        self._real_nodes = real_nodes
        self._isolation: Isolation | None = None
        self._resources = ExitStack()
        self._running: tuple[ControlPlane, Client] | None = None
        self._serial = itertools.count(1)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        """Returns once Pods can be created. A failed start leaves nothing behind."""
        if self._running is not None:
            raise SandboxError("the sandbox is already running")
        for attempt in range(1, _START_ATTEMPTS + 1):
            try:
                self._start()
            except BaseException as error:
                self.stop()
                port_taken = isinstance(error, SandboxError) and "already in use" in str(error)
                if not port_taken or attempt == _START_ATTEMPTS:
                    raise
            else:
                return

    def _start(self) -> None:
        if self._real_nodes:  # First, so that a machine that cannot have them fetches nothing.
            self._isolation = self._resources.enter_context(closing(Isolation()))
            self._isolation.install(find_node_programs(self.kubernetes))
        programs = {name: self.program(name) for name in CONTROL_PLANE}
        plane = ControlPlane(self._resources, programs, self._apiserver_flags, self._real_nodes)
        if self._isolation is not None:
            self._resources.enter_context(closing(self._isolation.serve_api(plane.port)))
            route = ServiceRoute(self._isolation, lambda: self._client)
            plane.proxy = self._resources.enter_context(closing(route)).url
        plane.start_etcd()
        plane.start_apiserver()
        client = self._resources.enter_context(Client.from_config(plane.kubeconfig, qps=None))
        self._running = plane, client
        if self._isolation is not None:
            self._create(_API_ENDPOINTS)
        for manifest in self._manifests:
            self._create(manifest)
        plane.start_controllers()

    def _create(self, manifest: Mapping[str, Any]) -> None:
        kind, name = manifest.get("kind"), manifest.get("metadata", {}).get("name")
        if not kind or not manifest.get("apiVersion"):
            raise SandboxError(f"the manifest of {name!r} needs an apiVersion and a kind")
        try:
            self._client.resource(manifest["apiVersion"], kind).create(manifest)
        except KubeError as error:
            raise SandboxError(f"cannot create {kind} {name!r}: {error}") from error
        if kind == "CustomResourceDefinition":
            spec = manifest["spec"]
            for version in (v["name"] for v in spec["versions"] if v["served"]):
                served = partial(self._serves, f"{spec['group']}/{version}", spec["names"]["kind"])
                self._plane.wait("kube-apiserver", f"serve {name}", served)

    def _serves(self, api_version: str, kind: str) -> bool:
        try:
            self._client.resource(api_version, kind)
        except UnknownKind:
            return False
        return True

    def stop(self) -> None:
        """Ends every process and removes the folder. Calling it again does nothing."""
        self._running = self._isolation = None
        self._resources.close()

    @property
    def _plane(self) -> ControlPlane:
        return self._require_running()[0]

    @property
    def _client(self) -> Client:
        return self._require_running()[1]

    def _require_running(self) -> tuple[ControlPlane, Client]:
        if (running := self._running) is None:
            raise SandboxError("the sandbox is not running")
        return running

    @property
    def kubeconfig(self) -> Path:
        """An administrator's kubeconfig. Each program's log is in the same folder."""
        return self._plane.kubeconfig

    @property
    def server(self) -> str:
        return self._plane.server

    @property
    def token(self) -> str:
        return self._plane.token

    @property
    def ca_file(self) -> Path:
        return self._plane.certificate

    def client(self, **options: Any) -> Client:
        """Returns a new administrator's client, for the caller to close.

        `options` are those of `Client.from_config`. There is no rate limit unless `qps` is given.
        """
        options.setdefault("qps", None)
        return Client.from_config(self.kubeconfig, **options)

    def write_kubeconfig(
        self, *, token: str | None = None, server: str | None = None, namespace: str = "default"
    ) -> Path:
        """Writes a variant of the kubeconfig to a new file, which goes with the sandbox."""
        return self._plane.write_kubeconfig(
            f"kubeconfig-{next(self._serial)}",
            server or self.server,
            self.token if token is None else token,
            namespace,
        )

    def service_account_token(self, namespace: str, name: str) -> str:
        """Returns a new token, good for a day, of a ServiceAccount that exists."""
        account = f"namespaces/{quote(namespace, safe='')}/serviceaccounts/{quote(name, safe='')}"
        request = {
            "apiVersion": "authentication.k8s.io/v1",
            "kind": "TokenRequest",
            "spec": {"expirationSeconds": 24 * 3600},
        }
        answer = self._client.request("POST", f"/api/v1/{account}/token", body=request)
        return str(json.loads(answer)["status"]["token"])

    def create_namespace(self, name: str) -> str:
        """Waits for its default ServiceAccount too, without which Pods are refused."""
        self._client.resource("v1", "Namespace").create(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        )
        self._plane.wait_for_service_account(name)
        return name

    def delete_namespace(self, name: str) -> None:
        """Deletes a namespace, without waiting for it to go.

        Kubernetes begins to empty it only 5 s later. Its custom resources, Jobs and Pods are
        deleted at once, so that no controller or node goes on working for it meanwhile.
        """
        try:
            self._client.resource("v1", "Namespace").delete(name)
        except NotFound:
            return
        except Conflict:
            pass  # It is terminating already.
        crds = self._client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
        collections = [
            (f"/apis/{spec['group']}/{version['name']}", spec["names"]["plural"])
            for spec in (crd["spec"] for crd in crds.list(managed_fields=False))
            for version in spec["versions"]
            if spec["scope"] == "Namespaced" and version["storage"]
        ]
        for root, plural in [*collections, ("/apis/batch/v1", "jobs"), ("/api/v1", "pods")]:
            # Only a head start: the namespace controller deletes whatever is refused here.
            with suppress(ApiError):
                self._client.request(
                    "DELETE",
                    f"{root}/namespaces/{name}/{plural}",
                    query={"propagationPolicy": "Background", "gracePeriodSeconds": "0"},
                )

    @property
    def cert_dir(self) -> Path:
        """A folder with a `tls.crt` and `tls.key` for 127.0.0.1, which `webhooks` trusts."""
        return cert_dir(self._plane)

    def webhooks(self, manager: ServesWebhooks) -> AbstractContextManager[None]:
        """For exactly the length of the block, the API server calls a started manager's webhooks.

        That includes its conversions, whose CRDs must be installed.
        The manager serves them on 127.0.0.1, with the certificate of `cert_dir`.
        """
        return registered(self._plane, self._client, manager)

    def program(self, name: str) -> Path:
        """Returns the path of `kubectl`, `helm` or a part of the control plane, fetched once."""
        return find_program(name, self.kubernetes, fetch_rest=self._real_nodes)

    def kubectl(
        self, *args: str | os.PathLike[str], input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        """Runs kubectl as the administrator, and captures its output."""
        own = {
            "KUBECONFIG": str(self.kubeconfig),
            "KUBECACHEDIR": str(self._plane.folder / "kubectl-cache"),
            "KUBERC": "off",
        }
        result = subprocess.run(
            [self.program("kubectl"), *args],
            input=input or "",
            capture_output=True,
            encoding="utf-8",
            env=os.environ | own,
            timeout=_KUBECTL_TIMEOUT,
        )
        if check:
            try:
                result.check_returncode()
            except subprocess.CalledProcessError as error:
                error.add_note(result.stderr.strip())
                raise
        return result

    def restart_apiserver(self) -> None:
        """Kills the API server, and returns when a new one is ready at the same address.

        The controller manager and the scheduler restart with it. Left running, they would back off
        for longer at each restart, up to a minute, and stall whichever test came next.
        """
        self._plane.stop_controllers()
        self._plane.start_apiserver()
        self._plane.start_controllers()

    def compact(self) -> None:
        """Discards etcd's history: a ConfigMap watch or page from before now gets a 410."""
        self._plane.compact()

    def request_counts(self) -> Counter[Request]:
        """Counts the requests of all clients that this API server process has finished.

        Keys have `verb`, `resource` and `code`. Subtract an earlier result to get a difference.
        """
        counts: Counter[Request] = Counter()
        metrics = self._client.request("GET", "/metrics").decode()
        for series, value in _REQUEST_SERIES.findall(metrics):
            labels = dict(re.findall(r'(\w+)="([^"]*)"', series))
            if labels["resource"]:
                resource = f"{labels['resource']}/{labels['subresource']}".rstrip("/")
                counts[Request(labels["verb"], resource, int(labels["code"]))] += int(float(value))
        return counts

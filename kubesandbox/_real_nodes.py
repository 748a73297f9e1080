"""Real nodes as their users see them."""

import itertools
import os
import socket
import tarfile
import time
import uuid
from collections.abc import Iterable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

from kubeclient import AlreadyExists, Conflict, NotFound

from ._boot import IMAGES, node_address
from ._errors import SandboxError
from ._net import LOOPBACK, Listener, Port, relay
from ._node_files import WANTED_IMAGES, node_files
from ._sandbox import Sandbox

_BOOT_TIMEOUT = 180.0
_UNREADY_TAINTS = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


@dataclass
class _Node:
    number: int
    body: dict[str, Any]
    resources: ExitStack


class RealNodes:
    """Nodes that run containers: a kubelet, kube-proxy and containerd each, in namespaces.

    They need a `Sandbox(real_nodes=True)`. Several instances can share one. A node that a Pod
    reboots comes back by itself, and one that a Pod powers off stays down.
    """

    def __init__(
        self, sandbox: Sandbox, *, prefix: str = "real", labels: Mapping[str, str] | None = None
    ) -> None:
        self.prefix = prefix
        self.labels = dict(labels or {})
        self._plane = sandbox._plane
        if sandbox._isolation is None:
            raise SandboxError(
                "real nodes need Sandbox(real_nodes=True); with pytest, return "
                '{"real_nodes": True} from the fixture kube_sandbox_options'
            )
        self._isolation = sandbox._isolation
        self._serial = itertools.count()
        self._nodes: dict[str, _Node] = {}
        self._images = ["busybox.tar"]
        self._resources = ExitStack()
        client = self._resources.enter_context(sandbox.client(user_agent="real-nodes"))
        self._node_api = client.resource("v1", "Node")
        self._pod_api = client.resource("v1", "Pod")
        sandbox._resources.callback(self.close, remove=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, *, remove: bool = True) -> None:
        """Ends the nodes, and deletes them and their Pods unless `remove` is false."""
        with self._resources:
            for name in self.names:
                if remove:
                    self.remove(name)
                    self._delete_pods(name)
                else:
                    self._nodes.pop(name).resources.close()

    @property
    def names(self) -> list[str]:
        """The nodes that were added and not removed, sorted."""
        return sorted(self._nodes)

    def add(
        self,
        nodes: int | str | Iterable[str] = 1,
        *,
        labels: Mapping[str, str] | None = None,
        taints: Iterable[Mapping[str, str]] = (),
    ) -> list[str]:
        """Adds that many nodes, named `PREFIX-0000` and on, or nodes of the names given.

        It returns when they are ready.
        """
        if isinstance(nodes, int):
            if nodes < 0:
                raise ValueError(f"cannot add {nodes} nodes")
            names = [f"{self.prefix}-{next(self._serial):04d}" for _ in range(nodes)]
        else:
            names = [nodes] if isinstance(nodes, str) else list(nodes)
        spec = {"taints": list(taints)}
        for name in names:
            metadata = {"name": name, "labels": {**self.labels, **(labels or {})}}
            self._create(name, {"metadata": metadata, "spec": spec})
            self._isolation.call("power_on", self._nodes[name].number)
        for name in names:
            self._wait_until_ready(name)
        return names

    def remove(self, name: str) -> None:
        """Ends a node for good, and deletes its Node."""
        self._own(name)
        self._nodes.pop(name).resources.close()
        with suppress(NotFound):
            self._node_api.delete(name)

    def power_off(self, name: str) -> None:
        """Ends every process of a node at once, and holds it down. Its disk is kept."""
        self._isolation.call("power_off", self._own(name).number)

    def power_on(self, name: str) -> None:
        """Boots a node that is down, and returns when it is ready."""
        node = self._own(name)
        with suppress(AlreadyExists):  # Someone may have deleted the Node meanwhile.
            self._node_api.create(node.body)
        self._isolation.call("power_on", node.number)
        self._wait_until_ready(name)

    def reboot(self, name: str) -> None:
        """Cuts the power, and returns when the node is ready with a new boot id."""
        self.power_off(name)
        self.power_on(name)

    def read_file(self, name: str, path: str) -> bytes:
        """Reads a node's file, even while it is down. It raises what `open` would."""
        try:
            return self._isolation.read(self._own(name).number, path)
        except OSError as error:
            error.filename = f"{name}:{path}"
            raise

    def connect(self, name: str, address: tuple[str, int], timeout: float = 5) -> socket.socket:
        """Opens a TCP connection from a node, as to a Service's ClusterIP. Raises `OSError`."""
        connection = self._isolation.new_socket(self._own(name).number)
        try:
            connection.settimeout(timeout)
            connection.connect(address)
        except BaseException:
            connection.close()
            raise
        return connection

    def load_image(self, archive: str | os.PathLike[str]) -> None:
        """Gives the images of a `docker save` or OCI archive to these nodes, and to later ones.

        The archive must be uncompressed.
        """
        stored = f"{uuid.uuid4().hex}.tar"
        try:
            with tarfile.open(archive, "r:") as tar:
                if not {"manifest.json", "index.json"} & set(map(os.path.normpath, tar.getnames())):
                    raise tarfile.ReadError
            with Path(archive).open("rb") as file:
                self._isolation.call("store", f"images/{stored}", file=file)
        except OSError as error:
            raise SandboxError(f"cannot read {archive}: {error.strerror}") from error
        except tarfile.TarError:
            raise SandboxError(
                f"{archive} is not an uncompressed image archive, such as `docker save` writes"
            ) from None
        command = ["ctr", "--namespace", "k8s.io", "images", "import", f"{IMAGES}/{stored}"]
        for name, node in self._nodes.items():
            if not self._isolation.call("is_on", node.number):
                wanted = self.read_file(name, WANTED_IMAGES).decode()
                self._isolation.call("write", node.number, {WANTED_IMAGES: f"{wanted}\n{stored}"})
                continue
            status, complaint = self._isolation.call("run", node.number, command)
            if status != 0:
                raise SandboxError(f"{name} cannot import {archive}: {complaint.strip()}")
        self._images.append(stored)

    def _create(self, name: str, body: dict[str, Any]) -> None:
        with ExitStack() as resources:
            number, port = self._isolation.take_number(), Port()
            resources.callback(port.release)
            resources.callback(self._isolation.destroy, number)
            # As a cloud provider would, we give the addresses, and the kubelet leaves them alone.
            # The API server calls the external one, which leads in.
            addresses = {"InternalIP": node_address(number), "ExternalIP": LOOPBACK}
            body["status"] = {
                "addresses": [{"type": t, "address": a} for t, a in addresses.items()]
            }
            inside = (node_address(number), port.number)
            serve = partial(relay, self._isolation.new_socket, inside)
            listener = Listener("kubelet-relay", serve, port.number)
            resources.callback(listener.close)
            files = node_files(name, number, port.number, self._plane)
            self._isolation.call("write", number, files | {WANTED_IMAGES: "\n".join(self._images)})
            self._node_api.create(body)
            self._nodes[name] = _Node(number, body, resources.pop_all())

    def _wait_until_ready(self, name: str) -> None:
        deadline = time.monotonic() + _BOOT_TIMEOUT
        while not self._is_ready(name):
            if not self._isolation.call("is_on", self._nodes[name].number):
                raise SandboxError(f"{name} did not boot: {self._log_tail(name, 'boot')}")
            if time.monotonic() > deadline:
                raise SandboxError(
                    f"{name} did not become ready within {_BOOT_TIMEOUT:.0f} s: "
                    f"{self._log_tail(name, 'kubelet')}"
                )
            time.sleep(0.1)

    def _is_ready(self, name: str) -> bool:
        try:
            boot_id = self.read_file(name, "/run/boot_id").decode().strip()
        except OSError:
            return False
        node = self._node_api.get(name)
        conditions = {each["type"]: each["status"] for each in node["status"].get("conditions", ())}
        return (
            node["status"]["nodeInfo"]["bootID"] == boot_id
            and conditions.get("Ready") == "True"
            and not any(each["key"] in _UNREADY_TAINTS for each in node["spec"].get("taints", ()))
        )

    def _log_tail(self, name: str, log: str) -> str:
        with suppress(OSError):
            lines = (
                self.read_file(name, f"/var/log/{log}.log").decode(errors="replace").splitlines()
            )
            return "\n".join(line[:400] for line in lines[-5:])
        return f"it has no {log}.log"

    def _delete_pods(self, name: str) -> None:
        for pod in self._pod_api.list(field_selector=f"spec.nodeName={name}", metadata_only=True):
            with suppress(NotFound, Conflict):
                self._pod_api.delete(pod.name, pod.namespace, uid=pod.uid, grace_period_seconds=0)

    def _own(self, name: str) -> _Node:
        if name not in self._nodes:
            raise SandboxError(f"{name!r} is not one of these real nodes")
        return self._nodes[name]

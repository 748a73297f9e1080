"""Fills a namespace with Pods far faster than the API server would, by copying them in etcd."""

import base64
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

from benchmarks import pods
from benchmarks.rig import Rig, say

_WRITERS = 4


class SeededPods:
    """The API server stores one Pod of each ReplicaSet, and the other replicas are copies of it."""

    def __init__(
        self,
        rig: Rig,
        node: Callable[[int], str] = pods.node,
        adapt: Callable[[dict[str, Any], str], None] = lambda pod, namespace: None,
    ) -> None:
        """`node` gives names of one length. `adapt` changes each original before it is created."""
        self._node, self._adapt = node, adapt
        self.namespace = rig.namespace()
        self.count = 0
        self._rig = rig
        self._api = rig.client.resource("v1", "Pod")
        self._etcd = rig.sandbox._plane._etcd
        #: By the first Pod's number: its UID, and the protobuf that the server made of it.
        self._originals: dict[int, tuple[str, bytes]] = {}

    def grow(self, count: int) -> None:
        say(f"storing {count:,} Pods")
        with ThreadPoolExecutor(_WRITERS, "seed-pods") as pool:
            list(pool.map(self._create, range(self.count, count, pods.REPLICAS)))
        self.count = count

    def rewrite(self, count: int) -> None:
        """Gives each of the first `count` Pods a version of its own, as a watch needs to resume."""
        with ThreadPoolExecutor(_WRITERS, "seed-pods") as pool:
            list(pool.map(lambda number: self._etcd("put", **self._copy(number)), range(count)))

    def report_status(self, number: int, restarts: int) -> None:
        patch = {"status": pods.status(number, restarts)}
        self._api.patch(
            pods.name(number), patch, self.namespace, subresource="status", field_manager="kubelet"
        )

    def _create(self, first: int) -> None:
        manifest = pods.manifest(first, in_sample=False)
        manifest["spec"]["nodeName"] = self._node(first)
        self._adapt(manifest, self.namespace)
        uid = self._api.create(manifest, self.namespace).uid
        self.report_status(first, restarts=0)
        (stored,) = self._etcd("range", key=self._key(first))["kvs"]
        self._originals[first] = uid, base64.b64decode(stored["value"])
        copies = map(self._copy, range(first, first + pods.REPLICAS))
        self._etcd("txn", success=[{"request_put": copy} for copy in copies])

    def _copy(self, number: int) -> dict[str, str]:
        first = number - number % pods.REPLICAS
        uid, stored = self._originals[first]
        # Each replacement has the length of what it replaces, so the protobuf stays valid.
        for old, new in (
            (pods.name(first), pods.name(number)),
            (self._node(first), self._node(number)),
            (pods.container_id(first, 0), pods.container_id(number, 0)),
            (uid, str(uuid.uuid5(uuid.UUID(uid), str(number)))),
        ):
            stored = stored.replace(old.encode(), new.encode())
        return {"key": self._key(number), "value": _base64(stored)}

    def _key(self, number: int) -> str:
        return _base64(f"/registry/pods/{self.namespace}/{pods.name(number)}".encode())


@contextmanager
def seeded_pods(rig: Rig, count: int = 0) -> Iterator[SeededPods]:
    """`count` is a multiple of `pods.REPLICAS`."""
    # They would collect Pods whose nodes and owners do not exist.
    rig.run_kubernetes_controllers(False)
    seeded = SeededPods(rig)
    if count:
        seeded.grow(count)
    yield seeded
    if rig.size.shares_sandbox:
        rig.delete_all("/api/v1", seeded.namespace, "pods")


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()

"""Fills a namespace with Pods far faster than the API server would, by copying them in etcd."""

import base64
import re
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from datetime import datetime
from random import Random
from typing import Any, NamedTuple

from benchmarks import pods
from benchmarks.rig import Rig, say
from benchmarks.templates import letters

_WRITERS = 4
_TOKEN_VOLUME = re.compile(rb"kube-api-access-\w{5}")


class _Original(NamedTuple):
    """A Pod that the API server has stored."""

    uid: str
    created: int
    protobuf: bytes


class SeededPods:
    """The API server stores one Pod of each ReplicaSet. Copies get their own ids and times."""

    def __init__(
        self,
        rig: Rig,
        node: Callable[[int], str] = lambda number: pods.own(number).node,
        adapt: Callable[[dict[str, Any], str], None] = lambda pod, namespace: None,
    ) -> None:
        """`node` gives names of one length. `adapt` changes each original before it is created."""
        self._node, self._adapt = node, adapt
        self.namespace = rig.namespace()
        self.count = 0
        self._rig = rig
        self._api = rig.client.resource("v1", "Pod")
        self._etcd = rig.sandbox._plane._etcd
        #: By the first Pod's number.
        self._originals: dict[int, _Original] = {}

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
        pod = self._api.create(manifest, self.namespace)
        created = int(datetime.fromisoformat(pod["metadata"]["creationTimestamp"]).timestamp())
        self.report_status(first, restarts=0)
        (stored,) = self._etcd("range", key=self._key(first))["kvs"]
        self._originals[first] = _Original(pod.uid, created, base64.b64decode(stored["value"]))
        copies = map(self._copy, range(first, first + pods.REPLICAS))
        self._etcd("txn", success=[{"request_put": copy} for copy in copies])

    def _copy(self, number: int) -> dict[str, str]:
        first = number - number % pods.REPLICAS
        uid, created, stored = self._originals[first]
        old, new = pods.own(first), pods.own(number)
        texts = {
            uid: str(uuid.uuid5(uuid.UUID(uid), str(number))),
            self._node(first): self._node(number),
            old.name: new.name,
            old.host_ip: new.host_ip,
            old.pod_ip: new.pod_ip,
            **dict(zip(old.container_ids, new.container_ids, strict=True)),
        }
        times = {created: new.times[0], **dict(zip(old.times, new.times, strict=True))}
        # Each replacement has the length of what it replaces, so the protobuf stays valid.
        for text, replacement in texts.items():
            stored = stored.replace(text.encode(), replacement.encode())
        for seconds, later in times.items():
            stored = stored.replace(_varint(seconds), _varint(later))
        volume = f"kube-api-access-{letters(Random(new.name), 5)}"
        stored = _TOKEN_VOLUME.sub(volume.encode(), stored)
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


def _varint(seconds: int) -> bytes:
    """A time of this century in protobuf: five groups of seven bits, the lowest first."""
    return bytes(seconds >> shift & 0x7F | 0x80 for shift in (0, 7, 14, 21)) + bytes(
        [seconds >> 28]
    )

"""Finds the workload that a Pod belongs to, and that workload's other Pods."""

import copy
import itertools
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from functools import cached_property

import msgspec

from kubeclient import Cancellation, Client, Forbidden, NotFound, Object, Selector
from kuberuntime._drain.budgets import Budgets
from kuberuntime._drain.pods import DETACHED, Replica
from kuberuntime._ownership import controller_of

_API_VERSIONS = {
    "DaemonSet": "apps/v1",
    "Deployment": "apps/v1",
    "ReplicaSet": "apps/v1",
    "StatefulSet": "apps/v1",
    "ReplicationController": "v1",
    "Job": "batch/v1",
}
# Most questions are answered by a workload's first few Pods, however many it has.
_PAGE_SIZE = 25
# A list from the server's cache has no pages.
_MOST_UNPAGED = 200
_LONGEST_NAME = 253


class Workload(msgspec.Struct, frozen=True, omit_defaults=True):
    """Names the object that keeps a set of Pods running."""

    kind: str
    namespace: str
    name: str
    #: Set only if the object cannot be read, so that its Pods are found by their owner.
    uid: str = ""

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Detachment(msgspec.Struct, frozen=True, rename="camel"):
    """Holds the annotation of a detached Pod, which has all that is needed to put it back."""

    deployment: str
    replica_set: str
    pod_template_hash: str
    #: When it was detached, in seconds since 1970.
    time: int
    #: How many other Pods of the Deployment were available then.
    available: int


def detachment_of(pod: Object) -> Detachment | None:
    with suppress(KeyError, msgspec.DecodeError):
        return msgspec.json.decode(pod.annotations[DETACHED], type=Detachment)
    return None


class Workloads:
    """Reads each thing once, so use one for a single look at the cluster.

    It asks for no more rights than an eviction needs. What it may not read, it does without.
    """

    def __init__(self, client: Client, cancel: Cancellation, now: float) -> None:
        self.client, self.cancel, self.now = client, cancel, now
        self.budgets = Budgets(client, cancel)
        self._objects: dict[tuple[str, str, str], Object | None] = {}
        self._replicas: dict[Workload, Iterator[Replica]] = {}
        self._recent: dict[Workload, list[Replica]] = {}
        self._namespaces: dict[str, dict[str, list[Replica]]] = {}

    def of(self, pod: Object) -> Workload | None:
        if detached := detachment_of(pod):
            return Workload("Deployment", pod.namespace, detached.deployment)
        if (owner := controller_of(pod)) is None:
            return None
        if _API_VERSIONS.get(owner.kind) == owner.api_version:
            workload = Workload(owner.kind, pod.namespace, owner.name)
            with suppress(Forbidden):
                obj = self.read(workload)
                above = controller_of(obj) if obj and owner.kind == "ReplicaSet" else None
                if above and (above.api_version, above.kind) == ("apps/v1", "Deployment"):
                    workload = Workload(above.kind, pod.namespace, above.name)
                    self.read(workload)
                return workload
        return Workload(owner.kind, pod.namespace, owner.name, owner.uid)

    def read(self, workload: Workload) -> Object | None:
        """Returns None if it is gone or being deleted, or of a kind that is not known here."""
        if workload.uid:
            return None
        obj = self.get(_API_VERSIONS[workload.kind], workload.kind, workload)
        return None if obj is None or obj.deletion_timestamp else obj

    def get(self, api_version: str, kind: str, named: Workload) -> Object | None:
        key = kind, named.namespace, named.name
        if key not in self._objects:
            api = self.client.resource(api_version, kind, cancel=self.cancel)
            try:
                self._objects[key] = api.get(named.name, named.namespace, cancel=self.cancel)
            except NotFound:
                self._objects[key] = None
        return self._objects[key]

    def wanted(self, workload: Workload) -> int:
        """Returns how many Pods it wants now. Of an unknown kind, that is how many it has."""
        if workload.uid:
            return sum(1 for each in self.replicas(workload) if not each.is_leaving)
        obj = self.read(workload)
        return int(obj["spec"].get("replicas", 1)) if obj else 0

    def ready(self, workload: Workload) -> int:
        """Counts its ready Pods by its status, which spares a list of them all."""
        if obj := self.read(workload):
            return int(obj["status"].get("readyReplicas", 0))
        return sum(1 for each in self.replicas(workload) if each.is_ready)

    def replicas(self, workload: Workload) -> Iterator[Replica]:
        """Yields its Pods, and lists no more of them than are taken."""
        if workload not in self._replicas:
            [self._replicas[workload]] = itertools.tee(self._list(workload), 1)
        return copy.copy(self._replicas[workload])

    def recent_replicas(self, workload: Workload) -> Iterable[Replica]:
        """Returns its Pods from the API server's cache, which can be a moment behind.

        For any other list, the server may have to read the namespace's every Pod from etcd.
        """
        obj = self.read(workload)
        if obj is None or self.wanted(workload) > _MOST_UNPAGED:
            return self.replicas(workload)
        if workload not in self._recent:
            path = f"/api/v1/namespaces/{obj.namespace}/pods"
            query = {"labelSelector": str(_selector_of(obj)), "resourceVersion": "0"}
            answer = self.client.request("GET", path, query=query, cancel=self.cancel)
            pods = map(Object.from_dict, msgspec.json.decode(answer)["items"] or ())
            self._recent[workload] = [
                Replica.of(p, self.now) for p in pods if _belongs(p, workload)
            ]
        return self._recent[workload]

    @cached_property
    def cordoned(self) -> set[str]:
        with suppress(Forbidden):
            nodes = self.client.resource("v1", "Node", cancel=self.cancel).list(
                field_selector="spec.unschedulable=true", metadata_only=True, cancel=self.cancel
            )
            return {node.name for node in nodes}
        return set()

    def _list(self, workload: Workload) -> Iterator[Replica]:
        if workload.uid:
            yield from self._by_owner(workload.namespace).get(workload.uid, ())
        elif obj := self.read(workload):
            for pod in self._pods(workload.namespace, _selector_of(obj), _PAGE_SIZE):
                if _belongs(pod, workload):
                    yield Replica.of(pod, self.now)

    def _by_owner(self, namespace: str) -> dict[str, list[Replica]]:
        """Lists a whole namespace once, for all the owners whose selector is not known."""
        if namespace not in self._namespaces:
            found: dict[str, list[Replica]] = {}
            for pod in self._pods(namespace, None, 500):
                if owner := controller_of(pod):
                    found.setdefault(owner.uid, []).append(Replica.of(pod, self.now))
            self._namespaces[namespace] = found
        return self._namespaces[namespace]

    def _pods(self, namespace: str, selector: Selector | None, page_size: int) -> Iterator[Object]:
        for page in self.client.resource("v1", "Pod", cancel=self.cancel).pages(
            namespace,
            label_selector=selector,
            managed_fields=False,
            page_size=page_size,
            cancel=self.cancel,
        ):
            yield from page


def describe(replica: Replica, patched: Container[str] = ()) -> str:
    """Returns a sentence on a Pod that is not ready."""
    place = f" on {replica.node}" if replica.node else ""
    place += ", which this run has patched," if replica.node in patched else ""
    return f"Pod {replica.key}{place} {replica.trouble}"


def _selector_of(obj: Object) -> Selector:
    is_plain = obj.kind == "ReplicationController"
    return (Selector.from_labels if is_plain else Selector.from_spec)(obj["spec"]["selector"])


def _belongs(pod: Object, workload: Workload) -> bool:
    """Looks at the owner too, since two workloads can have selectors that overlap."""
    if detached := detachment_of(pod):
        return (workload.kind, workload.name) == ("Deployment", detached.deployment)
    if (owner := controller_of(pod)) is None:
        return False
    if workload.kind == "Deployment":  # It names each ReplicaSet after itself and a hash.
        stem = owner.name.rpartition("-")[0]
        is_cut = len(owner.name) == _LONGEST_NAME and workload.name.startswith(stem)
        return owner.kind == "ReplicaSet" and (stem == workload.name or is_cut)
    return (owner.kind, owner.name) == (workload.kind, workload.name)

"""What other objects say about one that is pending: a claim's class, a workload's Pods."""

from contextlib import suppress
from typing import NamedTuple

from kubeclient import Forbidden, KubeError, Object, Selector, field_equals
from kubeinstall._kinds import CLAIM, WORKLOADS
from kubeinstall._model import Status
from kubeinstall._operation import Operation
from kubeinstall._readiness import container_fault, restarts

_ON_FIRST_USE = "WaitForFirstConsumer"


class Finding(NamedTuple):
    status: Status
    restarts: int = 0
    """Of the container that has restarted most, among those that are not ready."""


def look_around(operation: Operation, status: Status, obj: Object) -> Finding:
    """What the account cannot read, or not now, leaves the status as it is."""
    with suppress(KubeError):
        if status.ref.group_kind == CLAIM and _binds_on_first_use(operation, obj):
            return Finding(Status(status.ref, "ready", "waiting for its first consumer"))
        if status.ref.group_kind in WORKLOADS:
            return _by_pods(status, _current_pods(operation, obj))
    return Finding(status)


def _binds_on_first_use(operation: Operation, claim: Object) -> bool:
    client, cancel, spec = operation.client, operation.cancel, claim["spec"]
    in_use = spec.get("volumeName") or "volume.kubernetes.io/selected-node" in claim.annotations
    if in_use or not (name := spec.get("storageClassName")):
        return False
    try:
        classes = client.resource("storage.k8s.io/v1", "StorageClass", cancel=cancel)
        return classes.get(name, cancel=cancel).get("volumeBindingMode") == _ON_FIRST_USE
    except Forbidden:  # An account that is confined to its namespace.
        about = field_equals("involvedObject.uid", claim.uid)
        events = client.resource("v1", "Event", cancel=cancel)
        listed = events.list(claim.namespace, field_selector=about, cancel=cancel)
        return any(event.get("reason") == _ON_FIRST_USE for event in listed)


def _by_pods(status: Status, pods: list[Object]) -> Finding:
    most = max((restarts(pod) for pod in pods), default=0)
    faults = [(*fault, pod.name) for pod in pods if (fault := container_fault(pod))]
    if not faults:
        return Finding(status, most)
    state, why, name = min(faults, key=lambda fault: fault[0] != "failed")
    return Finding(Status(status.ref, state, f"{status.detail}; Pod {name}: {why}"), most)


def _current_pods(operation: Operation, workload: Object) -> list[Object]:
    """Only the newest template's: the older Pods may be the broken ones that it replaces."""
    status = workload.get("status", {})
    if status.get("observedGeneration") != workload.generation:
        return []
    if workload.kind == "Deployment":
        revision = "deployment.kubernetes.io/revision"
        return [
            pod
            for each in _children(operation, workload, "apps/v1", "ReplicaSet")
            if each.annotations.get(revision) == workload.annotations.get(revision)
            for pod in _children(operation, each, "v1", "Pod")
        ]
    pods = _children(operation, workload, "v1", "Pod")
    if workload.kind == "StatefulSet":
        label, value = "controller-revision-hash", status.get("updateRevision")
    elif workload.kind == "DaemonSet":
        label = "pod-template-generation"
        value = workload.annotations.get("deprecated.daemonset.template.generation")
    else:
        return pods
    return [pod for pod in pods if pod.labels.get(label) == value]


def _children(operation: Operation, owner: Object, api_version: str, kind: str) -> list[Object]:
    listed = operation.client.resource(api_version, kind, cancel=operation.cancel).list(
        owner.namespace,
        label_selector=Selector.from_spec(owner["spec"]["selector"]),
        managed_fields=False,
        cancel=operation.cancel,
    )
    return [
        child
        for child in listed
        if not child.deletion_timestamp and any(o.uid == owner.uid for o in child.owner_references)
    ]

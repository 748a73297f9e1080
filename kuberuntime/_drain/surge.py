"""Starts a Pod's replacement before the Pod is evicted.

Without its `pod-template-hash` label, a Pod is let go by its ReplicaSet, which makes another.
Services still send to it, and the Deployment is never written.
"""

from contextlib import suppress
from typing import Any

import msgspec

from kubeclient import BadRequest, Conflict, Forbidden, Invalid, NotFound, Object, Selector
from kuberuntime._drain.pods import DETACHED, is_past_eviction
from kuberuntime._drain.scope import names_its_node
from kuberuntime._drain.workloads import Detachment, Workload, Workloads, detachment_of
from kuberuntime._ownership import controller_of

_HASH = "pod-template-hash"
# A Pod can name a disk without a claim. Only one node at a time can write to these.
_DISKS = {
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "fc",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
}


def why_no_surge(pod: Object, workload: Workload, workloads: Workloads) -> str:
    """Returns why two copies of the Pod are not known to be safe, or "" if they are."""
    deployment = workloads.read(workload) if workload.kind == "Deployment" else None
    if workload.uid and workload.kind == "ReplicaSet":
        return "its ReplicaSet or its Deployment may not be read"
    if deployment is None or _HASH not in pod.labels:
        return "only a Deployment's Pod can be replaced first"
    rolling = deployment["spec"]["strategy"].get("rollingUpdate") or {}
    if not int(str(rolling.get("maxSurge", 0)).removesuffix("%")):
        return "its strategy allows no surge"
    if names_its_node(pod) or deployment["spec"]["template"]["spec"].get("nodeName"):
        return "it names its node"
    volume = unshared_volume(pod, workloads)
    return volume and f"only one node can mount its volume {volume}"


def unshared_volume(pod: Object, workloads: Workloads) -> str:
    """Names a volume that a copy of the Pod on another node could not mount meanwhile."""
    for volume in pod["spec"].get("volumes", ()):
        claim = volume.get("persistentVolumeClaim")
        if _DISKS & volume.keys() or (claim and not _is_shared(claim, pod, workloads)):
            return str(volume["name"])
    return ""


def count_available(workload: Workload, workloads: Workloads, besides: str) -> int:
    """Counts as the Deployment does, which leaves out the detached Pods."""
    deployment = workloads.read(workload)
    least = deployment["spec"].get("minReadySeconds", 0) if deployment else 0
    return sum(
        1
        for each in workloads.replicas(workload)
        if each.uid != besides and not each.is_detached and each.ready_since is not None
        if not least or each.ready_since + least <= workloads.now
    )


def detach(pod: Object, workload: Workload, workloads: Workloads) -> bool:
    """Returns False if the server does not allow it."""
    owner, available = controller_of(pod), count_available(workload, workloads, pod.uid)
    note = Detachment(
        workload.name, owner.name if owner else "", pod.labels[_HASH], int(workloads.now), available
    )
    try:
        _mark(pod, workloads, None, msgspec.json.encode(note).decode())
    except (BadRequest, Forbidden, Invalid):
        return False
    return True


def reattach(pod: Object, workloads: Workloads) -> None:
    """Gives a detached Pod back to its ReplicaSet, which then removes the one that it has too many.

    If that ReplicaSet has been deleted meanwhile, the Pod goes as its other Pods did. So it does if
    only the Deployment has, since the ReplicaSet could be collected before it has adopted the Pod.
    """
    if (note := detachment_of(pod)) is None:
        return
    replica_set = workloads.read(Workload("ReplicaSet", pod.namespace, note.replica_set))
    is_orphaned = replica_set and controller_of(replica_set) is None
    deployment = Workload("Deployment", pod.namespace, note.deployment)
    if is_orphaned or (replica_set and workloads.read(deployment)):
        _mark(pod, workloads, note.pod_template_hash, None)
        return
    with suppress(NotFound, Conflict):
        pods = workloads.client.resource("v1", "Pod", cancel=workloads.cancel)
        pods.delete(pod.name, pod.namespace, uid=pod.uid, cancel=workloads.cancel)


def awaits_adoption(pod: Object, workloads: Workloads) -> bool:
    """Says whether the Pod has no controller only until its ReplicaSet has taken it back."""
    if _HASH not in pod.labels or controller_of(pod) or is_past_eviction(pod):
        return False
    if not (name := pod["metadata"].get("generateName", "").removesuffix("-")):
        return False
    with suppress(Forbidden):
        owner = workloads.read(Workload("ReplicaSet", pod.namespace, name))
        return bool(owner and Selector.from_spec(owner["spec"]["selector"]).matches(pod.labels))
    return False


def _mark(pod: Object, workloads: Workloads, pod_hash: str | None, note: str | None) -> None:
    """Changes the labels and the note in one write, so that no crash can part them."""
    labels = {_HASH: pod_hash, DETACHED: note and "true"}
    metadata = {"uid": pod.uid, "labels": labels, "annotations": {DETACHED: note}}
    with suppress(NotFound, Conflict):
        pods = workloads.client.resource("v1", "Pod", cancel=workloads.cancel)
        pods.patch(pod.name, {"metadata": metadata}, pod.namespace, cancel=workloads.cancel)


def _is_shared(source: dict[str, Any], pod: Object, workloads: Workloads) -> bool:
    named = Workload("PersistentVolumeClaim", pod.namespace, source["claimName"])
    with suppress(Forbidden):
        claim = workloads.get("v1", named.kind, named)
        modes = claim["spec"].get("accessModes", []) if claim else []
        only_reads = "ReadOnlyMany" in modes and (source.get("readOnly") or len(modes) == 1)
        return bool("ReadWriteMany" in modes or only_reads)
    return False

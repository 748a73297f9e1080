"""What ran on a node before its drain, with the volumes that the drain must see detached."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from kubeclient import Forbidden, NotFound, Object
from kuberuntime._drain.pods import Replica, claim_names, is_past_eviction, is_server
from kuberuntime._drain.workloads import Workload, Workloads

_ATTACHMENTS = "storage.k8s.io/v1", "VolumeAttachment"


class Baseline(msgspec.Struct, frozen=True, omit_defaults=True):
    workload: Workload
    #: How many ready Pods it had. For a DaemonSet, only those on the node count.
    ready: int = 0
    #: How many of its Pods the drain is to evict.
    moved: int = 0


class Survey(msgspec.Struct, frozen=True, omit_defaults=True):
    """Holds what a drain must know of the time before its first eviction. It can be stored."""

    #: When it was taken, in seconds since 1970.
    time: int = 0
    baselines: tuple[Baseline, ...] = ()
    #: The names of the VolumeAttachments that only the Pods to evict use.
    attachments: tuple[str, ...] = ()

    @property
    def moved(self) -> list[str]:
        """Names the workloads that the drain moves, such as `Deployment shop/web`."""
        return [str(each.workload) for each in self.baselines if each.moved]

    def baseline_of(self, workload: Workload) -> Baseline:
        return next((e for e in self.baselines if e.workload == workload), Baseline(workload))

    def beside(self, others: Collection["Survey"]) -> "Survey":
        """Counts in the Pods that were ready until the drains of these other nodes began."""

        def raised(own: Baseline) -> Baseline:
            theirs = (each.baseline_of(own.workload).ready for each in others)
            is_shared = own.workload.kind != "DaemonSet"
            return replace(own, ready=max([own.ready, *theirs])) if is_shared else own

        return replace(self, baselines=tuple(map(raised, self.baselines)))

    def after(self, earlier: "Survey") -> "Survey":
        """Adds what is new to an earlier survey, as for a node that is drained again."""
        known = {each.workload for each in earlier.baselines}
        new = (each for each in self.baselines if each.workload not in known)
        return Survey(earlier.time or self.time, (*earlier.baselines, *new), self.attachments)


def take_survey(
    node: str, pods: Sequence[Object], going: Collection[Object], workloads: Workloads
) -> Survey:
    uids, ready_here, moved = {pod.uid for pod in going}, Counter[Workload](), Counter[Workload]()
    servers: set[Workload] = set()
    for pod in pods:
        # A static Pod's owner is its Node, and no patch of another node can replace it.
        workload = None if is_past_eviction(pod) else workloads.of(pod)
        if workload and workload.kind != "Node":
            servers |= {workload} if is_server(pod) else set()
            ready_here[workload] += 1 if Replica.of(pod, workloads.now).is_ready else 0
            moved[workload] += 1 if pod.uid in uids else 0
    baselines = []
    for workload, ready in ready_here.items():
        if workload in servers and workload.kind != "DaemonSet":
            ready = max(ready, workloads.ready(workload))
        baselines.append(Baseline(workload, ready if workload in servers else 0, moved[workload]))
    attachments = _attachments(node, [p for p in pods if p.uid not in uids], going, workloads)
    kept = tuple(each for each in baselines if each.ready or each.moved)
    return Survey(int(workloads.now), kept, attachments)


def attached_volumes(survey: Survey, pods: Sequence[Object], workloads: Workloads) -> Iterator[str]:
    """Yields a sentence for each volume of an evicted Pod that the node has, and no Pod uses."""
    for name in survey.attachments:
        with suppress(NotFound, Forbidden):
            api = workloads.client.resource(*_ATTACHMENTS, cancel=workloads.cancel)
            attachment = api.get(name, cancel=workloads.cancel)
            volume = attachment["spec"]["source"]["persistentVolumeName"]
            if volume in _volumes(_claims([p for p in pods if not is_past_eviction(p)]), workloads):
                continue  # Its Pod ignores the cordon, and has come back.
            error = attachment["status"].get("detachError", {}).get("message")
            yield f"The volume {volume} is still attached" + (f": {error}" if error else "")


def _attachments(
    node: str, staying: Collection[Object], going: Collection[Object], workloads: Workloads
) -> tuple[str, ...]:
    with suppress(Forbidden):
        if volumes := _volumes(_claims(going) - _claims(staying), workloads):
            api = workloads.client.resource(*_ATTACHMENTS, cancel=workloads.cancel)
            return tuple(
                each.name
                for page in api.pages(managed_fields=False, cancel=workloads.cancel)
                for each in page
                if each["spec"]["nodeName"] == node
                if each["spec"]["source"].get("persistentVolumeName") in volumes
            )
    return ()


def _claims(pods: Collection[Object]) -> set[Workload]:
    kind = "PersistentVolumeClaim"
    return {Workload(kind, pod.namespace, name) for pod in pods for name in claim_names(pod)}


def _volumes(claims: Collection[Workload], workloads: Workloads) -> set[str]:
    found = (workloads.get("v1", each.kind, each) for each in claims)
    return {each["spec"].get("volumeName", "") for each in found if each}

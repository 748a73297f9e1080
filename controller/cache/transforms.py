"""The informers' transforms, from a Node, a Job or a Pod to its facts."""

import sys
from datetime import datetime
from functools import lru_cache
from typing import Any

import msgspec

from api import labels
from api.claim import Step, read_claim
from api.report import CUT_MARK, LONGEST_OUTPUT
from controller.cache.facts import JobFacts, NodeFacts, PodFacts, Taint, Trigger
from controller.store.records import node_id
from kubeclient import Object, OwnerReference


class _Wire(msgspec.Struct, rename="camel", gc=False):
    pass


class _Metadata(_Wire):
    creation_timestamp: datetime
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference:
        return next((each for each in self.owner_references if each.controller), OwnerReference())


class _Condition(_Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Spec(_Wire):
    node_name: str = ""
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    completions: int = 1
    template: "_Template | None" = None


class _Template(_Wire):
    spec: _Spec


class _State(_Wire):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    finished_at: datetime | None = None


class _Container(_Wire):
    name: str = ""
    state: dict[str, _State] = {}


class _NodeInfo(_Wire):
    boot_id: str = msgspec.field(default="", name="bootID")


class _Address(_Wire):
    type: str = ""
    address: str = ""


class _Status(_Wire):
    conditions: tuple[_Condition, ...] = ()
    # A Node's.
    node_info: _NodeInfo | None = None
    addresses: tuple[_Address, ...] = ()
    # A Job's.
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    uncounted_terminated_pods: dict[str, Any] = {}
    # A Pod's.
    phase: str = "Pending"
    start_time: datetime | None = None
    reason: str = ""
    message: str = ""
    init_container_statuses: tuple[_Container, ...] = ()
    container_statuses: tuple[_Container, ...] = ()

    def condition(self, kind: str, status: str) -> _Condition | None:
        for each in self.conditions:
            if each.type == kind and each.status == status:
                return each
        return None


class _Any(_Wire):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: _Status = msgspec.field(default_factory=_Status)


_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
_LONGEST_MESSAGE = 300
# The Job controller's own.
_FIRST_POD_BACKOFF, _LONGEST_POD_BACKOFF = 10, 600
# By the reason of a Pod's `DisruptionTarget` condition. Any other is an eviction.
_DISRUPTIONS = {"PreemptionByScheduler": "Preempted", "DeletionByPodGC": "PodDeleted"}
_STEPS = {step.value: step for step in Step}
# The Jobs of a run share one.
_trigger = lru_cache(64)(Trigger)


def node_facts(node: Object) -> NodeFacts:
    wire = node.view(_Any)
    created = wire.metadata.creation_timestamp
    silence, ready = (wire.status.condition("Ready", status) for status in ("Unknown", "True"))
    addresses = {each.type: each.address for each in reversed(wire.status.addresses)}
    return NodeFacts(
        name=sys.intern(node.name),
        uid=node.uid,
        id=sys.intern(node_id(node.uid)),
        created=created.timestamp(),
        labels={key: sys.intern(value) for key, value in node.labels.items()},
        taints=wire.spec.taints,
        unreachable_since=_seconds(silence.last_transition_time or created) if silence else None,
        ready_since=_seconds(ready.last_transition_time or created) if ready else None,
        boot_id=wire.status.node_info.boot_id if wire.status.node_info else "",
        unschedulable=wire.spec.unschedulable,
        claim=read_claim(wire.metadata.annotations),
        address=addresses.get("InternalIP") or addresses.get("ExternalIP", ""),
    )


def job_facts(job: Object) -> JobFacts:
    wire = job.view(_Any)
    notes, owner, status = wire.metadata.annotations, wire.metadata.controller, wire.status
    node = notes.get(labels.NODE_ANNOTATION, "")
    ending = status.condition("Complete", "True") or status.condition("Failed", "True")
    ending = ending or _Condition()
    created = wire.metadata.creation_timestamp
    deleted = _seconds(job.deletion_timestamp)
    finished = _seconds(ending.last_transition_time or created) if ending.type else None
    if finished and deleted and finished >= deleted:
        finished = None  # Its Pod ended because the Job was deleted. That is no result.
    ours, uid = owner.kind == labels.KIND, notes.get(labels.NODE_UID_ANNOTATION)
    label = labels.owner_label(owner.name) if ours else job.labels.get(labels.OWNER_LABEL, "")
    gang_size = _number(notes.get(labels.GANG_SIZE_ANNOTATION, ""))
    return JobFacts(
        name=job.name,
        uid=job.uid,
        node=sys.intern(node or (wire.spec.template.spec.node_name if wire.spec.template else "")),
        created=created.timestamp(),
        namespace=job.namespace,
        label=sys.intern(label),
        owner_uid=sys.intern(owner.uid),
        owner_key=sys.intern(f"{job.namespace}/{owner.name}") if ours else "",
        labels=None if owner.uid else job.labels,
        node_id=sys.intern(node_id(uid)) if uid else "",
        revision=sys.intern(notes.get(labels.REVISION_ANNOTATION, "")) if node else "",
        trigger=_read_trigger(notes),
        run=_number(notes.get(labels.RUN_ANNOTATION, "")) or 1,
        attempt=_number(notes.get(labels.ATTEMPT_ANNOTATION, "")) or 1,
        step=_STEPS.get(notes.get(labels.STEP_ANNOTATION, "")),
        unrecorded=labels.UNRECORDED_ANNOTATION in notes,
        member=_number(notes.get(labels.RANK_ANNOTATION, "")) + 1 if gang_size else 0,
        gang_size=gang_size,
        completions=wire.spec.completions,
        had_pod=bool(
            status.active + status.succeeded + status.failed + status.terminating
            or status.uncounted_terminated_pods
        ),
        pod_backoff=0 if ending.type else _pod_backoff(status, wire.spec.completions),
        finished=finished,
        succeeded=finished is not None and ending.type == "Complete",
        reason=sys.intern(ending.reason),
        message=ending.message[:_LONGEST_MESSAGE] if ending.type == "Failed" else "",
        deleted=deleted,
    )


def pod_facts(pod: Object) -> PodFacts:
    wire = pod.view(_Any)
    status, job = wire.status, wire.metadata.controller
    created = wire.metadata.creation_timestamp
    states = [each.state for each in status.init_container_statuses + status.container_statuses]
    ends = [end for each in states if (end := each.get("terminated", _State()).finished_at)]
    ended, deleted = status.phase in ("Succeeded", "Failed"), _seconds(pod.deletion_timestamp)
    trouble, began, idle_since = _State(), True, None
    if status.phase == "Failed":
        trouble = _failure(status)
    elif status.phase == "Pending":
        trouble = _obstacle(status)
        running = any("running" in each for each in states)
        began = running or bool(ends)
        idle_since = None if running and not trouble.reason else max([created, *ends])
    return PodFacts(
        name=pod.name,
        uid=pod.uid,
        node=sys.intern(wire.metadata.annotations.get(labels.NODE_ANNOTATION, wire.spec.node_name)),
        created=created.timestamp(),
        job_uid=job.uid,
        namespace=pod.namespace,
        label=sys.intern(pod.labels.get(labels.OWNER_LABEL, "")),
        phase=sys.intern(status.phase),
        accepted=began or status.start_time is not None,
        began=began,
        idle_since=_seconds(idle_since),
        finished=max([created, *ends]).timestamp() if ended and not deleted else None,
        reason=trouble.reason,
        message=trouble.message[:_LONGEST_MESSAGE],
        exit_code=trouble.exit_code,
        output=_output(status) if ended else "",
        disruption=_disruption(status, ended) if deleted else None,
        deleted=deleted,
    )


def _read_trigger(notes: dict[str, str]) -> Trigger | None:
    if labels.BASE_RUN_ANNOTATION not in notes:
        return None
    return _trigger(
        _number(notes[labels.BASE_RUN_ANNOTATION]),
        notes.get(labels.RUN_ID_ANNOTATION, ""),
        notes.get(labels.RERUN_ID_ANNOTATION, ""),
        _number(notes.get(labels.TICK_ANNOTATION, "")),
    )


def _pod_backoff(status: _Status, completions: int) -> int:
    goes_on = (status.failed or status.succeeded) and status.succeeded < completions
    if status.active or status.terminating or not goes_on:
        return 0
    return min(_FIRST_POD_BACKOFF << min(max(status.failed - 1, 0), 10), _LONGEST_POD_BACKOFF)


def _disruption(status: _Status, ended: bool) -> tuple[str, str] | None:
    if target := status.condition("DisruptionTarget", "True"):
        message = target.message[:_LONGEST_MESSAGE] or target.reason
        return _DISRUPTIONS.get(target.reason, "Evicted"), message
    return None if ended else ("PodDeleted", "the Pod was deleted before it finished")


def _obstacle(status: _Status) -> _State:
    if refusal := status.condition("PodScheduled", "False"):
        return _State(refusal.reason or "Unschedulable", refusal.message)
    for container in status.init_container_statuses + status.container_statuses:
        waiting = container.state.get("waiting")
        if waiting and waiting.reason not in _ORDINARY_WAITS:
            return waiting
    return _State()


def _failure(status: _Status) -> _State:
    if status.reason:
        return _State(status.reason, status.message)
    # Sidecars come last: the kubelet kills them once another container has failed.
    for container in status.container_statuses + status.init_container_statuses[::-1]:
        end = container.state.get("terminated")
        if end and end.exit_code:
            return _ending(f"container {container.name}", end)
    return _State()


def _ending(container: str, end: _State) -> _State:
    # containerd's words for a container that was running when the machine went down. A script's
    # own 255 is an `Error`.
    if (end.reason, end.exit_code) == ("Unknown", 255):
        advice = "to reboot on purpose, use maintenance.reboot"
        return _State(
            "NodeRebooted", f"the script in {container} was cut off by a reboot; {advice}"
        )
    if end.reason == "StartError":  # Its exit code is made up, and its message is the runtime's.
        why = end.message.rpartition("unable to start container process: ")[2]
        return _State(end.reason, f"{container} could not start: {why}")
    # Not the termination message: that is the script's own output, and may be secret.
    message = f"{container} exited with code {end.exit_code}"
    return _State(end.reason or "Error", message, end.exit_code)


def _output(status: _Status) -> str:
    """That of the container that failed or, if none did, of the first that left a message."""
    containers = status.container_statuses + status.init_container_statuses[::-1]
    ends = [end for each in containers if (end := each.state.get("terminated"))]
    # The kubelet kills a sidecar once the script has succeeded, and its log then is its message.
    failed = [end for end in ends if end.exit_code and status.phase == "Failed"]
    chosen = failed or [end for end in ends if end.message and not end.exit_code]
    text = chosen[0].message if chosen and chosen[0].reason != "StartError" else ""
    # At the limit, the kubelet has cut it already.
    if len(encoded := text.encode()) < LONGEST_OUTPUT:
        return text
    return CUT_MARK + encoded[len(CUT_MARK) - LONGEST_OUTPUT :].decode(errors="ignore")


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= 10 else 0

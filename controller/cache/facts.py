"""The little that the controller keeps of Nodes, Jobs and Pods. Times are epoch seconds.

Facts hold no resourceVersion, so an update that changes nothing here compares equal.
"""

import sys
from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from api import labels as names
from controller.store.v1 import node_id
from kubeclient import Object, OwnerReference


class Taint(msgspec.Struct, frozen=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    uid: str
    id: str
    created: float = 0.0
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unreachable_since: float | None = None


class JobFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    uid: str
    node: str
    created: float
    namespace: str = ""
    label: str = ""
    #: The controlling owner; all empty for an orphan.
    owner_uid: str = ""
    owner_key: str = ""
    #: Kept for orphans alone, which a selector must match.
    labels: Mapping[str, str] | None = None
    #: These two are empty on a Job of the Go controller.
    node_uid: str = ""
    revision: str = ""
    run: int = 1
    attempt: int = 1
    had_pod: bool = False
    finished: float | None = None
    succeeded: bool = False
    reason: str = ""
    message: str = ""
    deleted: float | None = None


class PodFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    node: str
    created: float
    job_uid: str = ""
    job_name: str = ""
    namespace: str = ""
    label: str = ""
    phase: str = "Pending"
    #: Whether any container has run, init containers included.
    began: bool = False
    #: Since when a pending Pod has had no container running.
    idle_since: float | None = None
    #: Why it cannot start, or why it failed.
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    deleted: float | None = None

    @property
    def live(self) -> bool:
        return self.phase not in ("Succeeded", "Failed") or self.deleted is not None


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


class _Status(_Wire):
    conditions: tuple[_Condition, ...] = ()
    # A Job's.
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    uncounted_terminated_pods: dict[str, Any] = {}
    # A Pod's.
    phase: str = "Pending"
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


def node_facts(node: Object) -> NodeFacts:
    wire = node.view(_Any)
    created = wire.metadata.creation_timestamp
    silence = wire.status.condition("Ready", "Unknown")
    return NodeFacts(
        name=sys.intern(node.name),
        uid=sys.intern(node.uid),
        id=node_id(node.uid),
        created=created.timestamp(),
        labels={key: sys.intern(value) for key, value in node.labels.items()},
        taints=wire.spec.taints,
        unreachable_since=_seconds(silence.last_transition_time or created) if silence else None,
    )


def job_facts(job: Object) -> JobFacts:
    wire = job.view(_Any)
    notes, owner, status = wire.metadata.annotations, wire.metadata.controller, wire.status
    node = notes.get(names.NODE_ANNOTATION, "")
    ending = status.condition("Complete", "True") or status.condition("Failed", "True")
    failure = ending if ending and ending.type == "Failed" else _Condition()
    created = wire.metadata.creation_timestamp
    deleted = _seconds(job.deletion_timestamp)
    finished = _seconds(ending.last_transition_time or created) if ending else None
    if failure.type and finished and deleted and finished >= deleted:
        finished = None  # Its Pod failed because the Job was deleted. That is no result.
    return JobFacts(
        name=job.name,
        uid=job.uid,
        node=sys.intern(node or (wire.spec.template.spec.node_name if wire.spec.template else "")),
        created=created.timestamp(),
        namespace=job.namespace,
        label=sys.intern(job.labels.get(names.OWNER_LABEL, "")),
        owner_uid=sys.intern(owner.uid),
        owner_key=sys.intern(f"{job.namespace}/{owner.name}") if owner.kind == names.KIND else "",
        labels=None if owner.uid else job.labels,
        node_uid=sys.intern(notes.get(names.NODE_UID_ANNOTATION, "")),
        revision=sys.intern(notes.get(names.REVISION_ANNOTATION, "")) if node else "",
        run=_count(notes.get(names.RUN_ANNOTATION, "")),
        attempt=_count(notes.get(names.ATTEMPT_ANNOTATION, "")),
        had_pod=bool(
            status.active + status.succeeded + status.failed + status.terminating
            or status.uncounted_terminated_pods
        ),
        finished=finished,
        succeeded=ending is not None and not failure.type,
        reason=failure.reason,
        message=failure.message[:_LONGEST_MESSAGE],
        deleted=deleted,
    )


def pod_facts(pod: Object) -> PodFacts:
    wire = pod.view(_Any)
    status, job = wire.status, wire.metadata.controller
    created = wire.metadata.creation_timestamp
    trouble, began, idle_since = _State(), True, None
    if status.phase == "Failed":
        trouble = _failure(status)
    elif status.phase == "Pending":
        trouble = _obstacle(status)
        states = [each.state for each in status.init_container_statuses + status.container_statuses]
        ends = [end for each in states if (end := each.get("terminated", _State()).finished_at)]
        running = any("running" in each for each in states)
        began = running or bool(ends)
        idle_since = None if running and not trouble.reason else max([created, *ends])
    return PodFacts(
        name=pod.name,
        node=sys.intern(wire.metadata.annotations.get(names.NODE_ANNOTATION, wire.spec.node_name)),
        created=created.timestamp(),
        job_uid=job.uid,
        job_name=job.name,
        namespace=pod.namespace,
        label=sys.intern(pod.labels.get(names.OWNER_LABEL, "")),
        phase=sys.intern(status.phase),
        began=began,
        idle_since=_seconds(idle_since),
        reason=trouble.reason,
        message=trouble.message[:_LONGEST_MESSAGE],
        exit_code=trouble.exit_code,
        deleted=_seconds(pod.deletion_timestamp),
    )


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
    for container in status.init_container_statuses + status.container_statuses:
        end = container.state.get("terminated")
        if end and end.exit_code:
            # Not the termination message: that is the script's own output, and may be secret.
            message = f"container {container.name} exited with code {end.exit_code}"
            return _State(end.reason or "Error", message, end.exit_code)
    return _State()


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _count(text: str) -> int:
    return max(1, int(text)) if text.isdecimal() and len(text) < 10 else 1

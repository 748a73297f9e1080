"""The informers' transforms, from a Node, a Job or a Pod to its facts."""

import sys
from datetime import datetime
from functools import lru_cache

from api import labels
from api.claim import read_claim
from api.report import LONGEST_MESSAGE
from api.steps import Step
from controller.cache import pod_status
from controller.cache.facts import JobFacts, NodeFacts, PodFacts, PodPhase, Trigger
from controller.cache.wire import AnyObject, Condition, ContainerState, PodLimits, Status
from controller.store.records import node_id
from kubeclient import Object

# The Job controller's own.
_FIRST_POD_BACKOFF, _LONGEST_POD_BACKOFF = 10, 600
_INDEX = "batch.kubernetes.io/job-completion-index"
_NO_STATE = ContainerState()
_STEPS = {step.value: step for step in Step}
# The Jobs of a run share one.
_trigger = lru_cache(64)(Trigger)


def node_facts(node: Object) -> NodeFacts:
    wire = node.view(AnyObject)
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
    wire = job.view(AnyObject)
    notes, owner, status = wire.metadata.annotations, wire.metadata.controller, wire.status
    node = notes.get(labels.NODE_ANNOTATION, "")
    ending = status.condition("Complete", "True") or status.condition("Failed", "True")
    ending = ending or Condition()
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
        success_rules=wire.spec.success_policy.rules if wire.spec.success_policy else (),
        had_pod=bool(
            status.active + status.succeeded + status.failed + status.terminating
            or status.uncounted_terminated_pods
        ),
        pod_backoff=0 if ending.type else _pod_backoff(status, wire.spec.completions),
        finished=finished,
        succeeded=finished is not None and ending.type == "Complete",
        reason=sys.intern(ending.reason),
        message=ending.message[:LONGEST_MESSAGE] if ending.type == "Failed" else "",
        deleted=deleted,
    )


def pod_facts(pod: Object) -> PodFacts:
    wire = pod.view(AnyObject)
    status, notes = wire.status, wire.metadata.annotations
    created = wire.metadata.creation_timestamp
    states = [each.state for each in status.containers]
    ends = [end for each in states if (end := each.get("terminated", _NO_STATE).finished_at)]
    ended, deleted = (
        status.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED),
        _seconds(pod.deletion_timestamp),
    )
    trouble, began, idle_since = _NO_STATE, pod_status.has_begun(status), None
    if status.phase == PodPhase.FAILED:
        trouble = pod_status.failure(status)
    elif status.phase == PodPhase.PENDING:
        trouble = pod_status.why_pending(status)
        running = any("running" in each for each in states)
        idle_since = None if running and not trouble.reason else max([created, *ends])
    disruption = pod_status.disruption_by_deletion(status, ended) if deleted else None
    unchecked_since = None
    if status.phase == PodPhase.SUCCEEDED and not deleted:
        disruption = pod_status.disruption_by_kubelet(status)
        if not disruption and (pod_status.lost_sandbox(status) or pod.view(PodLimits).has_any):
            unchecked_since = _last_start(status) or created
    output = pod_status.output(status) if ended else ""
    if output.strip() and labels.PRIVATE_OUTPUT_ANNOTATION in notes:
        output = "(not shown, since terminationMessagePolicy is File)"
    ended_by_itself = ended and not (deleted or disruption)
    return PodFacts(
        name=pod.name,
        uid=pod.uid,
        node=sys.intern(notes.get(labels.NODE_ANNOTATION, wire.spec.node_name)),
        created=created.timestamp(),
        job_uid=wire.metadata.controller.uid,
        index=_number(notes[_INDEX]) if _INDEX in notes else None,
        namespace=pod.namespace,
        label=sys.intern(pod.labels.get(labels.OWNER_LABEL, "")),
        phase=sys.intern(status.phase),
        accepted=began or status.start_time is not None,
        began=began,
        idle_since=_seconds(idle_since),
        finished=max([created, *ends]).timestamp() if ended_by_itself else None,
        unchecked_since=_seconds(unchecked_since),
        reason=trouble.reason,
        message=trouble.message[:LONGEST_MESSAGE],
        exit_code=trouble.exit_code,
        output=output,
        disruption=disruption,
        deleted=deleted,
    )


def _last_start(status: Status) -> datetime | None:
    """Returns when the containers began their last try. An earlier one may have been stopped."""
    ends = (each.state.get("terminated", _NO_STATE) for each in status.container_statuses)
    return min((end.started_at for end in ends if end.started_at), default=None)


def _read_trigger(notes: dict[str, str]) -> Trigger | None:
    if labels.BASE_RUN_ANNOTATION not in notes:
        return None
    return _trigger(
        _number(notes[labels.BASE_RUN_ANNOTATION]),
        notes.get(labels.RUN_ID_ANNOTATION, ""),
        notes.get(labels.RERUN_ID_ANNOTATION, ""),
        _number(notes.get(labels.TICK_ANNOTATION, "")),
    )


def _pod_backoff(status: Status, completions: int) -> int:
    goes_on = (status.failed or status.succeeded) and status.succeeded < completions
    if status.active or status.terminating or not goes_on:
        return 0
    return min(_FIRST_POD_BACKOFF << min(max(status.failed - 1, 0), 10), _LONGEST_POD_BACKOFF)


def _seconds(moment: datetime | None) -> float | None:
    return moment.timestamp() if moment else None


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) <= 10 else 0

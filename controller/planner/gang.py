"""A gang's attempts. Its members go through the same phases as any node, and have a rank.

    Pending -> Running -> Succeeded
                | ^  '--> Failed
                v |         ^
              Retrying -----'

A pass looks at every member, since they all act at once.
"""

import math

from msgspec.structs import replace

from api.labels import gang_name
from api.reasons import Reason
from api.status import FailedNode, GangObjects, GangPhase, GangStatus
from api.types import DaemonSetJob
from controller.cache.facts import JobFacts
from controller.nodes import causes
from controller.nodes.machine import retry_time
from controller.planner.gates import awaited_by_gang, leftovers_time_out, why_stopped
from controller.planner.limits import (
    next_in_line,
)
from controller.planner.rollout import Judged, Rollout
from controller.planner.run import Event
from controller.planner.status import timestamp
from controller.store.records import FINISHED, NodeRecord, storable
from controller.store.records import NodePhase as Phase


def follow_gang(rollout: Rollout) -> None:
    """Ends the attempt once all its members have succeeded, or one cannot."""
    run, lost, rollout.lost_members = rollout.run, rollout.lost_members, []
    if removed := rollout.inputs.removed_objects.intersection(unused_objects(rollout)):
        kept = tuple(each for each in run.gang_objects or () if each not in removed)
        rollout.update(gang_objects=kept or None)
    if run.gang and run.gang.phase == GangPhase.RUNNING:
        _follow_attempt(rollout, run.gang, lost)
    if (gang := rollout.run.gang) and gang.phase == GangPhase.RETRYING:
        _await_retry(rollout, gang)
    gang = rollout.run.gang
    if gang and gang.failed_first and gang.failed_first.reason == Reason.BACKOFF_LIMIT_EXCEEDED:
        first = _first_failure(rollout, gang)  # The Pod's event can come after the Job's.
        if first and first.reason != Reason.BACKOFF_LIMIT_EXCEEDED:
            rollout.update(gang=replace(gang, failed_first=first))


def begin_attempt(rollout: Rollout) -> list[JobFacts]:
    """Makes members of the nodes in line, unless finished Jobs must go first. Returns those."""
    run = rollout.run
    awaited = awaited_by_gang(rollout).values()
    if jobs := [job for each in awaited for job in each.observed.jobs if not job.gone]:
        return jobs
    members = [rollout.nodes[name] for name in sorted(turn.name for turn in next_in_line(rollout))]
    earlier = (each.state.record.attempts for each in members)
    attempt = 1 + max(run.gang.attempt if run.gang else 0, *earlier)
    started = NodeRecord(Phase.STARTING, attempt, run=run.number, process=rollout.inputs.process)
    records = {each.id: replace(started, member=number) for number, each in enumerate(members, 1)}
    for each in members:
        # A member's own failure stands until it has run again, as that of any node does.
        if (old := each.state.record).reason != Reason.GANG_FAILED:
            failure = {"reason": old.reason, "earlier_failure": old.earlier_failure}
            records[each.id] = replace(records[each.id], exit_code=old.exit_code, **failure)
    objects = objects_of(rollout.owner, run.number, attempt)
    rollout.put_all(
        records,
        gang=GangStatus(GangPhase.RUNNING, attempt, len(members), rollout.stamp),
        gang_objects=(*(run.gang_objects or ()), objects),
        retries=run.retries + (run.gang_phase == GangPhase.RETRYING),
        last_start=rollout.time,
    )
    return []


def objects_of(owner: DaemonSetJob, run: int, attempt: int) -> GangObjects:
    name = gang_name(owner.name, owner.uid, run, attempt)
    return GangObjects(name, owner.spec.gang.scheduler if owner.spec.gang else "")


def unused_objects(rollout: Rollout) -> list[GangObjects]:
    """The last attempt's stay until the run has ended."""
    run, objects = rollout.run, rollout.run.gang_objects or ()
    is_over = not GangPhase.has_members(run.gang_phase) or not run.is_open
    return list(objects if is_over else objects[:-1])


def members_of(rollout: Rollout) -> dict[str, Judged]:
    return {name: each for name, each in rollout.nodes.items() if each.state.record.member}


def _follow_attempt(rollout: Rollout, gang: GangStatus, lost: list[tuple[str, NodeRecord]]) -> None:
    members = members_of(rollout)
    records = [each.state.record for each in members.values()] + [record for _, record in lost]
    has_begun = any(_may_have_run(rollout, record) for record in records)
    gone = [FailedNode(name, "NodeLost", "the node or its Job is gone") for name, _ in lost]
    absent = gone or _absent(rollout, members)
    if any(record.phase is Phase.FAILED for record in records):
        own = _first_failure(rollout, gang)
        _fail(rollout, gang, own or absent[0])
    elif absent and not (has_begun or rollout.run.retries or rollout.summary.under_way):
        blank = {
            each.id: NodeRecord(earlier_failure=each.state.record.earlier_failure)
            for each in members.values()
        }
        rollout.put_all(blank, gang=replace(gang, phase=GangPhase.PENDING))
    elif absent:
        _fail(rollout, gang, absent[0])
    elif has_begun and (refused := _refused(rollout, gang, members)):
        record, run = members[refused.name].state.record, rollout.run.number
        failure = {"phase": Phase.FAILED, "reason": storable(refused.reason), "run": run}
        rollout.failed_nodes[refused.id] = refused
        rollout.put(refused.name, replace(record, **failure))
        _fail(rollout, gang, refused)
    elif not rollout.deleted and all(record.phase is Phase.SUCCEEDED for record in records):
        # Only now is a member's success good for `onSuccess`.
        done = {m.id: replace(m.state.record, awaits_on_success=True) for m in members.values()}
        rollout.put_all(done, gang=replace(gang, phase=GangPhase.SUCCEEDED))


def _may_have_run(rollout: Rollout, record: NodeRecord) -> bool:
    if record.phase is Phase.STARTING:  # Another process's Job may have come and gone.
        return record.repeated or record.process != rollout.inputs.process
    return record.phase is not Phase.PENDING or bool(record.terminated)


def _absent(rollout: Rollout, members: dict[str, Judged]) -> list[FailedNode]:
    """The members that will get no Job, or have given theirs up."""
    if rollout.spec.abort:
        return []  # That ends the run, under its own name.
    run, settings = rollout.run, rollout.spec.gang
    is_unchanged = settings and settings.scheduler == (run.gang_objects or ())[-1].scheduler
    may_go_on = rollout.may_start and is_unchanged and rollout.revision == run.revision
    edited = causes.Cause("Interrupted", "the spec changed before its Job was made")
    absent = []
    for name, each in members.items():
        state, node = each.state, each.observed.node
        has_left = state.record.phase in (Phase.PENDING, Phase.TERMINATING)
        if has_left or (state.ready and not may_go_on):
            found = rollout.placement(node) if node and may_go_on else edited
            why = found if found.reason else edited
            absent.append(FailedNode(name, why.reason, why.message, each.id))
    return absent


def _refused(rollout: Rollout, gang: GangStatus, members: dict[str, Judged]) -> FailedNode | None:
    """A member whose Job or Pod the server will not admit, while others wait for it."""
    inputs, timeout = rollout.inputs, rollout.spec.stuck_timeout_seconds
    for denial in inputs.denials:
        member = members.get(denial.node)
        if member and (denial.run, denial.attempt) == (rollout.run.number, gang.attempt):
            is_without = member.state.ready or member.state.reason == Reason.POD_NOT_CREATED
            if is_without:
                return FailedNode(denial.node, denial.reason, denial.message, member.id)
    # Any other error, such as a webhook's outage, is retried for a while.
    began = gang.start_time.timestamp() if gang.start_time else math.inf
    if inputs.refusal and timeout and began + timeout <= rollout.now:
        for name, member in members.items():
            if member.state.ready:
                return FailedNode(name, Reason.CREATE_REFUSED, inputs.refusal, member.id)
    return None


def _first_failure(rollout: Rollout, gang: GangStatus) -> FailedNode | None:
    """By the Pods' own times: the others often fail a moment later, and may be seen first."""
    failures, attempt = [], (rollout.run.number, gang.attempt)
    for name, each in members_of(rollout).items():
        state, observed = each.state, each.observed
        jobs = [job for job in observed.jobs if (job.run, job.attempt) == attempt]
        pods = [pod for job in jobs for pod in observed.pods_of(job)]
        ends = [pod.finished for pod in pods if pod.finished and pod.phase == "Failed"]
        cause = causes.failure_of(jobs[0], observed) if ends else state
        if ends or (state.record.phase is Phase.FAILED and state.reason != Reason.GANG_FAILED):
            when = 0 if cause.reason in causes.DISRUPTIONS else min(ends, default=math.inf)
            failure = FailedNode(name, cause.reason, cause.message, each.id)
            failures.append(((when, state.under_way, name), failure))
    return min(failures)[1] if failures else None


def _fail(rollout: Rollout, gang: GangStatus, first: FailedNode) -> None:
    """The members' own transitions then tear them down."""
    message = f"Attempt {gang.attempt} failed on {first.name or 'a node'}: {first.message}"
    rollout.events.append(Event(Reason.GANG_FAILED, message, warning=True))
    failed = replace(gang, phase=GangPhase.FAILED, failed_first=first)
    reasons = {each.state.record.reason for each in members_of(rollout).values()}
    has_retries = rollout.spec.gang and rollout.run.retries < rollout.spec.max_retries
    if has_retries and Reason.RESULT_UNKNOWN not in reasons:
        due = retry_time(rollout.run.retries + 1, rollout.now)
        waiting = {
            each.id: _waiting(each.state.record, due)
            for each in members_of(rollout).values()
            if each.state.record.phase in FINISHED
        }
        retrying = replace(failed, phase=GangPhase.RETRYING, retry_time=timestamp(due))
        rollout.put_all(waiting, gang=retrying)
    else:
        rollout.update(gang=failed)


def _await_retry(rollout: Rollout, gang: GangStatus) -> None:
    spec, due = rollout.spec, int(gang.retry_time.timestamp()) if gang.retry_time else 0
    is_blocked = rollout.may_start and 0 < leftovers_time_out(rollout) <= rollout.now
    may_retry = spec.gang and rollout.run.retries < spec.max_retries and rollout.pending
    if is_blocked or why_stopped(rollout) or not may_retry:
        rollout.update(gang=replace(gang, phase=GangPhase.FAILED, retry_time=None))
        return
    for name, each in members_of(rollout).items():
        record, node = each.state.record, each.observed.node
        is_ruled_out = node and not rollout.inputs.problems and rollout.placement(node).reason
        if record.phase is Phase.SUCCEEDED:
            rollout.put(name, _waiting(record, due))
        elif (
            record.reason == Reason.GANG_FAILED and is_ruled_out
        ):  # It is no part of the next attempt.
            rollout.put(name, NodeRecord(attempts=record.attempts))


def _waiting(record: NodeRecord, due: int) -> NodeRecord:
    """Of a member whose attempt is to be repeated, even if its own part succeeded."""
    reason = record.reason or Reason.GANG_FAILED
    return replace(record, phase=Phase.RETRYING, reason=reason, stuck=False, retry_at=due)

"""A gang's attempts. Its members go through the same state machine as any node, and have a rank.

    Pending -> Running -> Succeeded
                | ^  '--> Failed
                v |         ^
              Retrying -----'

For a gang, each pass looks at every member, because one failure affects them all.
"""

from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from api.labels import gang_name
from api.reasons import Reason
from api.spec import Spec
from api.status import FailedNode, GangObjects, GangPhase, GangStatus, timestamp
from api.types import DaemonSetJob
from controller.cache.facts import JobFacts
from controller.decision import Change, Event, Feedback
from controller.gang import failures
from controller.gang.gate import awaited_nodes, leftovers_time_out
from controller.nodes.machine import retry_time
from controller.nodes.progress import Progress
from controller.nodes.table import Entry, NodeTable, Transition
from controller.nodes.totals import Turn
from controller.store.records import FINISHED, NodePhase, NodeRecord, storable
from controller.store.run import Run


def members_of(nodes: Mapping[str, Entry]) -> dict[str, Entry]:
    return {name: each for name, each in nodes.items() if each.state.record.member}


def lost_members(transitions: Sequence[Transition]) -> list[tuple[str, NodeRecord]]:
    """Returns the names and the last records of the members that are gone without a success."""
    gone = (t for t in transitions if t.observed.node is None and not t.state.under_way)
    ends = ((each.name, each.state.record) for each in gone if each.before.member)
    return [(name, record) for name, record in ends if record.phase is not NodePhase.SUCCEEDED]


def begin(
    run: Run, line: Sequence[Turn], nodes: NodeTable, now: datetime
) -> tuple[Change | None, list[JobFacts]]:
    """Makes members of the nodes in line, unless finished Jobs must go first. Returns those too."""
    awaited = awaited_nodes(run, line, nodes.by_name)
    if jobs := [job for each in awaited for job in each.observed.jobs if not job.gone]:
        return None, [job for job in jobs if job.owner_uid]
    members = [nodes.by_name[name].state for name in sorted(turn.name for turn in line)]
    attempt = 1 + max(run.gang.attempt if run.gang else 0, *(m.record.attempts for m in members))
    started = NodeRecord(NodePhase.STARTING, attempt, run=run.number, process=nodes.policy.process)
    records = {}
    for number, each in enumerate(members, 1):
        # A member's own failure stands until it has run again, as that of any node does.
        old = NodeRecord() if each.record.reason == Reason.GANG_FAILED else each.record
        failure = {"reason": old.reason, "earlier_failure": old.earlier_failure}
        records[each.node_id] = replace(started, member=number, exit_code=old.exit_code, **failure)
    run = replace(
        run,
        gang=GangStatus(GangPhase.RUNNING, attempt, len(members), now.replace(microsecond=0)),
        gang_objects=(
            *(run.gang_objects or ()),
            _objects(nodes.children.owner, run.number, attempt),
        ),
        retries=run.retries + (1 if run.gang_phase is GangPhase.RETRYING else 0),
        last_start=now,
    )
    return Change(run, reset=records), []


def from_job(owner: DaemonSetJob, run: Run, job: JobFacts) -> Run:
    """Takes up a member's attempt without a status. It goes on, or ends as its Jobs have."""
    gang = GangStatus(GangPhase.RUNNING, job.attempt, job.gang_size, run.last_start)
    objects = (_objects(owner, job.run, job.attempt),)
    return replace(run, gang=gang, gang_objects=objects, retries=job.attempt - 1)


def follow(
    run: Run,
    gang: GangStatus,
    nodes: NodeTable,
    lost: Sequence[tuple[str, NodeRecord]],
    feedback: Feedback,
    now: float,
) -> tuple[Change | None, FailedNode | None]:
    """Follows a running attempt, and returns the member that it must fail for, if there is one."""
    spec, members = nodes.policy.spec, members_of(nodes.by_name)
    states = [each.state for each in members.values()]
    records = [each.record for each in states] + [record for _, record in lost]
    has_begun = any(_may_have_run(record, feedback.process) for record in records)
    gone = [FailedNode(name, Reason.NODE_LOST, "the node or its Job is gone") for name, _ in lost]
    absent = gone or failures.absent(spec, run, members, nodes.placement, feedback.lets_start(spec))
    if any(record.phase is NodePhase.FAILED for record in records):
        return None, failures.first(run.number, gang.attempt, members) or absent[0]
    if absent and (has_begun or run.retries or nodes.totals.under_way):
        return None, absent[0]
    if absent:
        blank = {s.node_id: NodeRecord(earlier_failure=s.record.earlier_failure) for s in states}
        return Change(replace(run, gang=replace(gang, phase=GangPhase.PENDING)), reset=blank), None
    if has_begun and (first := failures.rejected(spec, run.number, gang, members, feedback, now)):
        record = replace(members[first.name].state.record, phase=NodePhase.FAILED, run=run.number)
        failed = {first.name: replace(record, reason=storable(first.reason))}
        run = replace(run, failed_nodes={**run.failed_nodes, first.id: first})
        return Change(run, records=failed), first
    if nodes.totals.deleted or any(record.phase is not NodePhase.SUCCEEDED for record in records):
        return None, None
    done = {each.node_id: replace(each.record, awaits_on_success=True) for each in states}
    return Change(replace(run, gang=replace(gang, phase=GangPhase.SUCCEEDED)), reset=done), None


def fail(
    spec: Spec,
    run: Run,
    gang: GangStatus,
    first: FailedNode,
    nodes: Mapping[str, Entry],
    now: float,
) -> Change:
    """Fails the attempt. The members' own state machines then tear them down."""
    message = f"Attempt {gang.attempt} failed on {first.name or 'a node'}: {first.message}"
    events = [Event(Reason.GANG_FAILED, message, warning=True)]
    gang = replace(gang, phase=GangPhase.FAILED, failed_first=first)
    states = [each.state for each in members_of(nodes).values()]
    is_unknown = any(each.record.reason == Reason.RESULT_UNKNOWN for each in states)
    if is_unknown or not _has_retries(spec, run):
        return Change(replace(run, gang=gang), events)
    due = retry_time(run.retries + 1, now)
    waiting = {s.node_id: _waiting(s.record, due) for s in states if s.record.phase in FINISHED}
    gang = replace(gang, phase=GangPhase.RETRYING, retry_time=timestamp(due))
    return Change(replace(run, gang=gang), events, reset=waiting)


def await_retry(
    run: Run, gang: GangStatus, progress: Progress, nodes: NodeTable, may_start: bool, now: float
) -> Change:
    """Gives a retry up if it can no longer begin, and otherwise readies the members for it."""
    spec, due = nodes.policy.spec, int(gang.retry_time.timestamp()) if gang.retry_time else 0
    awaited = awaited_nodes(run, progress.line, nodes.by_name)
    is_blocked = may_start and 0 < leftovers_time_out(spec, run, awaited) <= now
    if is_blocked or progress.stop or not (_has_retries(spec, run) and progress.pending):
        return Change(replace(run, gang=ended_with_run(gang)))
    records = {}
    for name, (observed, state, _) in members_of(nodes.by_name).items():
        node, record = observed.node, state.record
        is_ruled_out = node and not nodes.policy.invalid and nodes.placement(node).reason
        if record.phase is NodePhase.SUCCEEDED:
            records[name] = _waiting(record, due)
        elif record.reason == Reason.GANG_FAILED and is_ruled_out:  # It is left out next time.
            records[name] = NodeRecord(attempts=record.attempts)
    return Change(run, records=records)


def explain_failure(run: Run, gang: GangStatus, nodes: Mapping[str, Entry]) -> Change | None:
    """Takes the cause of the first failure from its Pod, whose event can come after the Job's."""
    if gang.failed_first and gang.failed_first.reason == Reason.BACKOFF_LIMIT_EXCEEDED:
        first = failures.first(run.number, gang.attempt, members_of(nodes))
        if first and first.reason != Reason.BACKOFF_LIMIT_EXCEEDED:
            return Change(replace(run, gang=replace(gang, failed_first=first)))
    return None


def ended_with_run(gang: GangStatus | None) -> GangStatus | None:
    is_unfinished = gang and gang.phase in (GangPhase.RUNNING, GangPhase.RETRYING)
    return (
        replace(gang, phase=GangPhase.FAILED, retry_time=None) if gang and is_unfinished else gang
    )


def unused_objects(run: Run) -> Sequence[GangObjects]:
    """Returns the objects to remove. Those of the last attempt stay until the run has ended."""
    objects = run.gang_objects or ()
    return objects[:-1] if run.is_open and GangPhase.has_members(run.gang_phase) else objects


def forget_objects(run: Run, removed: Collection[GangObjects]) -> Change:
    gone = [each for each in unused_objects(run) if each in removed]
    kept = tuple(each for each in run.gang_objects or () if each not in gone)
    return Change(replace(run, gang_objects=kept or None))


def _objects(owner: DaemonSetJob, run: int, attempt: int) -> GangObjects:
    name = gang_name(owner.name, owner.uid, run, attempt)
    return GangObjects(name, owner.spec.gang.scheduler if owner.spec.gang else "")


def _has_retries(spec: Spec, run: Run) -> bool:
    return spec.gang is not None and run.retries < spec.max_retries


def _may_have_run(record: NodeRecord, process: int) -> bool:
    if record.phase is NodePhase.STARTING:  # Another process's Job may have come and gone.
        return record.repeated or record.process != process
    return record.phase is not NodePhase.PENDING or bool(record.terminated)


def _waiting(record: NodeRecord, due: int) -> NodeRecord:
    """Returns the record of a member that awaits the next attempt, even if it had succeeded."""
    reason = record.reason or Reason.GANG_FAILED
    return replace(record, phase=NodePhase.RETRYING, reason=reason, stuck=False, retry_at=due)

"""The plan of one pass: whether the run ends, and which Jobs to create, delete and adopt."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Maintenance
from api.status import GangObjects, GangPhase, NodeStatus, Waiting
from api.steps import Step
from controller.cache.facts import JobFacts, NodeFacts
from controller.maintenance.pinning import pin
from controller.maintenance.resume import begin
from controller.nodes.actions import Action, NodeAction, Resume, Start, WriteClaim
from controller.planner.deadline import deadline
from controller.planner.gang import begin_attempt, unused_objects
from controller.planner.gates import Hold, lock_hold, may_cordon, strictest_hold, why_stopped
from controller.planner.limits import (
    next_in_line,
)
from controller.planner.rollout import Rollout
from controller.planner.stages import assign_stages
from controller.planner.status import status_lost_message, timestamp
from controller.planner.triggers import next_tick_due
from controller.store.records import NodePhase

# These bound how long one object holds a worker. The writes bring the pass that does the rest.
MOST_WRITES = 500
MOST_ADOPTIONS = 100  # Each costs three requests.
# A start is repeated once. If this process is stopped in turn, few should be stored and unsent.
_MOST_REPEATS = 16


class Plan(msgspec.Struct, frozen=True):
    """The status must be stored before any of this is done."""

    starts: Sequence[Start] = ()
    deletes: Sequence[JobFacts] = ()
    adopts: Sequence[JobFacts] = ()
    resumes: Sequence[Resume] = ()
    on_nodes: Sequence[NodeAction] = ()
    #: Nodes would begin their maintenance, given the lock.
    wants_lock: bool = False
    #: The owner's own TTL has passed.
    expired: bool = False
    needs_live_read: bool = False
    #: The gate that keeps a ready node waiting.
    held_by: str = ""
    #: When the plan will differ even if nothing happens.
    wake: float | None = None
    #: Those of a gang's attempts that are over.
    removes: Sequence[GangObjects] = ()

    @property
    def writes(self) -> bool:
        return bool(self.starts or self.deletes or self.resumes or self.on_nodes or self.removes)


def plan(rollout: Rollout) -> Plan:
    """Records the run's end and the starts in `rollout`."""
    inputs = rollout.inputs
    if inputs.checked and not inputs.problems:
        rollout.update(checked=rollout.template_hash)
    # The stored time was taken before its create was sent, and the interval counts from after.
    if rollout.spec.start_interval_seconds and inputs.last_create and rollout.run.last_start:
        rollout.update(last_start=max(rollout.run.last_start, inputs.last_create))
    down = min(rollout.summary.control_plane_down, default="")
    if down != rollout.run.control_plane_down:
        rollout.update(control_plane_down=down)
    assign_stages(rollout)
    _end_if_finished(rollout)
    _keep_settings(rollout)

    may_write, hold = inputs.write_in <= 0, strictest_hold(rollout)
    wants_lock = False
    if hold.room and next_in_line(rollout) and (locked_out := lock_hold(rollout)):
        wants_lock, hold = True, locked_out
    starts, deletes = _fill_slots(rollout, int(min(hold.room, MOST_WRITES)) * may_write)
    if hold.room and rollout.spec.start_interval_seconds:
        hold = strictest_hold(rollout)
    rollout.waiting = _waiting(rollout, hold)
    summary, expiry = rollout.summary, _expiry(rollout)
    states = summary.with_actions.values() if may_write else ()
    deletes += [job for state in states for job in state.deletes]
    may_act = inputs.allowed and inputs.retry_in <= 0
    actions = [action for state in states for action in state.actions if may_act][:MOST_WRITES]
    if any(map(_is_cordon, actions)) and not may_cordon(rollout):
        actions = [action for action in actions if not _is_cordon(action)]  # They soon go back.
    starts += [action for action in actions if isinstance(action, Start)]
    moments = [deadline(rollout), expiry, hold.until]
    moments += [
        rollout.now + max(wait, 1e-3) for wait in (inputs.write_in, inputs.retry_in) if wait > 0
    ]
    moments += [wake for wake, _ in summary.timers[:1]]
    moments += [state.wake for state in rollout.deleted_states.values()]
    timers = [each for each in moments if each and each > rollout.now]
    timers += filter(
        None, [next_tick_due(rollout)]
    )  # It may be due already, if the run just ended.
    waits = rollout.run.is_open or summary.under_way or rollout.deleted
    return Plan(
        starts,
        sorted(deletes, key=lambda job: job.finished is not None)[:MOST_WRITES],
        [job for state in states for job in state.adopts][:MOST_ADOPTIONS],
        [action for action in actions if isinstance(action, Resume)],
        [action for action in actions if not isinstance(action, Start | Resume)],
        wants_lock,
        expired=expiry is not None and expiry <= rollout.now,
        needs_live_read=bool(summary.needs_live_read or (waits and not inputs.caught_up))
        or any(state.needs_live_read for state in rollout.deleted_states.values()),
        held_by=hold.reason if len(next_in_line(rollout)) > len(starts) else "",
        wake=min(timers, default=None),
        removes=unused_objects(rollout),
    )


def _end_if_finished(rollout: Rollout) -> None:
    run, inputs = rollout.run, rollout.inputs
    under_way = rollout.summary.under_way or rollout.deleted
    if not run.is_open or under_way or inputs.problems or not inputs.checked:
        return
    counts = rollout.summary.counts
    if stopped := why_stopped(rollout):
        waits_on = run.returns_to == Reason.SCHEDULED or (run.status_lost and not rollout.pending)
        rollout.end(run.returns_to if waits_on else stopped)
    elif rollout.pending:
        return
    elif run.status_lost and 0 < counts[NodeStatus.SUCCEEDED] == counts.total():
        rollout.update(only_from=0, returns_to="")  # Nothing is unknown any more.
        rollout.end(_outcome(rollout))
    elif run.status_lost or (run.returns_to and counts[NodeStatus.SUCCEEDED] < rollout.desired):
        rollout.end(run.returns_to)
    elif rollout.summary.excluded and rollout.takes_late_nodes:
        rollout.update(only_from=0)  # These came late, and would reopen the run at once.
    else:
        rollout.end(_outcome(rollout))


def _outcome(rollout: Rollout) -> str:
    """How a run ends that has no more nodes to start."""
    run, summary = rollout.run, rollout.summary
    gang_failed = run.gang_phase not in (None, GangPhase.PENDING, GangPhase.SUCCEEDED)
    if rollout.failed or summary.failed_before or gang_failed:
        return Reason.NODES_FAILED
    if summary.claimed:
        return Reason.NODES_OUT_OF_SERVICE
    if summary.counts[NodeStatus.SUCCEEDED]:
        return Reason.COMPLETE
    if run.nodes_lost:
        return Reason.NODES_LOST
    return Reason.NODES_SKIPPED if summary.counts[NodeStatus.SKIPPED] else Reason.COMPLETE


def _keep_settings(rollout: Rollout) -> None:
    """Pins the settings while a node is in maintenance, and stops those not claimed yet."""
    run, at_work = rollout.run, rollout.summary.in_maintenance.values()
    if not at_work and run.pinned and (not run.is_open or rollout.pinned != rollout.settings):
        rollout.update(pinned="")
    if any(state.record.in_step for state in at_work):
        pinned = run.pinned or pin(rollout.settings)
        rollout.update(pinned=pinned, stopped=bool(why_stopped(rollout)))
    elif run.stopped:
        rollout.update(stopped=False)


def _waiting(rollout: Rollout, hold: Hold) -> Waiting | None:
    if hold.message and not hold.room:
        return Waiting(hold.reason, hold.message, timestamp(hold.until))
    return (
        Waiting(Reason.STATUS_LOST, status_lost_message(rollout))
        if rollout.run.status_lost
        else None
    )


def _is_cordon(action: Action) -> bool:
    return isinstance(action, WriteClaim) and action.claim.step is Step.CORDON


def _fill_slots(rollout: Rollout, slots: int) -> tuple[list[Start], list[JobFacts]]:
    """Gives each slot to a node, which starts or first loses its finished Jobs."""
    starts, finished = [], []
    awaits_attempt = rollout.spec.gang and not GangPhase.has_members(rollout.run.gang_phase)
    if (
        awaits_attempt
        and slots
        and next_in_line(rollout)
        and (in_the_way := begin_attempt(rollout))
    ):
        return [], [job for job in in_the_way if job.owner_uid]
    for turn in next_in_line(rollout)[:slots]:
        observed, group = rollout.nodes[turn.name].observed, rollout.nodes[turn.name].state.group
        if rollout.spec.stages:
            rollout.update(furthest_stage=max(rollout.run.furthest_stage, group.stage))
        if rollout.spec.topology_key:
            rollout.update(domain=group.domain)
        if observed.node and rollout.spec.maintenance:
            _begin_maintenance(rollout, observed.node, rollout.spec.maintenance)
        elif jobs := [job for job in observed.jobs if not job.gone]:
            finished += [job for job in jobs if job.owner_uid]
        elif observed.node and len(rollout.repeated) < _MOST_REPEATS:
            starts.append(_start(rollout, observed.node))
    return starts, finished


def _begin_maintenance(rollout: Rollout, node: NodeFacts, settings: Maintenance) -> None:
    record, run = rollout.nodes[node.name].state.record, rollout.run
    rollout.update(last_start=rollout.time, pinned=run.pinned or pin(rollout.settings))
    rollout.put(
        node.name, begin(record, node.claim, settings, rollout.current_policy(), rollout.now)
    )


def _start(rollout: Rollout, node: NodeFacts) -> Start:
    """A start that made no Job is repeated under its name, so a refusal costs no status write."""
    record, run = rollout.nodes[node.name].state.record, rollout.run
    process, is_new = rollout.inputs.process, record.phase is not NodePhase.STARTING
    if is_new or rollout.spec.start_interval_seconds:
        retries = run.retries + (record.phase is NodePhase.RETRYING)
        rollout.update(last_start=rollout.time, retries=retries)
    if is_new:
        attempt = record.attempts + 1
        record = replace(record, phase=NodePhase.STARTING, attempts=attempt, run=run.number)
        rollout.put(node.name, replace(record, process=process))
    elif record.process != process:  # Its Job may have come and gone.
        rollout.put(node.name, replace(record, process=process, repeated=True))
        rollout.repeated.append(node.name)
    return Start(node, record.run, record.attempts, member=record.member)


def _expiry(rollout: Rollout) -> float | None:
    ttl, run = rollout.spec.ttl_seconds_after_finished, rollout.run
    if ttl is None or run.completion_time is None or run.held or rollout.inputs.problems:
        return None
    if rollout.summary.claimed or rollout.summary.in_maintenance:
        return None
    return run.completion_time.timestamp() + ttl

"""The status that a pass stores, and the Events for what is new in it."""

import heapq
from datetime import UTC, datetime
from typing import NamedTuple

from msgspec.structs import replace

from api.reasons import TEARDOWNS, Reason
from api.rerun import open_request
from api.status import ActiveNode, Condition, GangPhase, NodeStatus, Status
from controller.nodes.causes import PRINTED
from controller.planner.limits import (
    present_stage,
)
from controller.planner.rollout import MOST_FAILURES_IN_A_ROW, Rollout
from controller.planner.run import Event

_NAMED = 3
_MOST_ACTIVE_NODES = 20
_LONGEST_MESSAGE = 2000


class _Headline(NamedTuple):
    phase: str
    reason: str
    message: str


# The conditions that are true in each phase. `Reconciling` and `Stalled` are for kstatus.
_CONDITIONS = {
    "Pending": ("Reconciling",),
    "Running": ("Reconciling",),
    "Scheduled": (),
    "Suspended": ("Suspended",),
    "Complete": ("Complete",),
    "Failed": ("Failed", "Stalled"),
}
_CAUSES: dict[str, str] = {
    Reason.FAILURE_BUDGET_EXCEEDED: "More nodes failed than maxFailed allows",
    Reason.NODES_OUT_OF_SERVICE: "Every slot is held by a node that became unreachable under "
    "its Pod, until that node returns or is deleted",
    Reason.DEADLINE_EXCEEDED: "The run took longer than activeDeadlineSeconds",
    Reason.ABORTED: "The run was aborted",
    Reason.NODES_SKIPPED: "No node could run",
    Reason.NODES_LOST: "No node succeeded",
    Reason.GANG_FAILED: "A node failed before the gang could begin",
    Reason.TEMPLATE_CHANGED: "The template changed during the run, and waits for the next tick",
}


def status_of(rollout: Rollout, stored: Status) -> Status:
    """Without `record.nodes`, which is spelt out only for a write."""
    run, counts = rollout.run, rollout.summary.counts
    # Late nodes that did not reopen the run are no part of it.
    late = counts[NodeStatus.PENDING] if run.ran_to_its_end and not run.held else 0
    headline = _headline(rollout, late)
    began, ended = run.start_time, run.completion_time
    kinds = _CONDITIONS[headline.phase]
    return Status(
        observed_generation=rollout.owner.generation,
        phase=headline.phase,
        run=run.number,
        start_time=began,
        completion_time=ended,
        running_duration=duration((ended - (began or ended)).total_seconds()) if ended else None,
        desired=rollout.desired - late,
        pending=counts[NodeStatus.PENDING] - late,
        active=counts[NodeStatus.ACTIVE],
        succeeded=counts[NodeStatus.SUCCEEDED],
        failed=rollout.failed,
        skipped=counts[NodeStatus.SKIPPED],
        lost=run.nodes_lost,
        terminating=rollout.summary.terminating,
        retries=run.retries,
        last_schedule_time=run.last_tick,
        next_schedule_time=run.next_tick,
        stage=stage.name if run.is_open and (stage := present_stage(rollout)) else None,
        waiting=rollout.waiting,
        gang=run.gang,
        active_nodes=_active_nodes(rollout) or None,
        failed_nodes=tuple(rollout.failed_nodes.values()) or None,
        conditions=tuple(_condition(rollout, stored, kind, headline) for kind in kinds) or None,
        record=run.record,
    )


def events_of(rollout: Rollout, stored: Status, status: Status) -> list[Event]:
    events = list(rollout.events)
    if again := rollout.vanished + rollout.repeated:
        message = f"No Job and no result are left on {_some(again, len(again))}; starting again"
        events.append(Event("JobVanished", message, warning=True))
    known = {each.id for each in stored.failed_nodes or ()}
    if new := [each for each in status.failed_nodes or () if each.id not in known]:
        failures = [f"{e.name} ({e.reason}: {e.message.partition(PRINTED)[0]})" for e in new]
        events.append(Event("NodeFailed", f"Failed on {_some(failures, len(new))}", warning=True))
    if rollout.run.status_lost and not (
        stored.record and stored.record.returns_to == Reason.STATUS_LOST
    ):
        events.append(Event(Reason.STATUS_LOST, status_lost_message(rollout), warning=True))
    if now := status.condition(status.phase):  # Complete, Failed or Suspended.
        before = stored.condition(status.phase)
        repeated = before and (now.type == "Complete" or before.reason == now.reason)
        if now.reason in ("InvalidSpec", Reason.MAINTENANCE_NOT_ALLOWED):
            repeated = before and before.message == now.message
        if not repeated or status.completion_time != stored.completion_time:
            reason = "Completed" if now.type == "Complete" else now.reason
            events.append(Event(reason, now.message, warning=now.type == "Failed"))
    return events


def status_lost_message(rollout: Rollout) -> str:
    owner, left_out = rollout.owner, _left_out(rollout)
    return (
        "This object has run before, and its status is missing or out of date, so no node begins. "
        "Restore the status, or run every node (or those named by --node) with: "
        f"daemonsetjob rerun {owner.name} -n {owner.namespace}"
    ) + (f"; {left_out}" if left_out else "")


def duration(seconds: float) -> str:
    """As Go prints it: `45s`, `3m0s`, `1h2m3s`."""
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s" if minutes else f"{rest}s"
    )


def timestamp(moment: float | None) -> datetime | None:
    return datetime.fromtimestamp(int(moment), UTC) if moment else None


def _active_nodes(rollout: Rollout) -> tuple[ActiveNode, ...]:
    states = rollout.summary.in_maintenance
    names = heapq.nsmallest(_MOST_ACTIVE_NODES, (n for n in states if states[n].record.in_step))
    return tuple(
        ActiveNode(
            name,
            str(states[name].record.step),
            ": ".join(filter(None, [states[name].reason, states[name].message])),
            timestamp(states[name].until),
            rollout.nodes[name].id,
        )
        for name in names
    )


def _headline(rollout: Rollout, late: int) -> _Headline:
    spec, inputs, run = rollout.spec, rollout.inputs, rollout.run
    stopped = run.outcome in TEARDOWNS
    stopped_since_last_edit = stopped and run.ended_generation == rollout.owner.generation
    if open_request(rollout.owner, run.number) and not spec.abort:
        stopped_since_last_edit = False
    if not inputs.allowed and (names := sorted(rollout.summary.in_maintenance)):
        message = "This namespace may no longer change nodes; allow it again, or release"
        return _Headline(
            "Failed", Reason.MAINTENANCE_NOT_ALLOWED, f"{message} {_some(names, len(names))}"
        )
    if inputs.problems and not stopped_since_last_edit:
        reason = (
            "InvalidSpec"
            if inputs.allowed or not spec.writes_nodes
            else Reason.MAINTENANCE_NOT_ALLOWED
        )
        return _Headline("Failed", reason, inputs.problems)
    has_result = run.outcome not in ("", Reason.SCHEDULED, Reason.STATUS_LOST)
    if has_result and (not run.held or stopped_since_last_edit):
        return (_success if run.outcome == Reason.COMPLETE else _failure)(rollout, late)
    if spec.abort:
        return _Headline("Failed", Reason.ABORTED, "Nothing starts while spec.abort is true")
    if spec.suspend:
        return _Headline("Suspended", "Suspended", "Nothing starts while spec.suspend is true")
    if not inputs.checked:
        return _Headline("Pending", Reason.CREATE_REFUSED, inputs.refusal)
    if run.held and rollout.summary.in_maintenance:
        message = "The next run waits for the nodes that are in maintenance"
        return _Headline("Running", "WaitingForNodes", message)
    if run.held and run.gang_phase == GangPhase.RUNNING:
        return _Headline("Running", "WaitingForNodes", "The next run waits for the gang to end")
    if run.outcome == Reason.STATUS_LOST:
        return _Headline("Pending", Reason.STATUS_LOST, status_lost_message(rollout))
    if not run.is_open:
        return _Headline("Scheduled", "", "")
    if inputs.refusal and (rollout.pending or rollout.summary.in_maintenance):
        return _Headline("Running", Reason.CREATE_REFUSED, inputs.refusal)
    if run.gang_phase == GangPhase.RETRYING:
        return _Headline("Running", "Running", f"{_gang_failure(rollout)}; it will start again")
    return _Headline("Running", "Running", f"Run {run.number} is under way")


def _success(rollout: Rollout, late: int) -> _Headline:
    desired, skipped = rollout.desired - late, rollout.summary.skipped
    reason = "NodesSkipped" if skipped else "AllNodesSucceeded"
    message = f"{rollout.summary.counts[NodeStatus.SUCCEEDED]} of {_nodes(desired)} succeeded"
    if not desired:
        reason, message = "NoMatchingNodes", "No node is eligible"
    if skipped:
        message += f"; {_skipped(rollout)}"
    if rollout.run.nodes_lost:
        reason, message = "NodesLost", f"{message}; {_losses(rollout)}"
    return _Headline("Complete", reason, message)


def _failure(rollout: Rollout, late: int) -> _Headline:
    outcome, pending = rollout.run.outcome, rollout.summary.counts[NodeStatus.PENDING] - late
    parts = [_CAUSES.get(outcome, ""), _gang_failure(rollout)]
    if outcome == Reason.NODES_OUT_OF_SERVICE and rollout.summary.claimed:
        parts = ["Nodes that were left out of service keep their slots"]
    if outcome == Reason.FAILURE_BUDGET_EXCEEDED and rollout.keeps_failing:
        parts = [f"{MOST_FAILURES_IN_A_ROW} nodes failed in a row, the limit without maxFailed"]
    if outcome in (Reason.NODES_SKIPPED, Reason.NODES_LOST):
        parts.append(_skipped(rollout))
    if rollout.failed:
        failed = [f"{each.name} ({each.reason})" for each in rollout.failed_nodes.values()]
        names = f": {_some(failed, rollout.failed)}" if failed else ""
        parts.append(f"{rollout.failed} of {_nodes(rollout.desired - late)} failed{names}")
    parts += [_losses(rollout), f"{pending} never started" if pending else "", _left_out(rollout)]
    message = "; ".join(filter(None, [*parts, rollout.inputs.problems]))
    return _Headline("Failed", outcome, message or "The nodes that failed have been deleted")


def _skipped(rollout: Rollout) -> str:
    skipped = rollout.summary.skipped
    first = [f"{name} {skipped[name].message}" for name in heapq.nsmallest(_NAMED, skipped)]
    return f"{len(skipped)} skipped: {_some(first, len(skipped))}" if skipped else ""


def _gang_failure(rollout: Rollout) -> str:
    if not (first := rollout.run.gang and rollout.run.gang.failed_first):
        return ""
    return f"The gang failed first on {first.name or 'a node'} ({first.reason}: {first.message})"


def _left_out(rollout: Rollout) -> str:
    if not rollout.summary.claimed:
        return ""
    states = ((name, judged.state) for name, judged in rollout.nodes.items())
    names = sorted(name for name, state in states if state.is_claimed and not state.in_maintenance)
    advice = "until a rerun verifies them, or daemonsetjob release"
    return f"out of service {advice}: {_some(names, len(names))}" if names else ""


def _losses(rollout: Rollout) -> str:
    lost = rollout.run.nodes_lost
    return f"{_nodes(lost)} deleted while the Pod ran" if lost else ""


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _some(names: list[str], total: int) -> str:
    shown = names[:_NAMED]
    return ", ".join(shown) + (f" and {total - len(shown)} more" if total > len(shown) else "")


def _condition(rollout: Rollout, stored: Status, kind: str, headline: _Headline) -> Condition:
    """Its times move only when it does, so an idle pass writes nothing."""
    before, stamp = stored.condition(kind), rollout.stamp
    message = headline.message[:_LONGEST_MESSAGE]
    if before and rollout.run.completion_time == stored.completion_time:
        if (before.reason, before.message) == (headline.reason, message):
            return before
        return replace(before, reason=headline.reason, message=message, last_probe_time=stamp)
    return Condition(kind, "True", headline.reason, message, stamp, stamp)

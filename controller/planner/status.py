"""The status that a plan stores: counts, phase and conditions."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from api.types import Condition, Status
from controller.cache.facts import JobFacts
from controller.planner import run as runs
from controller.planner.node_state import ACTIVE, FAILED, PENDING, SKIPPED, SUCCEEDED
from controller.planner.rollout import Fleet
from controller.planner.run import Run
from controller.store import v1 as ledger

_NAMED = 3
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


def summarise(run: Run, fleet: Fleet, deletes: Sequence[JobFacts]) -> Status:
    """Also adds the Events for what is new in the status to `run`."""
    owner, counts = run.snapshot.owner, fleet.counts
    if run.ran_to_its_end and not run.held:
        counts[PENDING] = 0  # Late nodes that did not reopen the run are no part of it.
    headline = _headline(run, fleet)
    began, ended = run.start_time, run.completion_time
    status = Status(
        observed_generation=owner.generation,
        phase=headline.phase,
        run=run.number,
        start_time=began,
        completion_time=ended,
        running_duration=duration((ended - (began or ended)).total_seconds()) if ended else None,
        desired=fleet.desired,
        pending=counts[PENDING],
        active=counts[ACTIVE],
        succeeded=counts[SUCCEEDED],
        failed=counts[FAILED],
        skipped=counts[SKIPPED],
        terminating=len(deletes) + sum(job.deleted is not None for job in run.snapshot.jobs),
        retries=run.retries,
        last_schedule_time=run.last_tick,
        next_schedule_time=run.next_tick,
        failed_nodes=tuple(run.failed_nodes.values()) or None,
        conditions=tuple(_condition(run, kind, headline) for kind in _CONDITIONS[headline.phase])
        or None,
        record=replace(run.record, nodes=ledger.encode(run.entries)),
    )
    _announce(run, owner.status, headline)
    return status


def duration(seconds: float) -> str:
    """As Go prints it: `45s`, `3m0s`, `1h2m3s`."""
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"{hours}h{minutes}m{rest}s" if hours else f"{minutes}m{rest}s" if minutes else f"{rest}s"
    )


def _headline(run: Run, fleet: Fleet) -> _Headline:
    spec, snapshot, record = run.spec, run.snapshot, run.record
    stopped = record.outcome in (runs.ABORTED, runs.DEADLINE_EXCEEDED)
    stopped_since_last_edit = stopped and record.ended_generation == snapshot.owner.generation
    if snapshot.invalid and not stopped_since_last_edit:
        return _Headline("Failed", "InvalidSpec", snapshot.invalid)
    if record.outcome and (not run.held or stopped_since_last_edit):
        return _ending(run, fleet)
    if spec.abort:
        return _Headline("Failed", runs.ABORTED, "Nothing starts while spec.abort is true")
    if spec.suspend:
        return _Headline("Suspended", "Suspended", "Nothing starts while spec.suspend is true")
    if not snapshot.checked:
        return _Headline("Pending", "CreateRefused", snapshot.refusal)
    if not run.is_open:
        return _Headline("Scheduled", "", "")
    if snapshot.refusal and fleet.counts[PENDING]:
        return _Headline("Running", "CreateRefused", snapshot.refusal)
    return _Headline("Running", "Running", f"Run {run.number} is under way")


def _ending(run: Run, fleet: Fleet) -> _Headline:
    outcome, counts = run.record.outcome, fleet.counts
    if outcome == runs.COMPLETE:
        message = f"{counts[SUCCEEDED]} of {_nodes(fleet.desired)} succeeded"
        reason = "NodesSkipped" if fleet.skipped else "AllNodesSucceeded"
        if not fleet.desired:
            reason, message = "NoMatchingNodes", "No node is eligible"
        if fleet.skipped:
            skipped = [f"{node.name} {fit.message}" for node, fit in fleet.skipped[:_NAMED]]
            message += f"; {counts[SKIPPED]} skipped: {_some(skipped, counts[SKIPPED])}"
        return _Headline("Complete", reason, message)
    causes = {
        runs.BUDGET_EXCEEDED: "More nodes failed than maxFailed allows",
        runs.DEADLINE_EXCEEDED: "The run took longer than activeDeadlineSeconds",
        runs.ABORTED: "The run was aborted",
        runs.TEMPLATE_CHANGED: "The template changed during the run, and waits for the next tick",
    }
    parts = [causes[outcome]] if outcome in causes else []
    if counts[FAILED]:
        failed = [f"{each.name} ({each.reason})" for each in run.failed_nodes.values()]
        names = f": {_some(failed, counts[FAILED])}" if failed else ""
        parts.append(f"{counts[FAILED]} of {_nodes(fleet.desired)} failed{names}")
    if counts[PENDING]:
        parts.append(f"{counts[PENDING]} never started")
    if run.snapshot.invalid:
        parts.append(run.snapshot.invalid)
    return _Headline("Failed", outcome, "; ".join(parts))


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"


def _some(names: list[str], total: int) -> str:
    shown = names[:_NAMED]
    return ", ".join(shown) + (f" and {total - len(shown)} more" if total > len(shown) else "")


def _condition(run: Run, kind: str, headline: _Headline) -> Condition:
    """Its times move only when it does, so an idle pass writes nothing."""
    before = run.snapshot.owner.status.condition(kind)
    message = headline.message[:_LONGEST_MESSAGE]
    if before and run.completion_time == run.snapshot.owner.status.completion_time:
        if (before.reason, before.message) == (headline.reason, message):
            return before
        return replace(before, reason=headline.reason, message=message, last_probe_time=run.stamp)
    return Condition(kind, "True", headline.reason, message, run.stamp, run.stamp)


def _announce(run: Run, before: Status, headline: _Headline) -> None:
    known = {each.id for each in before.failed_nodes or ()}
    if new := [each for each in run.failed_nodes.values() if each.id not in known]:
        failures = [f"{each.name} ({each.reason}: {each.message})" for each in new]
        run.notify("NodeFailed", f"Failed on {_some(failures, len(failures))}", warning=True)
    if headline.phase not in ("Complete", "Failed", "Suspended"):
        return
    earlier = before.condition(headline.phase)
    repeated = earlier and (headline.phase == "Complete" or earlier.reason == headline.reason)
    if headline.reason == "InvalidSpec":
        repeated = earlier and earlier.message == headline.message[:_LONGEST_MESSAGE]
    if not repeated or run.completion_time != before.completion_time:
        reason = "Completed" if headline.phase == "Complete" else headline.reason
        run.notify(reason, headline.message, warning=headline.phase == "Failed")

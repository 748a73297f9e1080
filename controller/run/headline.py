"""The phase of a DaemonSetJob, with the reason and the message of its conditions."""

from typing import NamedTuple

from api.reasons import TEARDOWNS, Reason
from api.rerun import open_request
from api.spec import Spec
from api.status import GangPhase, GangStatus, NodeStatus, Phase
from api.types import DaemonSetJob
from controller.decision import Feedback
from controller.nodes.progress import MOST_FAILURES_IN_A_ROW, Progress, keeps_failing
from controller.nodes.totals import Totals, first_few, listing, some_of
from controller.store.run import Run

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


class Headline(NamedTuple):
    phase: Phase
    reason: str
    message: str


def headline_of(
    owner: DaemonSetJob, run: Run, progress: Progress, totals: Totals, feedback: Feedback
) -> Headline:
    spec, desired = owner.spec, progress.desired - late_nodes(run, totals)
    is_asked_again = open_request(owner, run.number) and not spec.abort
    is_torn_down = run.outcome in TEARDOWNS and run.ended_generation == owner.generation
    stays_torn_down = is_torn_down and not is_asked_again
    if not feedback.allowed and totals.in_maintenance:
        message = "This namespace may no longer change nodes; allow it again, or release"
        message += f" {some_of(totals.in_maintenance)}"
        return Headline(Phase.FAILED, Reason.MAINTENANCE_NOT_ALLOWED, message)
    if feedback.problems and not stays_torn_down:
        is_allowed = feedback.allowed or not spec.writes_nodes
        reason = Reason.INVALID_SPEC if is_allowed else Reason.MAINTENANCE_NOT_ALLOWED
        return Headline(Phase.FAILED, reason, feedback.problems)
    has_result = run.outcome not in ("", Reason.SCHEDULED, Reason.STATUS_LOST)
    if has_result and (not run.held or stays_torn_down):
        if run.outcome == Reason.COMPLETE:
            return _success(run, desired, totals)
        parts = [*_failure(spec, run, desired, progress.failed, totals), feedback.problems]
        message = "; ".join(filter(None, parts)) or "The nodes that failed have been deleted"
        return Headline(Phase.FAILED, run.outcome, message)
    if spec.abort:
        return Headline(Phase.FAILED, Reason.ABORTED, "Nothing starts while spec.abort is true")
    if spec.suspend:
        message = "Nothing starts while spec.suspend is true"
        return Headline(Phase.SUSPENDED, Reason.SUSPENDED, message)
    if not feedback.checked:
        return Headline(Phase.PENDING, Reason.CREATE_REFUSED, feedback.error)
    if run.held and (totals.in_maintenance or run.gang_phase is GangPhase.RUNNING):
        what = "the nodes that are in maintenance" if totals.in_maintenance else "the gang to end"
        return Headline(Phase.RUNNING, Reason.WAITING_FOR_NODES, f"The next run waits for {what}")
    if run.outcome == Reason.STATUS_LOST:
        return Headline(Phase.PENDING, Reason.STATUS_LOST, status_lost_message(owner, totals))
    if not run.is_open:
        return Headline(Phase.SCHEDULED, "", "")
    if feedback.error and (progress.pending or totals.in_maintenance):
        return Headline(Phase.RUNNING, Reason.CREATE_REFUSED, feedback.error)
    if run.gang_phase is GangPhase.RETRYING:
        message = f"{_gang_failure(run.gang)}; it will start again"
        return Headline(Phase.RUNNING, Reason.RUNNING, message)
    return Headline(Phase.RUNNING, Reason.RUNNING, f"Run {run.number} is under way")


def late_nodes(run: Run, totals: Totals) -> int:
    """Counts the nodes that came after the run and did not reopen it. They are no part of it."""
    return totals.counts[NodeStatus.PENDING] if run.ran_to_its_end and not run.held else 0


def status_lost_message(owner: DaemonSetJob, totals: Totals) -> str:
    return (
        "This object has run before, and its status is missing or out of date, so no node begins. "
        "Restore the status, or run every node (or those named by --node) with: "
        f"daemonsetjob rerun {owner.name} -n {owner.namespace}"
    ) + (f"; {left_out}" if (left_out := _left_out(totals)) else "")


def _success(run: Run, desired: int, totals: Totals) -> Headline:
    reason = Reason.NODES_SKIPPED if totals.skipped else Reason.ALL_NODES_SUCCEEDED
    message = f"{totals.counts[NodeStatus.SUCCEEDED]} of {_nodes(desired)} succeeded"
    if not desired:
        reason, message = Reason.NO_MATCHING_NODES, "No node is eligible"
    message = "; ".join(filter(None, [message, _skipped(totals), _losses(run.nodes_lost)]))
    return Headline(Phase.COMPLETE, Reason.NODES_LOST if run.nodes_lost else reason, message)


def _failure(spec: Spec, run: Run, desired: int, failed: int, totals: Totals) -> list[str]:
    parts = [_CAUSES.get(run.outcome, ""), _gang_failure(run.gang)]
    if run.outcome == Reason.NODES_OUT_OF_SERVICE and totals.claimed:
        parts = ["Nodes that were left out of service keep their slots"]
    if run.outcome == Reason.FAILURE_BUDGET_EXCEEDED and keeps_failing(spec, run):
        parts = [f"{MOST_FAILURES_IN_A_ROW} nodes failed in a row, the limit without maxFailed"]
    if run.outcome in (Reason.NODES_SKIPPED, Reason.NODES_LOST):
        parts.append(_skipped(totals))
    if failed:
        named = [f"{each.name} ({each.reason})" for each in run.failed_nodes.values()]
        names = f": {listing(named, failed)}" if named else ""
        parts.append(f"{failed} of {_nodes(desired)} failed{names}")
    pending = totals.counts[NodeStatus.PENDING] - late_nodes(run, totals)
    never_started = f"{pending} never started" if pending else ""
    return [*parts, _losses(run.nodes_lost), never_started, _left_out(totals)]


def _skipped(totals: Totals) -> str:
    skipped = totals.skipped
    first = [f"{name} {skipped[name].message}" for name in first_few(skipped)]
    return f"{len(skipped)} skipped: {listing(first, len(skipped))}" if skipped else ""


def _gang_failure(gang: GangStatus | None) -> str:
    if not (first := gang and gang.failed_first):
        return ""
    return f"The gang failed first on {first.name or 'a node'} ({first.reason}: {first.message})"


def _left_out(totals: Totals) -> str:
    names = totals.claimed.keys() - totals.in_maintenance.keys()
    advice = "until a rerun verifies them, or daemonsetjob release"
    return f"out of service {advice}: {some_of(names)}" if names else ""


def _losses(lost: int) -> str:
    return f"{_nodes(lost)} deleted while the Pod ran" if lost else ""


def _nodes(count: int) -> str:
    return "1 node" if count == 1 else f"{count} nodes"

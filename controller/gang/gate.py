"""The gate of a gang, which lets all of its nodes start or none."""

import math
from collections.abc import Mapping, Sequence

from api.reasons import Reason
from api.spec import Spec
from api.status import GangPhase
from controller.decision import Feedback, Hold
from controller.nodes.causes import leftover
from controller.nodes.progress import Progress
from controller.nodes.table import Entry, NodeTable
from controller.nodes.totals import Turn
from controller.store.records import FINISHED
from controller.store.run import Run


def all_or_none(
    spec: Spec, run: Run, progress: Progress, nodes: NodeTable, feedback: Feedback, now: float
) -> Hold | None:
    totals, retry_time = nodes.totals, run.gang and run.gang.retry_time
    if awaits_attempt(spec, run) and feedback.gang_lacks:
        return Hold(Reason.BLOCKED, message=feedback.gang_lacks)
    if retry_time and retry_time.timestamp() > now:
        return Hold(Reason.GANG, until=retry_time.timestamp())
    until = leftovers_time_out(spec, run, awaited_nodes(run, progress.line, nodes.by_name))
    if until or totals.needs_live_read:
        return Hold(Reason.GANG, until=until if until < math.inf else None)
    # A slot is held by any Job or Pod that is left, even of an earlier run, until it is stuck.
    is_quiet = totals.slots_held <= totals.out_of_service
    is_checked = feedback.gang_checked == awaits_attempt(spec, run) or not awaits_attempt(spec, run)
    is_open = is_checked and is_quiet and len(progress.line) == progress.pending
    return None if is_open else Hold(Reason.GANG)


def awaits_attempt(spec: Spec, run: Run) -> object:
    """Returns a value that stands for the next attempt, or None unless one is to be chosen."""
    is_due = spec.gang and run.is_open and not GangPhase.has_members(run.gang_phase)
    return (run.number, run.retries, spec.gang) if is_due else None


def awaited_nodes(run: Run, line: Sequence[Turn], nodes: Mapping[str, Entry]) -> list[Entry]:
    """Returns the nodes that must be clear for an attempt: its own, and those of the one before."""
    names = {turn.name for turn in line}
    return [
        each
        for name, each in nodes.items()
        if name in names or (run.gang and each.state.record.phase not in FINISHED)
    ]


def leftovers_time_out(spec: Spec, run: Run, awaited: Sequence[Entry]) -> float:
    """Returns when a retry stops waiting for old Pods and Jobs to go, or zero if there are none."""
    due = run.gang.retry_time.timestamp() if run.gang and run.gang.retry_time else math.inf
    ends = (
        max(due, *(child.deleted or 0 for child in (*observed.jobs, *observed.pods)))
        for observed, *_ in awaited
        if leftover(observed)
    )
    return min((end + (spec.stuck_timeout_seconds or math.inf) for end in ends), default=0)

"""Counts the nodes' transitions into the run, which keeps what their records cannot."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Spec
from api.status import FailedNode, NodeStatus
from controller.decision import Change, Event
from controller.nodes.progress import failed_too_often, lost_too_many
from controller.nodes.table import Transition
from controller.nodes.totals import Totals
from controller.store.records import NodePhase
from controller.store.run import Run

_MOST_FAILED_NODES = 20


def tally(
    spec: Spec,
    run: Run,
    totals: Totals,
    transitions: Sequence[Transition],
    invalid: bool,
    now: float,
) -> Change:
    retries, finish = run.retries, run.last_finish
    for _, _, before, state, _ in transitions:
        after, job = state.record, state.job
        if before.in_step:
            is_retry = before.phase is NodePhase.RETRYING and after.attempts > before.attempts
            retries += 1 if is_retry else 0
            finish = finish if after.in_step else now
        elif job and job.finished and after.phase is not before.phase:
            finish = max(finish, job.finished)
    failed_nodes = _name_failures(run.failed_nodes, transitions)
    run = replace(run, retries=retries, last_finish=finish, failed_nodes=failed_nodes)
    run, events = _count_deleted(spec, run, totals, transitions, invalid)
    if run.is_open and spec.failure_budget is None:
        run = _count_failures_in_a_row(spec, run, totals, transitions, now)
    return Change(run, events)


def _name_failures(
    named: Mapping[str, FailedNode], transitions: Sequence[Transition]
) -> dict[str, FailedNode]:
    named = dict(named)
    for key, name, _, state, _ in transitions:
        if state.status is NodeStatus.FAILED and name:
            known = named.get(key)
            says_more = known and known.reason == Reason.BACKOFF_LIMIT_EXCEEDED != state.reason
            if says_more or (known is None and len(named) < _MOST_FAILED_NODES):
                named[key] = FailedNode(name, state.reason, state.message, key)
        elif state.record.earlier_failure and state.status is not NodeStatus.FAILED:
            named.pop(key, None)
    return named


def _count_deleted(
    spec: Spec, run: Run, totals: Totals, transitions: Sequence[Transition], invalid: bool
) -> tuple[Run, list[Event]]:
    """Counts the nodes that were deleted after a failure or under their Pod, since a success."""
    events, uncounted = [], sum(1 for each in transitions if each.observed.node is None)
    for _, name, before, state, observed in transitions:
        after, is_gone = state.record, observed.node is None and not state.under_way
        if is_gone:
            uncounted -= 1
        if is_gone and after.phase is NodePhase.FAILED:
            in_run = run.failed_and_gone_in_run + (1 if after.run == run.number else 0)
            run = replace(
                run, failed_and_gone=run.failed_and_gone + 1, failed_and_gone_in_run=in_run
            )
        elif is_gone and after.phase is NodePhase.LOST:
            in_a_row = run.nodes_lost_in_a_row + 1
            run = replace(run, nodes_lost=run.nodes_lost + 1, nodes_lost_in_a_row=in_a_row)
            message = f"{f'Node {name}' if name else 'A node'} was deleted while its Pod ran"
            events.append(Event(Reason.NODE_LOST, message, warning=True))
        succeeds = after.phase is NodePhase.SUCCEEDED is not before.phase and not before.in_step
        if succeeds and not lost_too_many(spec, run, totals, uncounted, invalid):
            run = replace(run, nodes_lost_in_a_row=0)
    return run, events


def _count_failures_in_a_row(
    spec: Spec, run: Run, totals: Totals, transitions: Sequence[Transition], now: float
) -> Run:
    """Takes the results in the order of their times, since after a restart many come at once."""
    moved = [each for each in transitions if each.state.record.phase is not each.before.phase]
    moved.sort(key=lambda each: (each.state.job and each.state.job.finished) or now)
    for _, _, before, state, _ in moved:
        if (after := state.record).member:
            continue
        if after.phase is NodePhase.LOST or (after.reason and not before.reason):
            run = replace(run, failed_in_a_row=(run.failed_in_a_row or 0) + 1)
        counts = before.reason or not failed_too_often(spec, run, totals)
        if after.phase is NodePhase.SUCCEEDED and counts:
            run = replace(run, failed_in_a_row=None)
    return run

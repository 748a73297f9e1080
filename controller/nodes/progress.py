"""How far a run is, which nodes are next in line, and how many the spec lets run or fail."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from api.reasons import Reason
from api.spec import Spec, Stage
from api.status import GangPhase, NodeStatus
from api.validation import scaled
from controller.nodes.state import Group
from controller.nodes.totals import Totals, Turn
from controller.store.run import Run

#: Without `maxFailed`, a run stops once this many nodes have failed with no success between them.
MOST_FAILURES_IN_A_ROW = 10


class Progress(NamedTuple):
    """Holds the figures that follow from the totals. It is out of date after any change."""

    desired: int
    failed: int
    #: The nodes that this run has yet to start, and those with the ones that are at work.
    pending: int
    unfinished: int
    #: The stage whose turn it is. `stage` is None for the nodes that no stage took.
    stage_number: int
    stage: Stage | None
    #: The ready nodes of that stage and of the present topology domain.
    line: Sequence[Turn]
    max_parallel: float
    #: Below zero once the failure budget is exceeded.
    failures_left: float
    #: The outcome of a run that will start no more nodes, once its Jobs have finished.
    stop: Reason | None


def progress_of(spec: Spec, run: Run, totals: Totals, invalid: bool) -> Progress:
    desired, pending = _desired(run, totals), _pending(run, totals)
    stages = (number for number, nodes in totals.unfinished.items() if nodes)
    number = min(stages, default=len(spec.stages) + 1)
    stage = spec.stages[number - 1] if 0 < number <= len(spec.stages) else None
    max_parallel = limit_of(spec.max_parallel, max(1, desired), invalid, round_up=True)
    if stage:
        members = max(1, totals.members[number])
        max_parallel = min(
            max_parallel, limit_of(stage.max_parallel, members, invalid, round_up=True)
        )
    failed_in_run = totals.failed_in_run + run.failed_and_gone_in_run
    failures_left = limit_of(spec.failure_budget, desired, invalid) - failed_in_run

    stop = None
    is_losing = lost_too_many(spec, run, totals, len(totals.deleted), invalid)
    if failures_left < 0 or is_losing or failed_too_often(spec, run, totals):
        stop = Reason.FAILURE_BUDGET_EXCEEDED
    elif pending and totals.out_of_service >= max_parallel:
        stop = Reason.NODES_OUT_OF_SERVICE
    elif pending and failed_in_run and spec.gang and not GangPhase.has_members(run.gang_phase):
        stop = Reason.GANG_FAILED
    elif pending and spec.schedule and spec.revision != run.revision:
        stop = Reason.TEMPLATE_CHANGED  # The new template must wait for the next tick.
    return Progress(
        desired=desired,
        failed=totals.counts[NodeStatus.FAILED] + run.failed_and_gone,
        pending=pending,
        unfinished=pending + totals.counts[NodeStatus.ACTIVE] + len(totals.deleted),
        stage_number=number,
        stage=stage,
        line=_next_in_line(totals, number, run.domain, bool(spec.topology_key)),
        max_parallel=max_parallel,
        failures_left=failures_left,
        stop=stop,
    )


def limit_of(limit: int | str | None, nodes: int, invalid: bool, round_up: bool = False) -> float:
    """Returns a limit of the spec as a number of nodes. That of an invalid spec is not read."""
    return math.inf if limit is None or invalid else scaled(limit, nodes, round_up=round_up)


def lost_too_many(spec: Spec, run: Run, totals: Totals, deleted: int, invalid: bool) -> bool:
    nodes = _desired(run, totals) + run.nodes_lost + deleted
    return run.nodes_lost_in_a_row > limit_of(spec.failure_budget, nodes, invalid)


def keeps_failing(spec: Spec, run: Run) -> bool:
    """Says whether the default limit on failures in a row is reached."""
    return (run.failed_in_a_row or 0) >= MOST_FAILURES_IN_A_ROW and spec.failure_budget is None


def failed_too_often(spec: Spec, run: Run, totals: Totals) -> bool:
    """Says whether that limit stops the run, since no retry is left that could succeed."""
    return keeps_failing(spec, run) and bool(_pending(run, totals)) and not totals.retrying


def _desired(run: Run, totals: Totals) -> int:
    return totals.counts.total() - totals.counts[NodeStatus.SKIPPED] + run.failed_and_gone


def _pending(run: Run, totals: Totals) -> int:
    awaited = totals.holding_stages if run.is_open else 0
    return totals.counts[NodeStatus.PENDING] - totals.excluded + awaited


def _next_in_line(
    totals: Totals, stage: int, domain: str | None, by_domain: bool
) -> Sequence[Turn]:
    first = min((each for each in totals.ready if each.stage == stage), default=None)
    if first is None or not by_domain:
        return totals.ready[first] if first else ()
    present = None if domain is None else Group(stage, first.goes_last, domain)
    is_busy = totals.under_way or totals.slots_held > totals.out_of_service
    if not (is_busy or (present and (present in totals.ready or totals.delayed[present]))):
        present = first
    return totals.ready.get(present, ()) if present else ()

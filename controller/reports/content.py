"""What a run's report says."""

import bisect
from collections.abc import Iterable, Mapping
from datetime import datetime
from itertools import accumulate

from api.claim import Claim
from api.reasons import Reason
from api.report import LONGEST_MESSAGE, LONGEST_MOVED, NodeReport
from api.status import FailedNode, GangPhase, NodeStatus, timestamp
from api.steps import Step
from controller.decision import RunReport
from controller.nodes.table import Entry, NodeTable, Transition
from controller.store.records import FINISHED, NodePhase
from controller.store.run import Run

# The next run waits for a gang, and begins in the pass that would have ended the gang's own.
_GANG_OUTCOMES: dict[GangPhase | None, Reason] = {
    GangPhase.SUCCEEDED: Reason.COMPLETE,
    GangPhase.FAILED: Reason.NODES_FAILED,
}


def report_of(
    run: Run,
    transitions: Iterable[Transition],
    nodes: NodeTable,
    now: datetime,
    *,
    superseded: bool = False,
    whole: bool = True,
) -> RunReport:
    """Reports the results among these transitions and, if `whole`, an ended run's other nodes."""
    outcome, ended = run.outcome, run.completion_time
    if superseded and not outcome:
        outcome = _GANG_OUTCOMES.get(run.gang_phase, Reason.SUPERSEDED)
        ended = now.replace(microsecond=0)
    elif outcome == Reason.SCHEDULED:
        outcome = Reason.NODES_FAILED if nodes.totals.failed_in_run else Reason.COMPLETE
    ends = [each for each in transitions if each.state.record.phase in (*FINISHED, NodePhase.LOST)]
    new = {each.id for each in ends if each.state.record.phase is not each.before.phase}
    results = [
        _finished(each, run.failed_nodes.get(key), now.timestamp() if key in new else None)
        for key, each in {each.id: each for each in ends}.items()
        # After a rerun of some nodes, the others keep their results of earlier runs.
        if key in new
        or run.number in (run.base, each.state.record.run, each.state.job and each.state.job.run)
    ]
    others = _unfinished(nodes.by_name, run.ran_to_its_end) if outcome and whole else []
    return RunReport(run.number, outcome, run.start_time, ended, results, others)


def _finished(result: Transition, named: FailedNode | None, seen: float | None) -> NodeReport:
    """Reports one result. `seen` is the present time if the result has only just come about."""
    state, observed = result.state, result.observed
    record, job, succeeded = state.record, state.job, state.record.phase is NodePhase.SUCCEEDED
    steps = [each for each in observed.jobs if record.step and each.run == record.run]
    if record.step and succeeded:
        job = next((each for each in reversed(steps) if each.step is Step.RUN), None)
    ended = job.finished if job and not record.step else None
    began = min((each.created for each in (*steps, job) if each), default=None)
    outputs = [pod.output for pod in observed.pods_of(job) if pod.output] if job else []
    is_lost = record.phase is NodePhase.LOST
    message = named.message if named and named.reason == state.reason else state.message
    return NodeReport(
        name=result.name,
        outcome=NodeStatus.LOST if is_lost else state.status or "",
        reason=Reason.NODE_LOST if is_lost else state.reason,
        message="deleted while its Pod ran" if is_lost else message[:LONGEST_MESSAGE],
        exit_code=0 if succeeded and record.attempts else record.exit_code or None,
        attempts=record.attempts,
        step=record.step if record.step and not succeeded else "",
        start_time=timestamp(began),
        completion_time=timestamp(ended or seen),
        output=outputs[-1] if outputs else "",
        moved=_moved(observed.node.claim) if record.step and observed.node else (),
        id=result.id,
    )


def _moved(claim: Claim | None) -> tuple[str, ...]:
    names = claim.moved if claim else ()
    fitting = bisect.bisect(list(accumulate(len(name) + 3 for name in names)), LONGEST_MOVED)
    return (
        names if fitting == len(names) else (*names[:fitting], f"and {len(names) - fitting} more")
    )


def _unfinished(nodes: Mapping[str, Entry], ran_to_its_end: bool) -> list[NodeReport]:
    late = (NodeStatus.PENDING, NodeStatus.ACTIVE) if ran_to_its_end else ()
    return [
        NodeReport(
            name=name,
            outcome=state.status,
            reason=state.reason,
            message=state.message[:LONGEST_MESSAGE],
            attempts=state.record.attempts,
            start_time=timestamp(state.job.created) if state.job else None,
            id=state.node_id,
        )
        for name, (_, state, _) in nodes.items()
        if state.status and state.status not in late and state.node_id and not state.excluded
        if state.record.phase not in FINISHED
    ]

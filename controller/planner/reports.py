"""What a run's report says."""

from api.reasons import Reason
from api.report import LONGEST_MESSAGE, NodeReport
from api.status import GangPhase, NodeStatus
from api.steps import Step
from controller.planner.rollout import Result, Rollout
from controller.planner.run import RunReport
from controller.planner.status import timestamp
from controller.store.records import FINISHED
from controller.store.records import NodePhase as Phase

# The next run waits for a gang, and begins in the pass that would have ended the gang's own.
_GANG_OUTCOMES: dict[GangPhase | None, str] = {
    GangPhase.SUCCEEDED: Reason.COMPLETE,
    GangPhase.FAILED: Reason.NODES_FAILED,
}


def take_report(rollout: Rollout, *, superseded: bool = False, whole: bool = True) -> RunReport:
    """Has the results judged since the last call. If `whole`, an ended run has its other nodes."""
    run, results, rollout.results = rollout.run, rollout.results, {}
    outcome, ended = run.outcome, run.completion_time
    if superseded and not outcome:
        outcome, ended = _GANG_OUTCOMES.get(run.gang_phase, Reason.SUPERSEDED), rollout.stamp
    elif outcome == Reason.SCHEDULED:
        outcome = Reason.NODES_FAILED if rollout.summary.failed_in_run else Reason.COMPLETE
    ours = {key: each for key, each in results.items() if _is_of_this_run(rollout, each)}
    nodes = [_finished(rollout, key, each) for key, each in ours.items()]
    others = _unfinished(rollout) if outcome and whole else []
    return RunReport(run.number, outcome, run.start_time, ended, nodes, others)


def _is_of_this_run(rollout: Rollout, result: Result) -> bool:
    """After a rerun of some nodes, the others keep their results of earlier runs."""
    run, record, job = rollout.run, result.state.record, result.state.job
    return result.is_new or run.number in (run.base, record.run, job and job.run)


def _finished(rollout: Rollout, key: str, result: Result) -> NodeReport:
    state, observed = result.state, result.observed
    record, job, succeeded = state.record, state.job, state.record.phase is Phase.SUCCEEDED
    steps = [each for each in observed.jobs if record.step and each.run == record.run]
    if record.step and succeeded:
        job = next((each for each in reversed(steps) if each.step is Step.RUN), None)
    ended = job.finished if job and not record.step else None
    ended = ended or (rollout.now if result.is_new else None)
    began = min((each.created for each in (*steps, job) if each), default=None)
    outputs = [pod.output for pod in observed.pods_of(job) if pod.output] if job else []
    is_lost, named = record.phase is Phase.LOST, rollout.failed_nodes.get(key)
    message = named.message if named and named.reason == state.reason else state.message
    return NodeReport(
        name=result.name,
        outcome=NodeStatus.LOST if is_lost else state.status or "",
        reason="NodeLost" if is_lost else state.reason,
        message="deleted while its Pod ran" if is_lost else message[:LONGEST_MESSAGE],
        exit_code=0 if succeeded and record.attempts else record.exit_code or None,
        attempts=record.attempts,
        step=record.step.value if record.step and not succeeded else "",
        start_time=timestamp(began),
        completion_time=timestamp(ended),
        output=outputs[-1] if outputs else "",
        id=key,
    )


def _unfinished(rollout: Rollout) -> list[NodeReport]:
    # A node that is pending after a run that ran to its end came late.
    wanted = (
        (NodeStatus.SKIPPED, NodeStatus.FAILED)
        if rollout.run.ran_to_its_end
        else (NodeStatus.SKIPPED, NodeStatus.FAILED, NodeStatus.PENDING, NodeStatus.ACTIVE)
    )
    return [
        NodeReport(
            name=name,
            outcome=state.status or "",
            reason=state.reason,
            message=state.message[:LONGEST_MESSAGE],
            attempts=state.record.attempts,
            start_time=timestamp(state.job.created) if state.job else None,
            id=judged.id,
        )
        for name, judged in rollout.nodes.items()
        if (state := judged.state).status in wanted and judged.id and not state.excluded
        if state.record.phase not in FINISHED
    ]

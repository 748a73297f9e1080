"""What follows from a node's maintenance: the action that is due, and the words for its state."""

import math

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import OnSuccess
from api.steps import Step
from controller.cache.facts import JobFacts, Observed
from controller.planner import causes, steps
from controller.planner.actions import (
    Action,
    ApplyOnSuccess,
    EndClaim,
    Evict,
    Resume,
    Start,
    WriteClaim,
)
from controller.planner.causes import Cause
from controller.planner.node_view import LAST_POD_SECONDS, NodeView
from controller.planner.run import NODES_UNAVAILABLE, TEARDOWNS
from controller.planner.step_view import NOT_READY, StepView
from controller.store.records import NodePhase as Phase
from controller.store.records import NodeRecord

ON_SUCCESS_REFUSED = "OnSuccessRefused"
#: In a message, what follows is a command's own output. That may be secret, so no Event has it.
PRINTED = "; it printed: "
_LONGEST_OUTPUT = 200
_ORDINARY_WAITS = ("", causes.POD_NOT_CREATED, "PodNotStarted")
_FAILURES = {
    steps.DRAIN_BLOCKED: "a Pod could not be evicted",
    steps.REBOOT_TIMED_OUT: "the node has not come back Ready with a new boot id",
    steps.NODE_LOST: "the node was deleted",
    ON_SUCCESS_REFUSED: "its work is done, but the Node could not be changed",
    steps.RELEASED: "the node was released",
    NOT_READY: "the node has not stayed Ready",
    causes.JOB_VANISHED: "its Job vanished before it gave a result",
    causes.RESULT_UNKNOWN: "its Job or its Pod was removed before its result was seen",
    causes.POD_NOT_CREATED: "its Job or its Pod could not be made",
    **dict.fromkeys(TEARDOWNS, "cut short"),
}


def step_action(view: StepView, is_clear: bool) -> Action | None:
    """`is_clear` says that no earlier Job or Pod is at work on the node."""
    record, node, job = view.record, view.node.observed.node, view.job
    if node is None or not view.may_act:
        return None
    if not view.is_on_node:
        return WriteClaim(node, view.claim, view.reboot.by_job, record.phase is Phase.STARTING)
    if view.step is Step.DRAIN:
        return Evict(node, view.drain_id)
    if record.phase is Phase.STARTING and is_clear and view.node.all_seen:
        return Start(node, record.run, record.attempt_of(view.step), view.step)
    return Resume(job) if job and job.unrecorded and job.running else None


def closing_actions(record: NodeRecord, node: NodeView, cause: Cause) -> tuple[Action, ...]:
    """Of a node that is in no step: `onSuccess`, and the end of a claim that says it is."""
    facts, policy = node.observed.node, node.policy
    actions: list[Action] = []
    changes = _on_success(record, node)
    if facts and record.awaits_on_success and changes and not policy.invalid:
        actions.append(ApplyOnSuccess(facts, changes))
    if facts and node.claim and not node.claim.reason and policy.caught_up:
        if not (record.phase is Phase.FAILED and record.step):
            actions.append(EndClaim(facts, Reason.INTERRUPTED, "its owner's status was lost"))
        elif not awaits_old_pod(record, node):
            by_job = StepView(record, node).reboot.by_job
            step = record.step if record.step.is_unverified else None
            untouched = record.untouched and not causes.leftover(node.observed)
            actions.append(EndClaim(facts, record.reason, cause.message, step, by_job, untouched))
    return tuple(actions)


def awaits_old_pod(record: NodeRecord, node: NodeView) -> bool:
    """Whether a failed node is put back once its Job is gone, unless the script begins by then."""
    if not (record.untouched and node.claim and node.claim.step is Step.RUN):
        return False
    if not node.all_seen or node.running:
        return True
    since = node.leftovers_since
    return since is not None and not (
        node.unreachable_since or node.is_past(since + LAST_POD_SECONDS)
    )


def await_on_success(record: NodeRecord, node: NodeView) -> NodeRecord:
    """Until the Node shows it. A write that stays refused must not hold up every later run."""
    facts, changes = node.observed.node, _on_success(record, node)
    tainted = facts and changes and any(t.key in changes.remove_taints for t in facts.taints)
    unlabelled = facts and changes and not changes.labels.items() <= facts.labels.items()
    if not (tainted or unlabelled):
        return replace(record, awaits_on_success=False, since=0)
    record = replace(record, since=record.since or math.ceil(node.now))
    if node.policy.invalid or not node.timed_out(max(record.since, node.policy.started)):
        return record
    failure = {"phase": Phase.FAILED, "reason": ON_SUCCESS_REFUSED, "run": node.policy.run}
    return replace(record, awaits_on_success=False, since=0, **failure)


def _on_success(record: NodeRecord, node: NodeView) -> OnSuccess | None:
    return node.policy.pinned.on_success if record.step else node.policy.on_success


def without_past_reboot(observed: Observed, record: NodeRecord) -> Observed:
    """A new boot proves that the reboot's Pod can do no more, long before the kubelet says so."""
    if not record.in_step or record.step not in (Step.VERIFY, Step.UNCORDON, Step.SETTLE):
        return observed
    past = {job.uid for job in observed.jobs if job.step is Step.REBOOT}
    jobs = tuple(job for job in observed.jobs if job.uid not in past)
    return replace(
        observed, jobs=jobs, pods=tuple(p for p in observed.pods if p.job_uid not in past)
    )


def must_go(job: JobFacts, view: StepView) -> bool:
    """The finished Jobs of the node's earlier steps stay, for their logs."""
    record, node = view.record, view.node
    if job not in node.jobs or is_superseded(job, record):
        return True
    if job.step in (view.step, record.resumes_at):
        return False
    # A script that reboots is left to do so.
    is_rebooting = view.step is Step.REBOOT and view.reboot.by_job and not view.has_rebooted
    return job.finished is None and not is_rebooting


def is_superseded(job: JobFacts, record: NodeRecord) -> bool:
    """Whether a Job is of another run or attempt than those of a node's maintenance."""
    return job.step is None or (job.run, job.attempt) != (record.run, record.attempt_of(job.step))


def awaited(view: StepView) -> Cause:
    """What the step waits for. It has a reason only if something is wrong."""
    record, progress = view.record, view.progress
    if view.obstacle.reason not in (*_ORDINARY_WAITS, NOT_READY):
        return view.obstacle
    if record.phase is Phase.RETRYING:
        return Cause("WaitingToRetry", causes.describe_failure(record))
    if view.step is Step.DRAIN and progress:
        return Cause(message=progress.remaining)
    if view.is_rebooting:
        what = "the node to be Ready" if view.has_rebooted else "a new boot id"
        return Cause(message=f"waiting for {what}")
    if view.step is Step.SETTLE:
        return Cause(message=f"the node must {'stay' if view.is_ready else 'become'} Ready")
    return Cause(message=f"waiting for Job {view.job.name}" if view.job else "")


def step_failure(record: NodeRecord, job: JobFacts | None, node: NodeView) -> Cause:
    """The claim keeps the message. Until it is written, the drain or the Job gives it."""
    if node.claim and (node.claim.reason, node.claim.run) == (record.reason, record.run):
        return Cause(record.reason, node.claim.message)
    message, drain = _FAILURES.get(record.reason, ""), node.observed.drain
    if record.reason == steps.DRAIN_BLOCKED and drain and drain.remaining:
        message = drain.remaining
    elif record.stuck and node.obstacle.reason == record.reason:
        message = node.obstacle.message
    elif job and job.finished and not job.succeeded:
        message = "; ".join(filter(None, [message, causes.failure_of(job, node.observed).message]))
        if record.reason == steps.CHECK_FAILED and (output := StepView(record, node).output):
            message += PRINTED + " ".join(output.split())[-_LONGEST_OUTPUT:]
    elif not message:
        code = record.exit_code
        message = f"exited with code {code}" if code else f"ended in {record.reason}"
    return Cause(record.reason, f"{record.step}: {message}" if record.step else message)


def passed_over(node: NodeView) -> Cause:
    """Why a node that has not begun cannot, for someone else's sake."""
    facts, settings = node.observed.node, node.policy.spec.maintenance
    if facts is None:
        return Cause()
    # Any script waits for another owner's steps, since a reboot would cut it short.
    if (claim := facts.claim) and not node.claim and (settings or facts.is_in_maintenance):
        reason = "Lock" if settings and claim.lock == settings.lock else "Blocked"
        return Cause(reason, f"is claimed by {claim.owner}")
    if settings is None:
        return Cause()
    if node.claim and not facts.ready:
        return Cause("Blocked", f"was left in {node.claim.step}, and is not Ready yet")
    if node.awaits_control_plane:
        down = node.policy.control_plane_down
        return Cause(NODES_UNAVAILABLE, f"waits for the control-plane node {down}, which is down")
    return Cause("Blocked", why) if (why := node.observed.blocked_by) else Cause()

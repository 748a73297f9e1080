"""What is left to do once a node's steps are over: `onSuccess`, a cleanup, and its claim's end."""

import math

from msgspec.structs import replace

from api.claim import Claim
from api.reasons import TEARDOWNS, UNSETTLED, Reason
from api.spec import OnSuccess
from api.steps import Step
from controller.maintenance.job_step import output_of
from controller.maintenance.steps.run import may_have_begun
from controller.nodes import causes
from controller.nodes.actions import Action, ApplyOnSuccess, EndClaim
from controller.nodes.causes import PRINTED
from controller.nodes.view import NodeView
from controller.store.records import FINISHED, NodePhase, NodeRecord

# The Pod of a script that never began gets this long to go, before its node stays cordoned.
_LAST_POD_SECONDS = 120
_LONGEST_OUTPUT = 200
_FAILURES: dict[str, str] = {
    Reason.DRAIN_BLOCKED: "a Pod could not be evicted",
    Reason.REBOOT_TIMED_OUT: "the node has not come back Ready with a new boot id",
    Reason.NODE_LOST: "the node was deleted",
    Reason.ON_SUCCESS_REFUSED: "its work is done, but the Node could not be changed",
    Reason.RELEASED: "the node was released",
    Reason.NODE_NOT_READY: "the node has not stayed Ready",
    Reason.WORKLOADS_NOT_RECOVERED: "its workloads have not recovered",
    Reason.JOB_VANISHED: "its Job vanished before it gave a result",
    Reason.RESULT_UNKNOWN: "its Job or its Pod was removed before its result was seen",
    Reason.POD_NOT_CREATED: "its Job or its Pod could not be made",
    **dict.fromkeys(TEARDOWNS, "cut short"),
}


def may_be_touched(node: NodeView) -> bool:
    """Says whether a script may have begun. Even after a failure one can, until its Pod is gone."""
    if node.record.phase is not NodePhase.FAILED:  # A kubelet that restarts can erase this.
        pods = node.observed.pods_of(node.job) if node.job and node.step is Step.RUN else []
        return any(pod.began for pod in pods)
    if node.claim is None or node.claim.reason:
        return True  # The record's flag has served its purpose.
    return node.claim.step is Step.RUN and node.all_seen and may_have_begun(node)


def await_on_success(node: NodeView) -> NodeRecord:
    """Waits until the Node shows `onSuccess`, for at most the stuck timeout."""
    record, facts, changes = node.record, node.facts, _on_success(node)
    tainted = facts and changes and any(t.key in changes.remove_taints for t in facts.taints)
    unlabelled = facts and changes and not changes.labels.items() <= facts.labels.items()
    if not (tainted or unlabelled):
        return replace(record, awaits_on_success=False, since=0)
    record = replace(record, since=record.since or math.ceil(node.now))
    if node.policy.invalid or not node.timed_out(max(record.since, node.policy.started)):
        return record
    record = replace(record, awaits_on_success=False, since=0, run=node.policy.run)
    return replace(record, phase=NodePhase.FAILED, reason=Reason.ON_SUCCESS_REFUSED)


def timers(node: NodeView) -> list[float]:
    record = node.record
    if record.awaits_on_success:
        return node.timeouts(max(record.since, node.policy.started))
    since = record.untouched and record.phase in FINISHED and node.leftovers_since
    return [since + _LAST_POD_SECONDS] if since else []


def owes_cleanup(node: NodeView) -> bool:
    """Says whether a node goes back into service without having come to `Cleanup` as a step."""
    record, claim, policy = node.record, node.claim, node.policy
    if not (claim and claim.cleanup and node.settings.cleanup) or claim.reason or node.in_step:
        return False
    if record.step is Step.CLEANUP or claim.revision != policy.pinned.revision:
        return False
    if record.reason == Reason.NODE_NOT_READY:
        return False
    if not claim.step.is_unverified:
        return True
    is_quiet = not (_awaits_old_pod(node) or causes.leftover(node.observed))
    return record.untouched and record.phase is NodePhase.FAILED and is_quiet


def cleanup_view(node: NodeView, claim: Claim) -> NodeView:
    """Returns the node as if it were in `Cleanup`, while its own record keeps its result.

    The claim stands in for a stored record: it names the step before that step's Job is resumed.
    """
    phase = NodePhase.RUNNING if claim.step is Step.CLEANUP else NodePhase.STARTING
    record = NodeRecord(attempts=node.record.attempts, run=claim.run, withdrawn=claim.cleanup - 1)
    return node.with_record(record.at_step(Step.CLEANUP, phase, node.record.since))


def actions(node: NodeView, message: str, cleanup: NodeView) -> tuple[Action, ...]:
    """Returns the writes that are due. `message` says why the node failed, if it did.

    `cleanup` is the node after its `Cleanup`, if it had one.
    """
    record, facts, changes = node.record, node.facts, _on_success(node)
    due: list[Action] = []
    if facts and record.awaits_on_success and changes and not node.policy.invalid:
        due.append(ApplyOnSuccess(facts, changes))
    if facts and node.claim and not node.claim.reason and node.policy.caught_up:
        failure = None
        if cleanup.record.step is Step.CLEANUP:
            failure = why_failed(cleanup).partition(PRINTED)[0] if cleanup.record.reason else ""
        if not (record.phase is NodePhase.FAILED and record.step):
            has_ended = record.phase is NodePhase.SUCCEEDED or record.withdrawn
            why = "the spec has changed" if has_ended else "its owner's status was lost"
            due.append(EndClaim(facts, Reason.INTERRUPTED, why, cleanup_failure=failure))
        elif failure is not None or not _awaits_old_pod(node):
            step = record.step if record.step.is_unverified or record.reason in UNSETTLED else None
            untouched = record.untouched and not causes.leftover(node.observed)
            by_job, public = node.settings.reboots_by_job, message.partition(PRINTED)[0]
            due.append(EndClaim(facts, record.reason, public, step, by_job, untouched, failure))
    return tuple(due)


def why_failed(node: NodeView) -> str:
    """Returns the claim's message or, until that is written, the drain's or the Job's."""
    record, job, progress = node.record, node.job, node.observed.progress
    if node.claim and (node.claim.reason, node.claim.run) == (record.reason, record.run):
        return node.claim.message
    message = _FAILURES.get(record.reason, "")
    is_polled = record.reason in (Reason.DRAIN_BLOCKED, Reason.WORKLOADS_NOT_RECOVERED)
    if is_polled and progress and progress.remaining:
        message = progress.remaining
    elif record.stuck and node.stall.reason == record.reason:
        message = node.stall.message
    elif job and job.finished and not job.succeeded:
        message = "; ".join(filter(None, [message, causes.failure_of(job, node.observed).message]))
        is_check = record.step in (Step.CHECK, Step.REBOOT_CHECK)
        if is_check and record.reason == node.step.failure_reason and (output := output_of(node)):
            message += PRINTED + " ".join(output.split())[-_LONGEST_OUTPUT:]
    elif not message:
        code = record.exit_code
        message = f"exited with code {code}" if code else f"ended in {record.reason}"
    if record.reason in (Reason.NODE_LOST, Reason.RELEASED) and node.settings.cleanup:
        message += ", so it gets no cleanup"
    return f"{record.step}: {message}" if record.step else message


def _on_success(node: NodeView) -> OnSuccess | None:
    return node.policy.pinned.on_success if node.record.step else node.policy.on_success


def _awaits_old_pod(node: NodeView) -> bool:
    """Says whether a failed node is put back once its Job is gone, if no script begins by then."""
    if not (node.record.untouched and node.claim and node.claim.step is Step.RUN):
        return False
    if not node.all_seen or node.running:
        return True
    since = node.leftovers_since
    is_over = since is None or node.unreachable_since or node.is_past(since + _LAST_POD_SECONDS)
    return not is_over

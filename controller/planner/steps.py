"""Every way in which a node goes from one step of maintenance to another.

A step with a Job is `Starting` until that is seen, and then `Running`. Any other is `Running`.
"""

import math

from msgspec.structs import replace

from api.claim import Claim
from api.spec import Maintenance
from api.steps import Step
from controller.planner import causes
from controller.planner.causes import Cause
from controller.planner.node_view import NodeView
from controller.planner.run import DEADLINE_EXCEEDED
from controller.planner.step_view import StepView
from controller.planner.transitions import retry_time
from controller.store.records import NodePhase as Phase
from controller.store.records import NodeRecord, storable

DRAIN_BLOCKED, REBOOT_TIMED_OUT, VERIFY_FAILED = "DrainBlocked", "RebootTimedOut", "VerifyFailed"
CHECK_FAILED, NODE_LOST, RELEASED = "CheckFailed", "NodeLost", "Released"
# These failures are no answer from a step's command.
_NOT_THE_COMMANDS = (causes.RESULT_UNKNOWN, *causes.DISRUPTIONS)
# These are never a shutdown's doing, or cannot be shown to be.
_NO_SHUTDOWNS = ("OOMKilled", "StartError", "Preempting", DEADLINE_EXCEEDED, causes.RESULT_UNKNOWN)


def steps_of(settings: Maintenance) -> list[Step]:
    optional = {
        Step.CHECK: settings.needed,
        Step.DRAIN: settings.drain,
        Step.REBOOT: settings.reboot,
        Step.VERIFY: settings.verify,
    }
    return [step for step in Step if optional.get(step, True)]


def begin(
    record: NodeRecord,
    claim: Claim | None,
    settings: Maintenance,
    uid: str,
    revision: str,
    run: int,
    now: float,
) -> NodeRecord:
    """The record of a node that gets a slot. One that was left out of service goes on."""
    step = Step.CHECK
    if claim:
        # The run of a new object is one of all nodes, and so runs a failed node's script again.
        step = Step.RUN if claim.uid != uid and claim.has_failed else claim.step
        step = (record.resumes_at or step) if claim.revision == revision else Step.RUN
    began = replace(_before_its_steps(record), run=run, stage=record.stage)
    return _enter(began, step, settings, now)


def advance(record: NodeRecord, node: NodeView) -> NodeRecord:
    """Takes a node that is in maintenance as far as it can go."""
    record = _recover(record, node)
    while record.in_step and (after := _transition(StepView(record, node))) != record:
        record = after
    if record.untouched and _may_be_touched(record, node):
        return replace(record, untouched=False)
    return record


def _recover(record: NodeRecord, node: NodeView) -> NodeRecord:
    """A node goes on from its claim, if the status that had it in that step is lost or replaced."""
    claim, policy, facts = node.claim, node.policy, node.observed.node
    settings = policy.pinned.maintenance
    if not (claim and facts and settings and policy.is_open) or policy.invalid:
        return record
    is_forgotten = record.phase is Phase.PENDING and not (record.resumes_at or record.withdrawn)
    if claim.has_failed or not (is_forgotten and claim.revision == policy.pinned.revision):
        return record
    # A new object runs every script. It spares only a node that awaits the steps after that.
    is_past_run = Step.RUN.is_before(claim.step) and claim.uid != policy.uid
    is_drained = facts.unschedulable or not claim.step.is_cordoned
    if not (policy.status_lost or (is_past_run and is_drained)):
        return record
    runs = [job.attempt for job in node.jobs if (job.step, job.run) == (Step.RUN, claim.run)]
    attempts = max(runs, default=1)
    if claim.step is Step.RUN:  # Its Job may have run, so no other is made.
        found = NodeRecord(attempts=attempts, run=claim.run)
        return _begin_step(found, Step.RUN, Phase.RUNNING, node.now)
    if claim.step.is_before(Step.RUN):
        found = NodeRecord(run=claim.run, untouched=True)
        return _enter(found, Step.DRAIN, settings, node.now)
    return _enter(NodeRecord(attempts=attempts, run=claim.run), claim.step, settings, node.now)


def _may_be_touched(record: NodeRecord, node: NodeView) -> bool:
    """Whether a script may have begun. Even after a failure one can, until its Pod is gone."""
    claim = node.claim
    if record.phase is not Phase.FAILED:  # A kubelet that restarts can erase this from the Pod.
        job = node.current_job(record) if record.step is Step.RUN else None
        return bool(job and any(pod.began for pod in node.observed.pods_of(job)))
    if claim is None or claim.reason:
        return True  # The flag has served its purpose.
    return claim.step is Step.RUN and node.all_seen and StepView(record, node).may_have_begun


def _transition(view: StepView) -> NodeRecord:
    """Takes the first way that applies, or returns the record as it is."""
    record, node, step = view.record, view.node, view.step
    is_claimed = view.has_claim and step is not Step.CORDON
    if node.is_deleted:
        return _fail(view, NODE_LOST) if view.has_claim else _withdraw(view)
    if view.is_claimed_by_another and not is_claimed:
        return _withdraw(view)
    if is_claimed and node.claim is None and node.policy.caught_up:
        return _fail(view, RELEASED)
    if record.phase is Phase.STARTING and view.job:
        since = math.ceil(node.now) if step is Step.REBOOT else record.since
        return replace(record, phase=Phase.RUNNING, since=since, retry_at=0)
    if (after := _outcome(view)) is not None:
        return after
    if view.needs_another_drain and not node.policy.teardown:
        return replace(
            _begin_step(_timed(view), Step.DRAIN, Phase.RUNNING, node.now), resumes_at=step
        )
    if view.is_tentative:
        return _withdraw(view) if view.time_is_up else record
    # Deleting a Job cancels no reboot, and a node that is verified is put back in any case.
    is_too_late = step in (Step.UNCORDON, Step.SETTLE) or (step is Step.REBOOT and _is_named(view))
    if node.policy.teardown and not is_too_late:
        return _fail(view, node.policy.teardown)
    if step is not Step.UNCORDON and node.timed_out(view.obstacle.since):
        return _fail(view, view.obstacle.reason, stuck=True)
    if record.phase is Phase.RETRYING and record.retry_at <= node.now:
        return replace(record, phase=Phase.STARTING, attempts=record.attempts + 1)
    return record


def _outcome(view: StepView) -> NodeRecord | None:
    """What the step itself has come to, if anything."""
    record, node, failure, progress = view.record, view.node, view.failure, view.progress
    match view.step:
        case Step.CHECK | Step.RUN | Step.VERIFY if view.has_succeeded:
            return _go_on(view)
        case Step.CHECK if failure and view.means_not_needed(failure):
            return _go_on(StepView(replace(record, not_needed=True), node))
        case Step.CHECK | Step.VERIFY if failure and failure.reason in _NOT_THE_COMMANDS:
            return _fail(view, failure.reason)
        case Step.CHECK if failure:
            return _fail(view, CHECK_FAILED, failure.exit_code)

        case Step.CORDON if view.is_on_node:
            return _go_on(StepView(replace(record, untouched=True), node))
        case Step.UNCORDON if view.is_on_node:
            return _go_on(view)

        case Step.DRAIN if progress and not progress.remaining:
            return _after_drain(StepView(replace(record, drained=view.cordons), node))
        case Step.DRAIN if progress and (progress.refused or progress.at >= (view.until or 0)):
            return _fail(view, DRAIN_BLOCKED)

        case Step.RUN if view.script_has_rebooted and _has_not_run(view):
            return _fail(view, record.reason or causes.NODE_REBOOTED, record.exit_code)
        case Step.RUN if view.reboot.by_job and _was_cut_off(view, failure):
            return _go_on(view)
        case Step.RUN if failure and record.phase is Phase.RUNNING:
            return _retry(view, failure)

        case Step.REBOOT if view.has_rebooted and view.is_ready:
            return _fail(view, node.policy.teardown) if node.policy.teardown else _go_on(view)
        case Step.RUN | Step.REBOOT if view.is_rebooting and view.time_is_up:
            return replace(_fail(view, REBOOT_TIMED_OUT), step=Step.REBOOT)

        case Step.VERIFY if failure:
            return _fail(view, VERIFY_FAILED, failure.exit_code)
        case Step.CHECK | Step.RUN | Step.VERIFY if view.has_vanished:
            return _fail(view, causes.why_no_result(view.job, node.observed))

        case Step.SETTLE if view.is_on_node and view.time_is_up:
            return _go_on(view)
    return None


def _is_named(view: StepView) -> bool:
    """Whether the step has begun, or the claim says that it has."""
    claim = view.node.claim
    return view.record.phase is Phase.RUNNING or bool(claim and claim.step is view.step)


def _has_not_run(view: StepView) -> bool:
    """Of this attempt's script, which would do nothing on another boot than the one it is told."""
    job = view.job
    if view.record.phase is not Phase.RUNNING:
        return True
    return bool(job and (job.unrecorded or causes.cannot_begin(job, view.node.observed)))


def _was_cut_off(view: StepView, failure: Cause | None) -> bool:
    """Whether a shutdown may have ended the script. It does so by a signal, or by an eviction."""
    if failure is None:
        if view.has_vanished:
            why = causes.why_no_result(view.job, view.node.observed)
            return view.has_rebooted and why == causes.JOB_VANISHED
        return view.script_is_overdue
    if failure.reason in causes.DISRUPTIONS:
        # Only its message tells a kubelet's eviction for a shutdown from one for pressure.
        was_removed = failure.reason == "PodDeleted" and (view.has_rebooted or not view.is_ready)
        return was_removed or "shutdown" in failure.message
    own_exit = failure.reason == "Error" and 0 < failure.exit_code < 128
    never_ran = view.job and not causes.has_begun(view.job, view.node.observed)
    return not (own_exit or never_ran or failure.reason in _NO_SHUTDOWNS)


def _after_drain(view: StepView) -> NodeRecord:
    if (step := view.record.resumes_at) is None:
        return _go_on(view)
    return _begin_step(_timed(view), step, Phase.STARTING, view.node.now)


def _go_on(view: StepView) -> NodeRecord:
    record, settings = _timed(view), view.settings
    if view.step is Step.RUN:
        record = replace(record, untouched=False)
    if view.step is Step.SETTLE or (record.not_needed and not _verifies_next(view)):
        record = replace(record, earlier_failure="", goes_last=False)
        return replace(record, phase=Phase.SUCCEEDED, since=0, awaits_on_success=True)
    steps = list(Step)
    following = Step.VERIFY if record.not_needed else steps[steps.index(view.step) + 1]
    return _enter(replace(record, reason="", exit_code=0), following, settings, view.node.now)


def _verifies_next(view: StepView) -> bool:
    return view.step is Step.CHECK and view.settings.verify is not None


def _enter(record: NodeRecord, step: Step, settings: Maintenance, now: float) -> NodeRecord:
    """Or the first step after it that the settings ask for."""
    steps = list(Step)
    step = next(each for each in steps[steps.index(step) :] if each in steps_of(settings))
    with_command = step is Step.REBOOT and settings.reboot and settings.reboot.command
    has_job = with_command or step in (Step.CHECK, Step.RUN, Step.VERIFY)
    record = replace(record, attempts=record.attempts + (step is Step.RUN))
    return _begin_step(record, step, Phase.STARTING if has_job else Phase.RUNNING, now)


def _begin_step(record: NodeRecord, step: Step, phase: Phase, now: float) -> NodeRecord:
    times = {"since": math.ceil(now), "retry_at": 0, "waiting_since": 0}
    return replace(record, phase=phase, step=step, resumes_at=None, **times)


def _retry(view: StepView, failure: Cause) -> NodeRecord:
    record, job, began = view.record, view.job, view.may_have_begun
    has_retries = record.attempts <= view.node.policy.pinned.max_retries
    # A script that was cut short may have asked for its reboot already.
    may_reboot = view.reboot.by_job and began and failure.reason in causes.DISRUPTIONS
    is_final = may_reboot or failure.reason == causes.RESULT_UNKNOWN
    if is_final or not (has_retries and job and job.finished):
        return _fail(view, failure.reason, failure.exit_code)
    record = replace(record, untouched=record.untouched and not began)
    retry_at = retry_time(record.attempts, job.finished)
    cause = {"reason": storable(failure.reason), "exit_code": failure.exit_code}
    return replace(record, phase=Phase.RETRYING, retry_at=retry_at, **cause)


def _withdraw(view: StepView) -> NodeRecord:
    return replace(_before_its_steps(view.record), withdrawn=view.record.withdrawn + 1)


def _before_its_steps(record: NodeRecord) -> NodeRecord:
    """What a node's record keeps when it begins, or goes back to waiting."""
    earlier = {"earlier_failure": record.earlier_failure, "goes_last": record.goes_last}
    kept = NodeRecord(attempts=record.attempts, run=record.run, withdrawn=record.withdrawn)
    return replace(kept, **earlier)


def _fail(view: StepView, reason: str, exit_code: int = 0, stuck: bool = False) -> NodeRecord:
    cause = {"reason": storable(reason), "exit_code": exit_code, "stuck": stuck}
    record = replace(_timed(view), earlier_failure="", goes_last=False, **cause)
    return replace(record, phase=Phase.FAILED, run=view.node.policy.run, since=0, retry_at=0)


def _timed(view: StepView) -> NodeRecord:
    record = view.record
    return replace(record, seconds=record.seconds + max(0, math.ceil(view.node.now) - record.since))

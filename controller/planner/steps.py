"""Every way in which a node goes from one step of maintenance to another.

A step with a Job is `Starting` until that is seen, and then `Running`. Any other is `Running`.
"""

import math

from msgspec.structs import replace

from api.claim import Step
from api.spec import Maintenance
from controller.cache.facts import NodeFacts
from controller.planner import causes
from controller.planner.causes import Cause
from controller.planner.node_view import NodeView
from controller.planner.step_view import StepView
from controller.planner.transitions import retry_time
from controller.store.records import NodePhase as Phase
from controller.store.records import NodeRecord, storable

DRAIN_BLOCKED, REBOOT_TIMED_OUT, VERIFY_FAILED = "DrainBlocked", "RebootTimedOut", "VerifyFailed"
NODE_LOST, RELEASED = "NodeLost", "Released"
#: The reasons of a claim whose owner, or its status, went in the middle of a step.
OWNER_DELETED, INTERRUPTED = "OwnerDeleted", "Interrupted"


def steps_of(settings: Maintenance) -> list[Step]:
    optional = {
        Step.CHECK: settings.needed,
        Step.DRAIN: settings.drain,
        Step.REBOOT: settings.reboot,
        Step.VERIFY: settings.verify,
    }
    return [step for step in Step if optional.get(step, True)]


def begin(
    record: NodeRecord, node: NodeFacts, settings: Maintenance, revision: str, run: int, now: float
) -> NodeRecord:
    """The record of a node that gets a slot. One that was left out of service goes on."""
    step = Step.CHECK
    if claim := node.claim:
        step = claim.step if claim.revision == revision else Step.RUN
    began = NodeRecord(attempts=record.attempts, run=run, withdrawn=record.withdrawn)
    return _enter(replace(began, stage=record.stage), step, settings, now)


def advance(record: NodeRecord, node: NodeView) -> NodeRecord:
    """Takes a node that is in maintenance as far as it can go."""
    record = _recover(record, node)
    while record.in_step and (after := _transition(StepView(record, node))) != record:
        record = after
    return record


def _recover(record: NodeRecord, node: NodeView) -> NodeRecord:
    """After the status was lost, a `Run` that the claim names still counts."""
    claim, policy = node.claim, node.policy
    if not (claim and claim.step is Step.RUN and claim.reason in ("", OWNER_DELETED)):
        return record
    may_go_on = policy.is_open and policy.pinned.maintenance and not policy.invalid
    if record.phase is not Phase.PENDING or not may_go_on:
        return record
    wanted = Step.RUN, claim.run, policy.pinned.revision, policy.run_id
    for job in node.jobs:
        counts = (job.step, job.run, job.revision, job.trigger and job.trigger.run_id) == wanted
        if counts and (job.running or job.succeeded) and not job.unrecorded:
            since = math.ceil(node.now)
            return NodeRecord(Phase.RUNNING, job.attempt, run=job.run, step=Step.RUN, since=since)
    return record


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
    is_too_late = step is Step.UNCORDON or (
        step is Step.REBOOT and (view.is_rebooting or view.is_on_node)
    )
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
        case Step.CHECK if failure and (failure.reason, failure.exit_code) == ("Error", 1):
            return _go_on(StepView(replace(record, not_needed=True), node))
        case Step.CHECK if failure:
            return _fail(view, failure.reason, failure.exit_code)

        case Step.CORDON | Step.UNCORDON if view.is_on_node:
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
            return _fail(view, causes.JOB_VANISHED)

        case Step.SETTLE if view.is_on_node and view.time_is_up:
            return _go_on(view)
    return None


def _has_not_run(view: StepView) -> bool:
    """Of this attempt's script, which would do nothing on another boot than the one it is told."""
    job = view.job
    if view.record.phase is not Phase.RUNNING:
        return True
    return bool(job and (job.unrecorded or causes.cannot_begin(job, view.node.observed)))


def _was_cut_off(view: StepView, failure: Cause | None) -> bool:
    """A shutdown ends a script by a signal, or by an eviction. Only its own exit is a failure."""
    if failure is None:
        return view.script_is_overdue or (view.has_rebooted and view.has_vanished)
    own_exit = failure.reason == "Error" and 0 < failure.exit_code < 128
    never_ran = view.job and not causes.has_begun(view.job, view.node.observed)
    return not (own_exit or never_ran or failure.reason in ("OOMKilled", "StartError"))


def _after_drain(view: StepView) -> NodeRecord:
    if (step := view.record.resumes_at) is None:
        return _go_on(view)
    return _begin_step(_timed(view), step, Phase.STARTING, view.node.now)


def _go_on(view: StepView) -> NodeRecord:
    record, settings = _timed(view), view.settings
    if view.step is Step.SETTLE or (record.not_needed and not _verifies_next(view)):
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
    record, job = view.record, view.job
    if record.attempts > view.node.policy.pinned.max_retries or not (job and job.finished):
        return _fail(view, failure.reason, failure.exit_code)
    retry_at = retry_time(record.attempts, job.finished)
    cause = {"reason": storable(failure.reason), "exit_code": failure.exit_code}
    return replace(record, phase=Phase.RETRYING, retry_at=retry_at, **cause)


def _withdraw(view: StepView) -> NodeRecord:
    record = view.record
    return NodeRecord(attempts=record.attempts, run=record.run, withdrawn=record.withdrawn + 1)


def _fail(view: StepView, reason: str, exit_code: int = 0, stuck: bool = False) -> NodeRecord:
    cause = {"reason": storable(reason), "exit_code": exit_code, "stuck": stuck}
    run = view.node.policy.run
    return replace(_timed(view), phase=Phase.FAILED, run=run, since=0, retry_at=0, **cause)


def _timed(view: StepView) -> NodeRecord:
    record = view.record
    return replace(record, seconds=record.seconds + max(0, math.ceil(view.node.now) - record.since))

"""The single step of a plain run: one Job, which gives its slot back between attempts."""

from msgspec.structs import replace

from api.reasons import Reason
from api.status import GangPhase
from controller.cache.facts import JobFacts
from controller.nodes import causes
from controller.nodes.causes import NO_CAUSE, Cause
from controller.nodes.machine import StepDefinition, Steps, fail, retry
from controller.nodes.view import POD_GRACE, NodeView
from controller.store.records import FINISHED, UNDER_WAY, NodeRecord
from controller.store.records import NodePhase as Phase


class PlainRun(StepDefinition):
    """Runs a node's one Job. It also has each node that is before or past its maintenance."""

    def awaits_job(self, node: NodeView) -> bool:
        return node.record.phase in (Phase.PENDING, Phase.RETRYING, Phase.STARTING)

    def on_job_seen(self, node: NodeView, job: JobFacts) -> NodeRecord:
        found = {"run": job.run, "attempts": job.attempt, "member": job.member}
        return replace(super().on_job_seen(node, job), process=0, **found)

    def on_success(self, node: NodeView) -> NodeRecord:
        # A member's success is good for `onSuccess` only once its whole gang has succeeded.
        awaits = bool(node.policy.on_success) and not node.record.member
        record = node.record.as_result(_seconds(node.job))
        return replace(record, phase=Phase.SUCCEEDED, awaits_on_success=awaits)

    def outcome(self, node: NodeView) -> NodeRecord | None:
        record, job = node.record, node.job
        if job and job.finished:
            return _after_failure(node, failure, job) if (failure := node.failure) else record
        if record.phase is Phase.RETRYING and not _may_retry(node):
            return replace(record, phase=Phase.FAILED, run=node.policy.run, retry_at=0)
        if record.phase is Phase.STARTING and node.all_seen and (after := _without_job(node)):
            return after
        if node.policy.teardown and self.can_be_torn_down(node):
            return None
        if _is_torn_down_with_gang(node):
            return replace(fail(node, Reason.GANG_FAILED), phase=Phase.RETRYING)
        if record.phase in (Phase.RUNNING, Phase.TERMINATING) and node.has_vanished:
            return _without_result(node)
        if record.phase is Phase.RUNNING and job and job.running and _gives_up_unwanted(node):
            return replace(record, phase=Phase.TERMINATING)
        return None

    def can_be_torn_down(self, node: NodeView) -> bool:
        if node.record.phase is Phase.PENDING:  # Its Job of an earlier run is cut short.
            return bool(node.running) and not _is_ruled_out(node)
        return node.record.phase in (Phase.STARTING, Phase.RUNNING) and not node.is_deleted

    def why_stalled(self, node: NodeView) -> Cause:
        if node.record.phase is Phase.RUNNING and node.job and node.job.running:
            return node.stall
        since = node.record.waiting_since
        return node.why_blocked._replace(since=since) if since and _is_blocked(node) else NO_CAUSE

    def is_waiting(self, node: NodeView) -> bool:
        return _is_unwanted(node) or _is_blocked(node)

    def timers(self, node: NodeView) -> list[float]:
        record, job = node.record, node.job
        silent = node.unreachable_since if node.out_of_service else None
        ends = node.timeouts(record.waiting_since, node.stall.since, node.leftovers_since, silent)
        if _is_unwanted(node):
            ends.append(node.waiting_since + POD_GRACE)
        if record.phase in UNDER_WAY and job and job.finished:
            ends.append(job.finished + POD_GRACE)
        return ends

    def must_go(self, node: NodeView, job: JobFacts) -> bool:
        record, policy = node.record, node.policy
        is_current = node.job is not None and job.uid == node.job.uid
        if node.is_deleted or job not in node.jobs:
            return True
        if job.finished is not None:
            is_earlier = node.is_superseded(job) if record.step else not is_current
            expired = policy.job_ttl is not None and job.finished + policy.job_ttl <= node.now
            is_done_with = policy.may_clean_up and (expired or not node.eligibility.keeps)
            is_recorded = not (is_current and record.phase in UNDER_WAY)
            return is_recorded and (is_done_with or (is_earlier and record.phase in FINISHED))
        # A deadline, an abort, a stuck node and a duplicate Job all end here.
        is_over = record.phase in (*FINISHED, Phase.TERMINATING)
        if is_over or job.unrecorded or job is not node.running:
            return True
        if is_current:
            return False
        # A Job of an earlier run is left to finish, if it can. A gang's member cannot alone.
        is_stuck = node.timed_out(node.stall.since) or causes.cannot_begin(job, node.observed)
        is_stopped = policy.spec.abort or bool(policy.teardown)
        return bool(job.member) or is_stuck or is_stopped or _gives_up_unwanted(node)


PLAIN_RUN: Steps = {None: PlainRun()}


def _after_failure(node: NodeView, failure: Cause, job: JobFacts) -> NodeRecord:
    if failure.reason == Reason.RESULT_UNKNOWN:
        return fail(node, failure.reason)
    if node.is_deleted and failure.reason in causes.DISRUPTIONS:
        return _lose(node.record)
    return retry(replace(node.record, seconds=_seconds(job)), failure, job.finished or 0)


def _may_retry(node: NodeView) -> bool:
    record, policy = node.record, node.policy
    has_retries = record.attempts - record.vanished - record.terminated <= policy.spec.max_retries
    if record.member:
        has_retries = policy.gang_phase is GangPhase.RETRYING
    if not (has_retries and policy.is_open):
        return False
    if record.reason == Reason.GANG_FAILED:
        return True  # If it cannot run again, it is left out and has not failed.
    if node.is_deleted or node.is_excluded:
        return False
    return not _is_ruled_out(node) or record.retry_at > node.now


def _without_job(node: NodeView) -> NodeRecord | None:
    """Decides on a stored start that has no Job. None leaves it to be sent, or sent again."""
    record, policy = node.record, node.policy
    if node.observed.traced == (record.run, record.attempts) and not node.is_deleted:
        return fail(node, Reason.RESULT_UNKNOWN)
    # The Job of another process's start may have come and gone. Such a start outlasts a
    # suspension, so that repeating it is reported and counted.
    is_inherited = policy.process not in (0, record.process)
    if _is_ruled_out(node) or not policy.is_open or not (policy.starts_nodes or is_inherited):
        return _requeue(replace(record, attempts=record.attempts - 1))
    if is_inherited and (record.vanished or record.repeated):
        return fail(node, Reason.JOB_VANISHED)
    return None


def _without_result(node: NodeView) -> NodeRecord:
    """Decides on a Job that has vanished. It is repeated once, if its script cannot have ended."""
    record, job = node.record, node.job
    if node.is_deleted and record.phase is Phase.RUNNING:
        never_ran = job and causes.cannot_begin(job, node.observed)
        return _requeue(record) if never_ran else _lose(record)
    if not node.is_deleted and causes.why_no_result(job, node.observed) is Reason.RESULT_UNKNOWN:
        return fail(node, Reason.RESULT_UNKNOWN)
    if record.phase is Phase.TERMINATING:
        return _requeue(replace(record, terminated=record.terminated + 1))
    if record.vanished or record.repeated or record.member:
        return fail(node, Reason.JOB_VANISHED)
    return _requeue(replace(record, vanished=1))


def _requeue(record: NodeRecord) -> NodeRecord:
    """Ends an attempt that gave no result, so a failure before it still stands."""
    return replace(record, phase=Phase.RETRYING if record.reason else Phase.PENDING)


def _lose(record: NodeRecord) -> NodeRecord:
    return replace(record, phase=Phase.RETRYING if record.reason else Phase.LOST)


def _seconds(job: JobFacts | None) -> int:
    return max(0, int(job.finished - job.created)) if job and job.finished else 0


def _is_torn_down_with_gang(node: NodeView) -> bool:
    """Spares a member whose Pod has ended by itself, since its Job is about to give a result."""
    is_at_work = node.record.member and node.record.phase is not Phase.RETRYING
    if not is_at_work or node.policy.gang_phase not in (GangPhase.RETRYING, GangPhase.FAILED):
        return False
    has_ended = node.job and any(pod.finished for pod in node.observed.pods_of(node.job))
    return not (has_ended or node.is_deleted)


def _is_ruled_out(node: NodeView) -> bool:
    """Says whether the node is not eligible. An invalid spec only holds a node back."""
    return node.is_deleted or (bool(node.eligibility.reason) and not node.policy.invalid)


def _is_blocked(node: NodeView) -> bool:
    """Says whether only something that is left on the node keeps it from going on."""
    if node.running or node.record.retry_at > node.now or not node.why_blocked.reason:
        return False
    is_owed = node.record.phase in (Phase.RUNNING, Phase.TERMINATING) or not node.eligibility.reason
    return is_owed and node.policy.starts_nodes and not node.is_excluded


def _is_unwanted(node: NodeView) -> bool:
    """Says whether the node stopped matching before the script of its running Job began."""
    job = node.running
    return bool(job and not node.eligibility.keeps and not causes.has_begun(job, node.observed))


def _gives_up_unwanted(node: NodeView) -> bool:
    """Waits first, since a script can be seen to relabel its node before it is seen to run."""
    return _is_unwanted(node) and node.is_past(node.waiting_since + POD_GRACE)

"""Every way in which a node goes from one phase to another. docs/architecture.md draws them."""

import math

from msgspec.structs import replace

from controller.cache.facts import JobFacts
from controller.planner import causes
from controller.planner.node_view import NodeView
from controller.planner.run import GANG_FAILED, GangPhase
from controller.store.records import FINISHED, NodeRecord, storable
from controller.store.records import NodePhase as Phase

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 300


def transition(record: NodeRecord, node: NodeView) -> NodeRecord:
    """Takes the first step that applies, or returns the record in the phase that it has."""
    policy, job = node.policy, node.current_job(record)
    # The Job will give no result: it is deleted, and no Pod of it may yet finish.
    no_result = node.all_seen and not (job and node.may_finish(job))
    ran_again = record.vanished or record.repeated
    is_traced = node.observed.traced == (record.run, record.attempts)
    match record.phase:
        case Phase.PENDING | Phase.RETRYING | Phase.STARTING if job:
            found = {"run": job.run, "attempts": job.attempt, "member": job.member}
            return replace(record, phase=Phase.RUNNING, retry_at=0, **found)
        case Phase.RUNNING | Phase.TERMINATING if job and node.is_unproven(job):
            return _fail(record, node, causes.RESULT_UNKNOWN)
        case Phase.RUNNING | Phase.TERMINATING if job and job.finished:
            return record if node.awaits_pods(job) else _finish(record, job, job.finished, node)
        case Phase.FAILED if job and job.finished and record.reason == causes.BACKOFF_LIMIT:
            return _with_cause(record, job, node)  # The Pod's event can come after the Job's.

        case Phase.RETRYING if not _may_retry(record, node):
            return replace(record, phase=Phase.FAILED, run=policy.run, retry_at=0)

        case Phase.STARTING if node.all_seen and is_traced and not node.is_deleted:
            return _fail(record, node, causes.RESULT_UNKNOWN)
        case Phase.STARTING if node.all_seen and _withdraws_start(record, node):
            return _requeue(replace(record, attempts=record.attempts - 1))  # It made no Job.
        case Phase.STARTING if node.all_seen and node.is_inherited(record) and ran_again:
            return _fail(record, node, causes.JOB_VANISHED)
        case Phase.STARTING | Phase.RUNNING if policy.teardown and not node.is_deleted:
            return _fail(record, node, policy.teardown)
        case Phase.PENDING if policy.teardown and node.running and not node.is_ruled_out:
            return _fail(record, node, policy.teardown)  # Its Job of an earlier run is cut short.
        case Phase.PENDING | Phase.STARTING | Phase.RUNNING | Phase.TERMINATING if (
            node.is_torn_down_with_gang(record, job) and not node.is_deleted
        ):
            torn_down = _fail(record, node, GANG_FAILED)
            return replace(torn_down, phase=Phase.RETRYING)

        case Phase.RUNNING if node.is_deleted and no_result:
            never_ran = job and causes.cannot_begin(job, node.observed)
            return _requeue(record) if never_ran else _lose(record)
        case Phase.RUNNING if job and job.running and node.gives_up_unwanted:
            return replace(record, phase=Phase.TERMINATING)
        case Phase.RUNNING if job and job.running and node.is_stuck:
            return _fail(record, node, node.obstacle.reason, stuck=True)
        case Phase.RUNNING | Phase.TERMINATING if no_result and _ended_unseen(job, node):
            return _fail(record, node, causes.RESULT_UNKNOWN)
        case Phase.RUNNING if no_result and (ran_again or record.member):
            return _fail(record, node, causes.JOB_VANISHED)
        case Phase.RUNNING if no_result:
            return _requeue(replace(record, vanished=1))
        case Phase.TERMINATING if no_result:
            return _requeue(replace(record, terminated=record.terminated + 1))

        case _ if is_blocked(record, node) and node.timed_out(record.waiting_since):
            return _fail(record, node, causes.blocker(record, node.observed).reason, stuck=True)
    return record


def is_blocked(record: NodeRecord, node: NodeView) -> bool:
    """Whether only something left on the node keeps it from going on."""
    if record.phase in FINISHED or node.running or record.retry_at > node.now:
        return False
    owed = record.phase in (Phase.RUNNING, Phase.TERMINATING) or not node.eligibility.reason
    may_start = node.policy.starts_nodes and not node.is_excluded(record)
    return owed and may_start and bool(causes.blocker(record, node.observed).reason)


def _ended_unseen(job: JobFacts | None, node: NodeView) -> bool:
    """Whether a Job that is gone, on a node that is still there, may have run to its end."""
    return not node.is_deleted and causes.why_no_result(job, node.observed) == causes.RESULT_UNKNOWN


def _withdraws_start(record: NodeRecord, node: NodeView) -> bool:
    """An inherited start outlasts a suspension, so that repeating it is reported and counted."""
    if node.is_ruled_out or not node.policy.is_open:
        return True
    return not node.policy.starts_nodes and not node.is_inherited(record)


def retry_time(attempt: int, finished: float) -> int:
    return math.ceil(finished + min(_FIRST_BACKOFF << min(attempt - 1, 10), _LONGEST_BACKOFF))


def _finish(record: NodeRecord, job: JobFacts, finished: float, node: NodeView) -> NodeRecord:
    seconds = max(0, int(finished - job.created))
    if job.succeeded:
        succeeded = NodeRecord(Phase.SUCCEEDED, job.attempt, seconds, member=record.member)
        return replace(succeeded, awaits_on_success=not record.member)
    retry_at = retry_time(job.attempt, finished)
    failed = replace(record, phase=Phase.RETRYING, seconds=seconds, retry_at=retry_at)
    failed = _with_cause(failed, job, node)
    return _lose(record) if node.is_deleted and failed.reason in causes.DISRUPTIONS else failed


def _with_cause(record: NodeRecord, job: JobFacts, node: NodeView) -> NodeRecord:
    cause = causes.failure_of(job, node.observed)
    return replace(record, reason=storable(cause.reason), exit_code=cause.exit_code)


def _may_retry(record: NodeRecord, node: NodeView) -> bool:
    failures = record.attempts - record.vanished - record.terminated
    has_retries = failures <= node.policy.spec.max_retries
    if record.member:
        has_retries = node.policy.gang_phase == GangPhase.RETRYING
    if not (has_retries and node.policy.is_open):
        return False
    if record.reason == GANG_FAILED:
        return True  # If it cannot run again, it is left out and has not failed.
    if node.is_deleted or node.is_excluded(record):
        return False
    return not node.is_ruled_out or record.retry_at > node.now


def _requeue(record: NodeRecord) -> NodeRecord:
    """The attempt gave no result, so a failure before it still stands."""
    return replace(record, phase=Phase.RETRYING if record.reason else Phase.PENDING)


def _lose(record: NodeRecord) -> NodeRecord:
    return replace(record, phase=Phase.RETRYING if record.reason else Phase.LOST)


def _fail(record: NodeRecord, node: NodeView, reason: str, stuck: bool = False) -> NodeRecord:
    seconds = max(0, int(node.now - node.running.created)) if node.running else 0
    failed = NodeRecord(Phase.FAILED, record.attempts, seconds, node.policy.run, storable(reason))
    return replace(failed, stuck=stuck, member=record.member)

"""One node: its result, its state, and which of its Jobs must go."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.planner.causes import VAGUE, describe_failure, failure_of, hindrance
from controller.planner.eligibility import Fit
from controller.planner.run import ABORTED, DEADLINE_EXCEEDED, Run
from controller.store import v1 as ledger
from controller.store.v1 import Entry

PENDING, ACTIVE, SUCCEEDED, FAILED, SKIPPED = "Pending", "Active", "Succeeded", "Failed", "Skipped"

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 300
# A script that relabels its node can be seen to do so before its Pod is seen to run.
_RELABEL_GRACE = 5
_TEARDOWNS = (ABORTED, DEADLINE_EXCEEDED)
_FRESH = Entry(ledger.OWED)


class Site:
    """Judges a node from its entry, Jobs and Pods. `run` is only read, and told when to wake."""

    def __init__(
        self,
        run: Run,
        node: NodeFacts,
        fit: Fit,
        jobs: Sequence[JobFacts],
        pods: Sequence[PodFacts],
        job_ttl: int | None,
    ) -> None:
        self._run, self._fit, self._jobs, self._pods = run, fit, jobs, pods
        self._in_flight = node.name in run.snapshot.in_flight
        self._stored = run.entries.get(node.id, _FRESH)
        self.node = node
        self.entry = replace(self._stored, since=0) if self._stored.since else self._stored
        #: One of the five states, or empty for a node that is no part of the run.
        self.state = self.reason = self.message = ""
        self.deletes: list[JobFacts] = []
        #: Finished Jobs that must be gone before the node can start.
        self.spent: list[JobFacts] = []
        #: Wants a slot.
        self.ready = False
        #: When the Job finished whose result this pass recorded.
        self.finished: float | None = None
        #: The start in the record that the server shows to have left no Job.
        self.undone: Entry | None = None

        own = self._sort_out_jobs()
        self.job = next((job for job in own if _is_running(job)), None)
        if not self._has_result:
            self._read_result(own)
        if self.entry.reason == VAGUE:
            self._look_for_cause(own)
        if run.snapshot.verified and self.in_doubt:
            self._drop_doubt()
        if not self._has_result:
            self._advance()
        if self._has_result:
            self._settle(own)
        for job in own:
            if job.finished is not None and (
                not fit.keeps or (job_ttl is not None and run.passed(job.finished + job_ttl))
            ):
                self._delete(job)
        self.spent = [job for job in own if job.deleted is None and job not in self.deletes]
        self.ready = self.ready and not self.deletes

    @property
    def busy(self) -> bool:
        """Whether it uses a slot."""
        if self.entry.stuck:
            return False
        if self._in_flight or self.deletes or self.job:
            return True
        return holds_slot(self._run, self.node, self._jobs, self._pods)

    @property
    def in_doubt(self) -> bool:
        """Whether a Job that was sent here, or its Pod, may be alive unknown to the caches."""
        if not self.entry.open_ended or self._in_flight:
            return False
        return all(job.finished is not None for job in self._jobs)

    @property
    def recorded(self) -> Entry | None:
        return None if self.entry == _FRESH else self.entry

    @property
    def _has_result(self) -> bool:
        return self.entry.state in (ledger.SUCCEEDED, ledger.FAILED)

    def _sort_out_jobs(self) -> list[JobFacts]:
        """Deletes a former machine's Jobs and all running ones but the oldest. Oldest first."""
        own: list[JobFacts] = []
        for job in sorted(self._jobs, key=lambda job: (job.created, job.name)):
            ours = (
                job.node_uid == self.node.uid if job.node_uid else job.created >= self.node.created
            )
            if ours and not (_is_running(job) and any(map(_is_running, own))):
                own.append(job)
            else:
                self._delete(job)
        return own

    def _is_current(self, job: JobFacts) -> bool:
        entry, record = self.entry, self._run.record
        if entry.state == ledger.STARTED:
            return (job.run, job.attempt) == (entry.run, entry.attempts)
        return (
            entry.state != ledger.RETRYING
            and job.run >= max(record.base, entry.run)
            and job.revision in ("", record.revision)
        )

    def _read_result(self, own: list[JobFacts]) -> None:
        # An unfinished Job on its way out will give no result.
        telling = [job for job in own if job.finished is not None or job.deleted is None]
        job = _latest([job for job in telling if self._is_current(job)])
        if job is None:
            return
        if job.finished is None:
            if self.entry.state != ledger.STARTED:
                self.entry = Entry(ledger.STARTED, job.attempt, run=job.run)
            return
        self.finished = job.finished
        seconds = max(0, int(job.finished - job.created))
        if job.succeeded:
            self.entry = Entry(ledger.SUCCEEDED, job.attempt, seconds)
            return
        self.reason, self.message, exit_code = failure_of(job, self._pods)
        backoff = min(_FIRST_BACKOFF * 2 ** min(job.attempt - 1, 10), _LONGEST_BACKOFF)
        self.entry = Entry(
            ledger.RETRYING,
            job.attempt,
            seconds,
            reason=ledger.storable(self.reason),
            exit_code=exit_code,
            retry_at=math.ceil(job.finished + backoff),
        )

    def _look_for_cause(self, own: list[JobFacts]) -> None:
        """A Job's failure can reach the caches before that of its Pod, which says more."""
        job = _latest(own)
        if job and job.finished and job.reason == VAGUE and job.attempt == self.entry.attempts:
            self.reason, self.message, code = failure_of(job, self._pods)
            self.entry = replace(self.entry, reason=ledger.storable(self.reason), exit_code=code)

    def _drop_doubt(self) -> None:
        entry = self.entry
        if entry.state == ledger.STARTED:
            self.undone = entry
            state = ledger.RETRYING if entry.reason else ledger.OWED
            self.entry = replace(entry, state=state, attempts=entry.attempts - 1)
        elif entry.state == ledger.REPLACING:
            self.entry = replace(entry, state=ledger.OWED)
        else:
            self.entry = replace(entry, cut=0)

    def _advance(self) -> None:
        run, entry = self._run, self.entry
        if entry.state == ledger.RETRYING and not self._may_retry():
            self.entry = replace(entry, state=ledger.FAILED, run=run.number, retry_at=0)
        elif run.record.outcome in _TEARDOWNS and self._is_under_way():
            self._fail(run.record.outcome, "cut short")
        elif self.job:
            self._watch(self.job)
        elif self._in_flight:
            self.state, self.reason = PENDING, "Starting"
        elif self._fit.reason:
            self._stand_aside()
        else:
            self._queue()

    def _may_retry(self) -> bool:
        run, entry = self._run, self.entry
        if entry.attempts > run.spec.max_retries or not run.is_open:
            return False
        return not self._is_ruled_out or not run.passed(entry.retry_at)

    @property
    def _is_ruled_out(self) -> bool:
        """An invalid spec only holds a node back."""
        return bool(self._fit.reason) and not self._run.snapshot.invalid

    def _is_under_way(self) -> bool:
        if self.entry.state != ledger.STARTED:
            return self.job is not None and not self._fit.reason
        return self._in_flight or any(job.finished is None for job in self._jobs)

    def _watch(self, job: JobFacts) -> None:
        """The node has a running Job, of this run or of an earlier one."""
        pods = [pod for pod in self._pods if pod.job_uid == job.uid]
        since, self.reason, self.message = hindrance(self.node, job, pods)
        stuck = self._timed_out(since)
        began = any(pod.began for pod in pods) or (job.had_pod and not pods)
        hopeless = not began and any(pod.reason for pod in pods)
        current = self._is_current(job)
        unwanted = not self._fit.keeps and not began
        if unwanted and (hopeless or self._run.passed(self._waiting_since() + _RELABEL_GRACE)):
            self._delete(job)
            self._stand_aside()
        elif current and stuck:
            self._fail(self.reason, self.message, stuck=1)
        elif current:
            self.state = ACTIVE
        else:
            self._outwait(job, give_up=stuck or hopeless)

    def _outwait(self, job: JobFacts, give_up: bool) -> None:
        """A Job of an earlier run is left to finish, if it can."""
        run = self._run
        if self.entry.state == ledger.OWED:
            self.entry = replace(self.entry, state=ledger.REPLACING)
        if give_up or run.spec.abort or run.record.outcome in _TEARDOWNS:
            self._delete(job)
        if self._fit.reason:
            self._stand_aside()
        else:
            self.state, self.reason = PENDING, "WaitingForOldJob"
            self.message = f"Job {job.name} of an earlier run has not finished"

    def _stand_aside(self) -> None:
        entry = self.entry
        self.reason, self.message = self._fit.reason, self._fit.message
        if entry.state == ledger.STARTED and entry.reason and self._is_ruled_out:
            # The retry will give no result, so the failure before it stands.
            self._fail(entry.reason, describe_failure(replace(entry, attempts=entry.attempts - 1)))
        elif entry.reason:
            self.state = PENDING
        elif self._fit.selected:
            self.state = SKIPPED

    def _queue(self) -> None:
        """The node is owed a Job and has none running."""
        run = self._run
        self.state = PENDING
        leftovers = [f"Pod {pod.name}" for pod in self._pods if pod.live]
        leftovers += [f"Job {job.name}" for job in self._jobs if job.deleted is not None]
        if self.entry.state == ledger.RETRYING:
            self.reason, self.message = "WaitingToRetry", describe_failure(self.entry)
            if not run.passed(self.entry.retry_at):
                return
            self.entry = replace(self.entry, retry_at=0)  # An entry has room for one time.
        self.ready = not leftovers
        if leftovers:
            self.reason, self.message = "BlockedByOldPod", f"{leftovers[0]} is still on the node"
            if run.is_open and run.may_start and self._timed_out(self._waiting_since()):
                self._fail(self.reason, self.message, stuck=1)

    def _settle(self, own: list[JobFacts]) -> None:
        """The node has a result. Only the Job that gave it stays."""
        failed = self.entry.state == ledger.FAILED
        self.state, self.ready = FAILED if failed else SUCCEEDED, False
        last = _latest([job for job in own if job.finished is not None and job.deleted is None])
        for job in own:
            if job is not last:
                self._delete(job)
        if failed and not self.reason:
            self.reason, self.message = self.entry.reason, describe_failure(self.entry)

    def _fail(self, reason: str, message: str, stuck: int = 0) -> None:
        run = self._run
        self.reason, self.message = reason, message
        self.entry = Entry(
            ledger.FAILED,
            self.entry.attempts,
            max(0, int(run.now - self.job.created)) if self.job else 0,
            run.number,
            ledger.storable(reason),
            stuck=stuck,
            cut=int(self.entry.open_ended or self.job is not None),
        )

    def _waiting_since(self) -> int:
        """Keeps the entry's clock running. A pass that does not call this stops it."""
        self.entry = replace(self.entry, since=self._stored.since or math.ceil(self._run.now))
        return self.entry.since

    def _timed_out(self, since: float | None) -> bool:
        return _timed_out(self._run, since)

    def _delete(self, job: JobFacts) -> None:
        if job.deleted is None and job not in self.deletes:
            self.deletes.append(job)


def holds_slot(
    run: Run, node: NodeFacts | None, jobs: Sequence[JobFacts], pods: Sequence[PodFacts]
) -> bool:
    """What is left on a node uses a slot, until it has been stuck there for the timeout."""
    since = [job.deleted for job in jobs if job.deleted is not None]
    since += [pod.deleted or pod.idle_since or math.inf for pod in pods if pod.live]
    if not since or (node and _timed_out(run, node.unreachable_since)):
        return False
    return not _timed_out(run, max(since))


def _timed_out(run: Run, since: float | None) -> bool:
    timeout = run.spec.stuck_timeout_seconds
    return since is not None and timeout > 0 and run.passed(since + timeout)


def _is_running(job: JobFacts) -> bool:
    return job.finished is None and job.deleted is None


def _latest(jobs: list[JobFacts]) -> JobFacts | None:
    """The last attempt; of twins, the first in the list."""
    return max(jobs, key=lambda job: (job.run, job.attempt), default=None)

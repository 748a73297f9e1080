"""One node at one moment, and the questions that its state machine asks of it."""

import msgspec

from api.types import Spec
from controller.cache.facts import JobFacts, Observed
from controller.planner import causes
from controller.planner.eligibility import UNSELECTED, Placement
from controller.store.records import FINISHED, UNDER_WAY, NodeRecord

#: A script that relabels its node can be seen to do so before its Pod is seen to run.
RELABEL_GRACE = 5
#: How long a created Job may go unseen by the watch before a live read looks for it.
EXPECTATION_SECONDS = 60


class Policy(msgspec.Struct, frozen=True):
    """All that a node's state takes from the spec and the run. A change judges every node anew."""

    spec: Spec
    placement: Placement
    job_ttl: int | None
    invalid: bool
    may_start: bool
    caught_up: bool
    run: int
    is_open: bool
    #: The outcome, if it is one that deletes unfinished Jobs.
    teardown: str
    #: A Job counts if it is of run `base` or later, and was made for this revision and `runId`.
    base: int
    revision: str
    run_id: str
    #: In a rerun of named nodes, only those whose record is of this run or later may start.
    only_from: int


class NodeView:
    def __init__(self, observed: Observed, policy: Policy, now: float) -> None:
        node = observed.node
        self.observed, self.policy, self.now = observed, policy, now
        self.eligibility = policy.placement(node) if node else UNSELECTED
        self.is_deleted = node is None
        self.unreachable_since = node.unreachable_since if node else None
        #: Not those of a former machine of the same name.
        self.jobs = [job for job in observed.jobs if self._is_of_this_machine(job)]
        #: Of two, the older stays.
        self.running = next((job for job in self.jobs if job.running), None)
        self.obstacle = causes.obstacle(self.running, observed) if self.running else causes.Cause()
        #: Whether every Job and Pod on the node is known to be among the observed.
        self.all_seen = policy.caught_up and not observed.needs_live_read

    def current_job(self, record: NodeRecord) -> JobFacts | None:
        """The Job of the record's attempt or, for a node that awaits one, any that counts."""
        if not self.jobs:
            return None
        if record.phase in UNDER_WAY:
            jobs = [j for j in self.jobs if (j.run, j.attempt) == (record.run, record.attempts)]
        elif record.phase in FINISHED:
            jobs = [job for job in self.jobs if job.attempt == record.attempts]
        else:
            jobs = [job for job in self.jobs if self._counts(job, record)]
        jobs = [causes.with_result(job, self.observed, self.all_seen) for job in jobs]
        return max(
            jobs, key=lambda j: (j.run, j.attempt, bool(j.finished), j.running), default=None
        )

    def is_excluded(self, record: NodeRecord) -> bool:
        """Whether a rerun of named nodes leaves this one out."""
        return record.run < self.policy.only_from

    @property
    def is_ruled_out(self) -> bool:
        """Not eligible. An invalid spec only holds a node back."""
        return self.is_deleted or (bool(self.eligibility.reason) and not self.policy.invalid)

    @property
    def is_unwanted(self) -> bool:
        """The node stopped matching, and the script of its running Job has not begun."""
        job = self.running
        return bool(job and not self.eligibility.keeps and not causes.has_begun(job, self.observed))

    def gives_up_unwanted(self, record: NodeRecord) -> bool:
        if not (self.running and self.is_unwanted):
            return False
        waited = 0 < record.waiting_since <= self.now - RELABEL_GRACE
        return waited or causes.cannot_begin(self.running, self.observed)

    @property
    def went_down_under_our_pod(self) -> bool:
        silent, observed = self.unreachable_since, self.observed
        return silent is not None and (
            any(pod.live and pod.began and pod.created <= silent for pod in observed.pods)
            or any(
                job.had_pod and job.running and job.created <= silent and not observed.pods_of(job)
                for job in self.jobs
            )
        )

    @property
    def leftovers_since(self) -> float | None:
        """Since when all that is left on the node has been stuck. None if nothing is left."""
        since = [job.deleted for job in self.observed.jobs if job.deleted and not job.gone]
        since += [p.deleted or p.idle_since or float("inf") for p in self.observed.pods if p.live]
        return min(max(since), self.unreachable_since or float("inf")) if since else None

    @property
    def is_stuck(self) -> bool:
        """Of the running Job. A watch that is known to be behind proves nothing."""
        trusted = self.all_seen and not (self.running and self.running.expected)
        return trusted and self.timed_out(self.obstacle.since)

    def timed_out(self, since: float | None) -> bool:
        timeout = self.policy.spec.stuck_timeout_seconds
        return bool(since and timeout and since + timeout <= self.now)

    def next_change(self, record: NodeRecord) -> float | None:
        """When one of the answers above can change by itself."""
        moments: list[float] = [record.retry_at, record.waiting_since + RELABEL_GRACE]
        if timeout := self.policy.spec.stuck_timeout_seconds:
            silent = self.unreachable_since if record.out_of_service else None
            starts = record.waiting_since, self.obstacle.since, self.leftovers_since, silent
            moments += [since + timeout for since in starts if since]
        for job in self.observed.jobs:
            if job.expected:
                moments.append(job.expected + EXPECTATION_SECONDS)
            if job.finished and not job.deleted and self.policy.job_ttl is not None:
                moments.append(job.finished + self.policy.job_ttl)
        return min((each for each in moments if self.now < each < float("inf")), default=None)

    def _is_of_this_machine(self, job: JobFacts) -> bool:
        node = self.observed.node
        return not node or (job.node_id == node.id if job.node_id else job.created >= node.created)

    def _counts(self, job: JobFacts, record: NodeRecord) -> bool:
        policy = self.policy
        return (
            not self.is_deleted
            and job.run >= max(policy.base, record.run)
            and job.attempt > record.attempts
            and job.revision in ("", policy.revision)
            and (job.trigger is None or job.trigger.run_id == policy.run_id)
        )

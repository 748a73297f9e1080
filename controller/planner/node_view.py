"""One node at one moment, and the questions that its state machine asks of it."""

import math

import msgspec

from api.spec import OnSuccess, Spec
from controller.cache.facts import JobFacts, Observed
from controller.planner import causes
from controller.planner.eligibility import ELIGIBLE, UNSELECTED, Eligibility, Placement
from controller.planner.run import BETWEEN_ATTEMPTS, GangPhase
from controller.store.records import FINISHED, UNDER_WAY, NodeRecord

#: How long a Pod's event is awaited after the Node's or the Job's, before a live read.
POD_GRACE = 5
#: How long a created Job may go unseen by the watch before a live read looks for it.
EXPECTATION_SECONDS = 60
#: How long the Pod of a script that never began gets to go, before its node stays cordoned.
LAST_POD_SECONDS = 120


class Policy(msgspec.Struct, frozen=True):
    """All that a node's state takes from the spec and the run. A change judges every node anew."""

    spec: Spec
    placement: Placement
    job_ttl: int | None
    may_clean_up: bool
    invalid: bool
    caught_up: bool
    process: int
    run: int
    is_open: bool
    #: The run is open, and the spec lets Jobs begin.
    starts_nodes: bool
    #: The outcome, if it is one that deletes unfinished Jobs.
    teardown: str
    #: A Job counts if it is of run `base` or later, and was made for this revision and `runId`.
    base: int
    revision: str
    run_id: str
    #: In a rerun of named nodes, only those whose record is of this run or later may start.
    only_from: int
    #: The owner's key and UID.
    owner: str
    uid: str
    #: What the nodes in maintenance began with.
    pinned: Spec
    #: For the other nodes.
    on_success: OnSuccess | None
    #: Whether a node that has begun may go on to be cordoned.
    may_claim: bool
    #: A control-plane node that is down, and not by this run's doing.
    control_plane_down: str
    #: Whether the status was lost, so that only the claims tell which nodes may go on.
    status_lost: bool
    #: The run has ended, and would go on for a node that can run.
    reopens: bool
    started: float
    #: The phase and the number of the gang's latest attempt.
    gang_phase: str
    gang_attempt: int


class NodeView:
    """A wait ends only once a live read has begun after its time, since a watch may be behind."""

    def __init__(
        self, record: NodeRecord, observed: Observed, policy: Policy, now: float, read_at: float
    ) -> None:
        node = observed.node
        self.observed, self.policy, self.now = observed, policy, now
        self._read_at = min(now, read_at)
        self.stuck_timeout = (
            policy.pinned if record.in_step else policy.spec
        ).stuck_timeout_seconds
        #: When the wait began, if the node waits.
        self.waiting_since = record.waiting_since or math.ceil(now)
        claim = node and node.claim
        #: The Node's claim, if it is ours.
        self.claim = claim if claim and claim.owner == policy.owner else None
        self.eligibility = self._eligibility()
        self.is_deleted = node is None
        self.unreachable_since = node.unreachable_since if node else None
        #: Not those of a former machine of the same name.
        self.jobs = [job for job in observed.jobs if self._is_of_this_machine(job)]
        #: Of two, the older stays.
        self.running = next((job for job in self.jobs if job.running), None)
        self.obstacle = causes.Cause()
        if self.running:
            self.obstacle = causes.obstacle(self.running, observed, self.waiting_since)
        #: Whether every Job and Pod on the node is known to be among the observed.
        self.all_seen = policy.caught_up and not observed.needs_live_read

    def current_job(self, record: NodeRecord) -> JobFacts | None:
        """The Job of the record's attempt or, for a node that awaits one, any that counts."""
        if not self.jobs:
            return None
        jobs = [job for job in self.jobs if job.step is record.step]
        if record.step or record.phase in UNDER_WAY:
            jobs = [
                job
                for job in jobs
                if (job.run, job.attempt) == (record.run, record.attempt_of(job.step))
            ]
        elif record.phase in FINISHED:
            jobs = [job for job in jobs if job.attempt == record.attempts]
        else:
            jobs = [job for job in jobs if self._counts(job, record)]
        jobs = [causes.with_result(job, self.observed, self.all_seen) for job in jobs]
        return max(
            jobs, key=lambda j: (j.run, j.attempt, bool(j.finished), j.running), default=None
        )

    def is_excluded(self, record: NodeRecord) -> bool:
        """Whether a rerun of named nodes leaves this one out, or a gang has begun without it."""
        is_late = self.policy.gang_phase not in BETWEEN_ATTEMPTS and not record.member
        return is_late or record.run < self.policy.only_from

    def is_torn_down_with_gang(self, record: NodeRecord, job: JobFacts | None) -> bool:
        """Not if its Pod has ended by itself: then its Job is about to give its own result."""
        if not (record.member and self.policy.gang_phase in (GangPhase.RETRYING, GangPhase.FAILED)):
            return False
        return not (job and any(pod.finished for pod in self.observed.pods_of(job)))

    @property
    def is_ruled_out(self) -> bool:
        """Not eligible. An invalid spec only holds a node back."""
        return self.is_deleted or (bool(self.eligibility.reason) and not self.policy.invalid)

    @property
    def is_unwanted(self) -> bool:
        """The node stopped matching, and the script of its running Job has not begun."""
        job = self.running
        return bool(job and not self.eligibility.keeps and not causes.has_begun(job, self.observed))

    @property
    def gives_up_unwanted(self) -> bool:
        """A script that relabels its node can be seen to do so before its Pod is seen to run."""
        return self.is_unwanted and self.waiting_since + POD_GRACE <= self._read_at

    def may_finish(self, job: JobFacts) -> bool:
        """Pods outlive a Job that is deleted in the background, or with `--cascade=orphan`."""
        pods = () if self.is_deleted else self.observed.pods_of(job)
        if job.deleted is None or causes.has_unchecked_pods(job, self.observed):
            return True
        return any(pod.live and pod.deleted is None for pod in pods)

    def awaits_pods(self, job: JobFacts) -> bool:
        """Of a complete Job: an event may yet show how its Pod ended."""
        if not causes.is_success_unproven(job, self.observed):
            return False
        is_read = self.all_seen and self.is_past((job.finished or 0) + POD_GRACE)
        return not is_read or causes.has_unchecked_pods(job, self.observed)

    def is_unproven(self, job: JobFacts) -> bool:
        """Of a complete Job: nothing shows that its script ended by itself, and nothing will."""
        return causes.is_success_unproven(job, self.observed) and not self.awaits_pods(job)

    @property
    def awaits_control_plane(self) -> bool:
        """Whether taking this node out could cost the control plane its quorum."""
        node, down = self.observed.node, self.policy.control_plane_down
        return bool(down and node and node.is_control_plane and not self.claim)

    def is_inherited(self, record: NodeRecord) -> bool:
        """Of a start: another process stored it, so its Job may have come and gone unseen."""
        return self.policy.process not in (0, record.process)

    @property
    def went_down_under_our_pod(self) -> bool:
        silent, observed = self.unreachable_since, self.observed
        if self.policy.spec.maintenance or any(job.step for job in self.jobs):
            return False  # The claim holds the slot, and `release` frees it.
        return silent is not None and (
            any(pod.live and pod.accepted and pod.created <= silent for pod in observed.pods)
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
        """Of the running Job."""
        return self.timed_out(self.obstacle.since)

    def timed_out(self, since: float | None) -> bool:
        return bool(since and self.stuck_timeout and self.is_past(since + self.stuck_timeout))

    def is_past(self, moment: float) -> bool:
        return moment <= self._read_at

    def ends_of_waits(self, record: NodeRecord, job: JobFacts | None) -> list[float]:
        """`job` is the record's current one."""
        ends: list[float] = [self.waiting_since + POD_GRACE] if self.is_unwanted else []
        if record.phase in UNDER_WAY and job and job.finished:
            ends.append(job.finished + POD_GRACE)
        if record.untouched and record.phase in FINISHED and (since := self.leftovers_since):
            ends.append(since + LAST_POD_SECONDS)
        if timeout := self.stuck_timeout:
            silent = self.unreachable_since if record.out_of_service else None
            unchanged = record.awaits_on_success and max(record.since, self.policy.started)
            starts = (
                record.waiting_since,
                self.obstacle.since,
                self.leftovers_since,
                silent,
                unchanged,
            )
            ends += [since + timeout for since in starts if since]
        return ends

    def needs_live_read(self, ends_of_waits: list[float]) -> bool:
        unseen = (job.expected for job in self.observed.jobs if job.expected)
        return (
            self.observed.needs_live_read
            or any(since + EXPECTATION_SECONDS <= self.now for since in unseen)
            or any(self._read_at < end <= self.now for end in ends_of_waits)
        )

    def next_change(self, record: NodeRecord, ends_of_waits: list[float]) -> float | None:
        """When one of the answers above can change by itself."""
        moments = [record.retry_at, *ends_of_waits]
        for job in self.observed.jobs:
            if job.expected:
                moments.append(job.expected + EXPECTATION_SECONDS)
            if job.finished and not job.deleted and self.policy.job_ttl is not None:
                moments.append(job.finished + self.policy.job_ttl)
        return min((each for each in moments if self.now < each < float("inf")), default=None)

    def _eligibility(self) -> Eligibility:
        """A node that we have claimed is ours to finish, whatever its labels and taints."""
        if not (node := self.observed.node):
            return UNSELECTED
        if not (self.claim and self.claim.reason):
            return ELIGIBLE if self.claim else self.policy.placement(node)
        if self.policy.spec.maintenance and (node.ready or not self.claim.has_failed):
            return ELIGIBLE
        why = f"was left out of service in {self.claim.step} ({self.claim.reason})"
        return Eligibility("OutOfService", why + (", and is not Ready" * (not node.ready)), True)

    def _is_of_this_machine(self, job: JobFacts) -> bool:
        node = self.observed.node
        return not node or (job.node_id == node.id if job.node_id else job.created >= node.created)

    def _counts(self, job: JobFacts, record: NodeRecord) -> bool:
        policy = self.policy
        is_of_the_gang = (policy.gang_phase, policy.gang_attempt) == (
            GangPhase.RUNNING,
            job.attempt,
        )
        return (
            not self.is_deleted
            and not policy.spec.maintenance  # No one Job proves a maintenance.
            and job.run >= max(policy.base, record.run)
            and job.attempt > record.attempts
            and (not job.member or is_of_the_gang)
            and job.revision in ("", policy.revision)
            and (job.trigger is None or job.trigger.run_id == policy.run_id)
        )

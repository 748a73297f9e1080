"""One node at one moment, and the questions that every step asks of it."""

import math

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Maintenance
from api.status import GangPhase
from api.steps import Step
from controller.cache.facts import JobFacts, Observed
from controller.nodes import causes
from controller.nodes.causes import NO_CAUSE, Cause
from controller.nodes.eligibility import ELIGIBLE, SKIPPED, UNSELECTED, Eligibility
from controller.nodes.policy import Policy
from controller.store.records import FINISHED, UNDER_WAY, NodePhase, NodeRecord

#: How long a Pod's event is awaited after the Node's or the Job's, before a live read.
POD_GRACE = 5
_NO_MAINTENANCE = Maintenance()


class NodeView:
    """Joins a node's record with what is observed on it. Nothing changes a view.

    `read_at` is when the last live read began. A watch may be behind, so a wait is over only once
    that time, and not `now`, has passed its end.
    """

    def __init__(
        self, record: NodeRecord, observed: Observed, policy: Policy, now: float, read_at: float
    ) -> None:
        self.record, self.policy, self.now, self.read_at = record, policy, now, min(now, read_at)
        self.in_step, self._all_observed = record.in_step, observed
        #: A plain run has this one step, which its record does not store.
        self.step = record.step or Step.RUN
        if self.in_step and Step.REBOOT.is_before(self.step):
            observed = _without_reboot(observed)
        self.observed, self.facts = observed, (facts := observed.node)
        self.is_deleted = facts is None
        self.unreachable_since = facts.unreachable_since if facts else None
        #: The Node's claim, if it is ours.
        self.claim = facts.claim if facts and facts.is_claimed_by(policy.owner) else None
        self.eligibility = self._eligibility()
        #: Every Job and Pod on the node is known to be among the observed.
        self.all_seen = policy.caught_up and not observed.needs_live_read
        #: The Jobs of a former machine of the same name are left out.
        self.jobs = [job for job in observed.jobs if self._is_of_this_machine(job)]
        #: The Job of the record's attempt or, if the node awaits one, any that counts.
        self.job = self._current_job() if self.jobs else None
        #: Of two running Jobs, the older stays.
        self.running = next((job for job in self.jobs if job.running), None)
        #: When the wait began, if the node waits.
        self.waiting_since = record.waiting_since or math.ceil(now)
        #: Why the running Job makes no progress.
        self.stall = NO_CAUSE
        if self.running:
            self.stall = causes.why_stalled(self.running, observed, self.waiting_since)
        self.stuck_timeout = (policy.pinned if self.in_step else policy.spec).stuck_timeout_seconds
        #: The node became unreachable under our Pod, and has not returned.
        self.out_of_service = self._is_out_of_service()

    def with_record(self, record: NodeRecord) -> "NodeView":
        if record == self.record:
            return self
        return NodeView(record, self._all_observed, self.policy, self.now, self.read_at)

    @property
    def settings(self) -> Maintenance:
        """Returns the settings that the node's maintenance began with."""
        return self.policy.pinned.maintenance or _NO_MAINTENANCE

    @property
    def is_ready(self) -> bool:
        return bool(self.facts and self.facts.ready)

    @property
    def is_excluded(self) -> bool:
        """Says whether a rerun of named nodes leaves this one out, or a gang began without it."""
        is_late = GangPhase.has_members(self.policy.gang_phase) and not self.record.member
        return is_late or self.record.run < self.policy.only_from

    @property
    def has_succeeded(self) -> bool:
        """Says whether the Job is complete, and its Pods were seen to end by themselves."""
        job = self.job
        return bool(job and job.succeeded and not causes.is_success_unproven(job, self.observed))

    @property
    def failure(self) -> Cause | None:
        """Returns why the Job failed. A success fails too, once no event can prove it any more."""
        job, observed = self.job, self.observed
        if job is None or job.finished is None or self.has_succeeded:
            return None
        if not job.succeeded:
            return causes.failure_of(job, observed)
        is_read = self.all_seen and self.is_past(job.finished + POD_GRACE)
        is_final = is_read and not causes.has_unchecked_pods(job, observed)
        return Cause(Reason.RESULT_UNKNOWN) if is_final else None

    @property
    def has_vanished(self) -> bool:
        """Says whether the Job is gone without a result, and no Pod of it can give one."""
        job = self.job
        if job is None or not self.all_seen:
            return self.all_seen
        if job.finished or job.deleted is None or causes.has_unchecked_pods(job, self.observed):
            return False
        # Pods outlive a Job that is deleted in the background, or with `--cascade=orphan`.
        pods = () if self.is_deleted else self.observed.pods_of(job)
        return not any(pod.live and pod.deleted is None for pod in pods)

    @property
    def why_blocked(self) -> Cause:
        """Returns what keeps a node that has no running Job from getting one."""
        if left := causes.leftover(self.observed):
            return Cause(Reason.BLOCKED_BY_OLD_POD, f"{left} is still on the node")
        if self.out_of_service:
            return Cause(Reason.NODE_UNREACHABLE, "the node has not returned since its last Job")
        return NO_CAUSE

    @property
    def leftovers_since(self) -> float | None:
        """Returns since when all that is left on the node has been stuck, if anything is left."""
        since = [job.deleted for job in self.observed.jobs if job.deleted and not job.gone]
        since += [p.deleted or p.idle_since or math.inf for p in self.observed.pods if p.live]
        return min(max(since), self.unreachable_since or math.inf) if since else None

    def is_superseded(self, job: JobFacts) -> bool:
        """Says whether a Job is no part of the present attempt at the node's maintenance."""
        attempt = self.record.run, self.record.attempt_of(job.step)
        return job not in self.jobs or job.step is None or (job.run, job.attempt) != attempt

    def is_past(self, moment: float) -> bool:
        return moment <= self.read_at

    def timed_out(self, since: float | None) -> bool:
        return bool(since and self.stuck_timeout and self.is_past(since + self.stuck_timeout))

    def timeouts(self, *starts: float | None) -> list[float]:
        """Returns when the stuck timeout ends for each of these waits that has begun."""
        return [since + self.stuck_timeout for since in starts if since and self.stuck_timeout]

    def _eligibility(self) -> Eligibility:
        """Ignores the labels and taints of a node that we have taken out: it is ours to finish."""
        if not self.facts:
            return UNSELECTED
        if not (self.claim and self.claim.has_taken_out):
            found, waits = self.policy.placement(self.facts), self.record.phase is NodePhase.PENDING
            is_skipped = waits and self.facts.name in self.policy.skipped
            return SKIPPED if is_skipped and found.selected else found
        if not self.claim.reason:
            return ELIGIBLE
        if self.policy.spec.maintenance and (self.is_ready or not self.claim.has_failed):
            return ELIGIBLE
        why = f"was left out of service in {self.claim.step} ({self.claim.reason})"
        why += "" if self.is_ready else ", and is not Ready"
        return Eligibility(Reason.OUT_OF_SERVICE, why, keeps=True)

    def _is_of_this_machine(self, job: JobFacts) -> bool:
        node = self.facts
        return not node or (job.node_id == node.id if job.node_id else job.created >= node.created)

    def _current_job(self) -> JobFacts | None:
        record = self.record
        jobs = [job for job in self.jobs if job.step is record.step]
        if record.step or record.phase in UNDER_WAY:
            attempt = record.run, record.attempt_of(record.step)
            jobs = [job for job in jobs if (job.run, job.attempt) == attempt]
        elif record.phase in FINISHED:
            jobs = [job for job in jobs if job.attempt == record.attempts]
        else:
            jobs = [job for job in jobs if self._counts(job)]
        jobs = [causes.with_result(job, self.observed, self.all_seen) for job in jobs]
        return max(
            jobs, key=lambda j: (j.run, j.attempt, bool(j.finished), j.running), default=None
        )

    def _counts(self, job: JobFacts) -> bool:
        """Says whether a Job that the record does not know, such as an adopted one, is its next."""
        policy = self.policy
        in_gang = policy.gang_phase is GangPhase.RUNNING and policy.gang_attempt == job.attempt
        return (
            not self.is_deleted
            and not policy.spec.maintenance  # No one Job proves a maintenance.
            and job.run >= max(policy.base, self.record.run)
            and job.attempt > self.record.attempts
            and (not job.member or in_gang)
            and job.revision in ("", policy.revision)
            and (job.trigger is None or job.trigger.run_id == policy.run_id)
        )

    def _is_out_of_service(self) -> bool:
        silent, observed = self.unreachable_since, self.observed
        if silent is None or self.in_step:
            return False
        if self.record.out_of_service:
            return True
        if self.policy.spec.maintenance or any(job.step for job in self.jobs):
            return False  # The claim holds the slot, and `release` frees it.
        unseen = (j for j in self.jobs if j.had_pod and j.running and not observed.pods_of(j))
        accepted = (pod for pod in observed.pods if pod.live and pod.accepted)
        return any(each.created <= silent for each in (*accepted, *unseen))


def _without_reboot(observed: Observed) -> Observed:
    """Drops the Job of `Reboot`. A new boot shows that it is over, before the kubelet does."""
    past = {job.uid for job in observed.jobs if job.step is Step.REBOOT}
    jobs = tuple(job for job in observed.jobs if job.uid not in past)
    pods = tuple(pod for pod in observed.pods if pod.job_uid not in past)
    return replace(observed, jobs=jobs, pods=pods)

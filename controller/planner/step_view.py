"""A node in one step of its maintenance, and the questions that the step asks of it."""

from api.claim import Claim
from api.spec import Check, Drain, Maintenance, Reboot
from api.steps import Step
from controller.planner import causes
from controller.planner.causes import Cause
from controller.planner.node_view import POD_GRACE, NodeView
from controller.store.records import NodePhase as Phase
from controller.store.records import NodeRecord

#: A node that has begun gets this long for its first Job or its claim. Then it waits its turn
#: again, so that it cannot go down hours after its window.
BEGIN_SECONDS = 15
#: After a reboot by the script, how long its Pod gets to tell how the script ended.
_REPORT_SECONDS = 15
NOT_READY = "NodeNotReady"


class StepView:
    def __init__(self, record: NodeRecord, node: NodeView) -> None:
        assert record.step
        self.record, self.node, self.step = record, node, record.step
        self.settings = node.policy.pinned.maintenance or Maintenance()
        self.drain, self.reboot = self.settings.drain or Drain(), self.settings.reboot or Reboot()
        self.job = node.current_job(record)
        #: False for `Check`, and for the `Verify` of a node that needed nothing.
        self.has_claim = self.step is not Step.CHECK and not record.not_needed
        #: The node may still go back to waiting, since nothing has been done to it.
        self.is_tentative = self.step is Step.CORDON or (
            self.step is Step.CHECK and record.phase is Phase.STARTING
        )
        self.cordons = node.claim.cordons if node.claim else 0
        self.drain_id, progress = (record.run, record.since, self.cordons), node.observed.drain
        self.progress = progress if progress and progress.of == self.drain_id else None

    @property
    def claim(self) -> Claim:
        """What the Node should say. It names a step with a Job only once that Job exists."""
        policy, record, old = self.node.policy, self.record, self.node.claim
        step = record.resumes_at or self.step
        awaits_job = record.phase is Phase.STARTING or record.resumes_at is not None
        if awaits_job and old and not old.reason and old.step.is_before(step):
            step = old.step
        settles_at = 0 if step.is_cordoned else record.since + self.settings.settle_seconds
        owner = policy.owner, policy.uid, record.run
        return Claim(*owner, step, policy.revision, self.settings.lock, settles_at=settles_at)

    @property
    def is_on_node(self) -> bool:
        """Whether the Node says so. No step acts before that, since its owner may go any time."""
        node, claim = self.node.observed.node, self.node.claim
        if not self.has_claim:
            return True
        if not (node and claim and claim.says(self.claim)):
            return False
        return node.unschedulable or not self.step.is_cordoned

    @property
    def has_rebooted(self) -> bool:
        node, claim = self.node.observed.node, self.node.claim
        if not (node and claim and claim.step is self.step and self.is_on_node):
            return False
        return node.boot_id not in ("", claim.boot_id)

    @property
    def needs_another_drain(self) -> bool:
        """Whether Pods may have landed since the last, and the step's Job has yet to be let run."""
        if not (self.settings.drain and self.step in (Step.RUN, Step.REBOOT) and self.is_on_node):
            return False
        is_ahead = self.job.unrecorded if self.job else self.record.phase is Phase.STARTING
        return is_ahead and self.cordons != self.record.drained

    @property
    def is_claimed_by_another(self) -> bool:
        node = self.node.observed.node
        return bool(node and node.claim and not self.node.claim)

    @property
    def script_has_rebooted(self) -> bool:
        return self.step is Step.RUN and self.reboot.by_job and self.has_rebooted

    @property
    def script_is_overdue(self) -> bool:
        return self.script_has_rebooted and self.node.is_past(self._report_due)

    @property
    def _report_due(self) -> float:
        return self.node.waiting_since + _REPORT_SECONDS

    @property
    def is_ready(self) -> bool:
        return bool(self.node.observed.node and self.node.observed.node.ready)

    @property
    def may_act(self) -> bool:
        begins = self.node.policy.may_claim and self.node.now < self.record.since + BEGIN_SECONDS
        is_free = not (self.node.eligibility.reason or self.node.observed.blocked_by)
        is_free = is_free and not self.node.awaits_control_plane
        return self.node.policy.caught_up and (not self.is_tentative or (begins and is_free))

    @property
    def has_succeeded(self) -> bool:
        """Of the step's Job."""
        job = self.job
        return bool(
            job and job.succeeded and not causes.is_success_unproven(job, self.node.observed)
        )

    @property
    def output(self) -> str:
        """What the step's Job printed last, if it failed."""
        pods = self.node.observed.pods_of(self.job) if self.job else []
        return pods[-1].output.strip() if pods else ""

    def means_not_needed(self, failure: Cause) -> bool:
        """A command that breaks mostly exits with 1 too, but it says what is wrong."""
        code = (self.settings.needed or Check()).not_needed_exit_code
        is_the_code = failure.reason == "Error" and failure.exit_code == (code or 1)
        return is_the_code and (code is not None or not self.output)

    @property
    def failure(self) -> Cause | None:
        """Of the step's Job. Its exit code matters, so a late Pod event is waited for."""
        job, node = self.job, self.node
        if job and node.is_unproven(job):
            return Cause(causes.RESULT_UNKNOWN)
        if job is None or job.finished is None or job.succeeded:
            return None
        cause = causes.failure_of(job, node.observed)
        if cause.reason != causes.BACKOFF_LIMIT:
            return cause
        # Without its Pod, nothing tells a script that failed from one that its reboot cut off.
        is_unknown = self.step is Step.RUN and self.reboot.by_job
        cause = Cause(causes.RESULT_UNKNOWN) if is_unknown else cause
        return cause if node.is_past(job.finished + POD_GRACE) else None

    @property
    def has_vanished(self) -> bool:
        job, node = self.job, self.node
        may_end = job and (job.finished or node.may_finish(job))
        return self.record.phase is Phase.RUNNING and node.all_seen and not may_end

    @property
    def obstacle(self) -> Cause:
        """Why the step makes no progress, for as long as the stuck timeout would apply."""
        record, node = self.record, self.node
        if record.phase is Phase.STARTING or not self.is_on_node:
            cause = causes.blocker(record, node.observed)
            reason = cause.reason or causes.POD_NOT_CREATED
            since = max(record.since, record.retry_at, node.policy.started)
            return Cause(reason, cause.message or "the step could not begin", since=since)
        if self.step is Step.SETTLE:
            since = record.since + self.settings.settle_seconds
            return Cause(NOT_READY, "the node has not stayed Ready", since=since)
        return node.obstacle if self.job and self.job.running and not self.is_rebooting else Cause()

    @property
    def is_rebooting(self) -> bool:
        if self.step is Step.RUN and self.reboot.by_job:
            began = self.job and self.job.running and causes.has_begun(self.job, self.node.observed)
            return bool(began and self.node.unreachable_since)
        return self.step is Step.REBOOT and self.record.phase is Phase.RUNNING

    @property
    def may_have_begun(self) -> bool:
        """Of the script of a `Run` that has a Job. A reboot can wipe a Pod's traces of that."""
        job, observed, claim = self.job, self.node.observed, self.node.claim
        if job is None or causes.has_begun(job, observed):
            return True
        if any(each.missed for each in (job, *observed.pods_of(job))):
            return True
        return bool(claim and observed.node and observed.node.boot_id != claim.boot_id)

    @property
    def until(self) -> float | None:
        """When the step's own time is up."""
        record, node = self.record, self.node.observed.node
        if self.is_tentative:
            return record.since + BEGIN_SECONDS
        if self.step is Step.DRAIN:
            return record.since + self.drain.timeout_seconds
        if self.is_rebooting:
            went_down = self.node.unreachable_since if self.step is Step.RUN else None
            return max(record.since, went_down or 0) + self.reboot.timeout_seconds
        if self.step is Step.SETTLE and node and node.ready_since is not None:
            seconds = self.settings.settle_seconds
            return max(record.since, node.ready_since) + seconds if seconds else 0
        return None

    @property
    def time_is_up(self) -> bool:
        return self.until is not None and self.node.is_past(self.until)

    def ends_of_waits(self) -> list[float]:
        ends = [self.until] if self.until and self.step is not Step.DRAIN else []
        if self.script_has_rebooted:
            ends.append(self._report_due)
        if self.job and self.job.finished and not self.is_rebooting:
            ends.append(self.job.finished + POD_GRACE)
        if (since := self.obstacle.since) and self.node.stuck_timeout:
            ends.append(since + self.node.stuck_timeout)
        return ends

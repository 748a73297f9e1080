"""The state machine of a node. docs/reference/architecture.md draws it.

`transition` has the rules in their order, and asks the node's step for what is particular to it.
A plain run has the single step in `plain_run.py`, and maintenance has those in `api/steps.py`.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping

from msgspec.structs import replace

from api.reasons import Reason
from api.steps import Step
from controller.cache.facts import JobFacts
from controller.nodes.causes import Cause
from controller.nodes.view import NodeView
from controller.store.records import FINISHED, NodePhase, NodeRecord, storable

_FIRST_BACKOFF, _LONGEST_BACKOFF = 5, 300


class StepDefinition(ABC):
    """Says what one step does. A rule returns the node's next record, or None to pass."""

    def interruption(self, node: NodeView) -> NodeRecord | None:
        """Ends the step for a cause that comes before whatever its Job has done."""
        return None

    def awaits_job(self, node: NodeView) -> bool:
        return node.record.phase is NodePhase.STARTING

    def on_job_seen(self, node: NodeView, job: JobFacts) -> NodeRecord:
        return replace(node.record, phase=NodePhase.RUNNING, retry_at=0)

    @abstractmethod
    def on_success(self, node: NodeView) -> NodeRecord | None:
        """Goes on after the step's Job has succeeded."""

    @abstractmethod
    def outcome(self, node: NodeView) -> NodeRecord | None:
        """Applies the step's own rules. Returning the record unchanged skips the later rules."""

    @abstractmethod
    def can_be_torn_down(self, node: NodeView) -> bool:
        """Says whether an abort or a deadline fails the node now."""

    @abstractmethod
    def why_stalled(self, node: NodeView) -> Cause:
        """Returns why the step makes no progress, and since when. The stuck timeout ends that."""

    @abstractmethod
    def is_waiting(self, node: NodeView) -> bool:
        """Says whether the record must note when a wait began, since nothing else shows it."""

    @abstractmethod
    def timers(self, node: NodeView) -> list[float]:
        """Returns when each of the step's waits ends."""

    @abstractmethod
    def must_go(self, node: NodeView, job: JobFacts) -> bool:
        """Says whether one of the node's Jobs is to be deleted."""

    def describe(self, node: NodeView) -> Cause:
        """Returns what an active node waits for. It has a reason only if something is wrong."""
        return node.stall


#: The definition of each step. That under None is for a node which is in no step of maintenance.
Steps = Mapping[Step | None, StepDefinition]


def advance(node: NodeView, steps: Steps) -> tuple[NodeView, StepDefinition]:
    """Takes a node as far as it can go, and returns it with the step that it has come to."""
    while True:
        step = steps[node.step if node.in_step else None]
        record = transition(node, step)
        if record == node.record:
            record = _with_waits(node, step)
        if record == node.record:
            return node, step
        node = node.with_record(record)


def transition(node: NodeView, step: StepDefinition) -> NodeRecord:
    """Applies the first rule that fits. If none does, it returns the record as it is."""
    record, teardown = node.record, node.policy.teardown
    if record.phase in FINISHED:
        # A Job gives this reason for any failure. The Pod's event, which says more, can be later.
        failure = node.failure if record.reason == Reason.BACKOFF_LIMIT_EXCEEDED else None
        return with_cause(record, failure) if failure else record
    if after := step.interruption(node):
        return after
    if node.job and step.awaits_job(node):
        return step.on_job_seen(node, node.job)
    if node.has_succeeded and (after := step.on_success(node)):
        return after
    if after := step.outcome(node):
        return after
    if teardown and step.can_be_torn_down(node):
        return fail(node, teardown)
    if node.timed_out((stall := step.why_stalled(node)).since):
        return replace(fail(node, stall.reason), stuck=True)
    return record


def fail(node: NodeView, reason: str, exit_code: int = 0) -> NodeRecord:
    """Returns the record of a node that fails now, and gets no retry."""
    seconds = int(node.now - node.running.created) if node.running else 0
    record = with_time_taken(node) if node.in_step else node.record.as_result(max(0, seconds))
    record = replace(record, earlier_failure="", goes_last=False, since=0, retry_at=0)
    failed = replace(record, phase=NodePhase.FAILED, run=node.policy.run)
    return with_cause(failed, Cause(reason, exit_code=exit_code))


def retry(record: NodeRecord, failure: Cause, finished: float) -> NodeRecord:
    """Returns the record of a node whose attempt failed at `finished`, and is to be repeated."""
    due = retry_time(record.attempts, finished)
    return with_cause(replace(record, phase=NodePhase.RETRYING, retry_at=due), failure)


def retry_time(attempt: int, finished: float) -> int:
    return math.ceil(finished + min(_FIRST_BACKOFF << min(attempt - 1, 10), _LONGEST_BACKOFF))


def with_cause(record: NodeRecord, cause: Cause) -> NodeRecord:
    return replace(record, reason=storable(cause.reason), exit_code=cause.exit_code)


def with_time_taken(node: NodeView) -> NodeRecord:
    """Adds the time that the present step of maintenance has taken to the record's."""
    record = node.record
    return replace(record, seconds=record.seconds + max(0, math.ceil(node.now) - record.since))


def _with_waits(node: NodeView, step: StepDefinition) -> NodeRecord:
    """Notes the waits that have begun, and drops what is over, so that records stay short."""
    record, backs_off = node.record, node.running and node.running.pod_backoff
    waits = record.phase not in FINISHED and (backs_off or step.is_waiting(node))
    return replace(
        record,
        waiting_since=node.waiting_since if waits else 0,
        out_of_service=node.out_of_service,
        retry_at=record.retry_at if node.in_step or record.retry_at > node.now else 0,
        process=record.process if record.phase is NodePhase.STARTING else 0,
    )

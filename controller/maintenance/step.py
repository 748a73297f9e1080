"""What all steps of maintenance have in common, and how a node goes from one to the next.

A step with a Job is `Starting` until that is seen, and then `Running`. Any other is `Running`.
"""

import math
from functools import cache
from importlib import import_module
from typing import Any

from msgspec.structs import replace

from api.reasons import Reason
from api.spec import Maintenance
from api.steps import NodeIs, Step
from controller.cache.facts import JobFacts, NodeFacts
from controller.maintenance import claim
from controller.maintenance.availability import awaits_control_plane
from controller.nodes import causes
from controller.nodes.actions import Action, Resume, Start, WriteClaim
from controller.nodes.causes import NO_CAUSE, Cause
from controller.nodes.machine import StepDefinition, fail, with_time_taken
from controller.nodes.view import POD_GRACE, NodeView
from controller.store.records import NodePhase, NodeRecord

#: A node that has begun gets this long for its first Job or its claim. Then it waits its turn
#: again, so that it cannot go down hours after its window.
_BEGIN_SECONDS = 15
_ORDINARY_WAITS = ("", Reason.POD_NOT_CREATED, Reason.POD_NOT_STARTED, Reason.NODE_NOT_READY)


class MaintenanceStep(StepDefinition):
    """Defines a step that always runs, has no Job, and is over once the Node's claim names it.

    A subclass overrides the first group of methods. The second answers the machine with them.
    """

    def is_enabled(self, settings: Maintenance) -> bool:
        return True

    def is_due(self, node: NodeView, record: NodeRecord) -> bool:
        """Says whether a node that has come this far, with this record, takes the step."""
        return not record.not_needed

    def has_job(self, settings: Maintenance) -> bool:
        return False

    def adapt_job(self, job: dict[str, Any], node: NodeFacts, settings: Maintenance) -> None:
        """Turns the Job of the template into this step's, in place."""

    def result(self, node: NodeView) -> NodeRecord | None:
        """Returns the next record, if the step has come to an end."""
        return go_on(node) if claim.is_written(node) else None

    def until(self, node: NodeView) -> float | None:
        """Returns when the step's own time is up, which the status shows."""
        return None

    def waits_for(self, node: NodeView) -> str:
        return f"waiting for Job {node.job.name}" if node.job else ""

    def act(self, node: NodeView, facts: NodeFacts, is_clear: bool) -> Action | None:
        """Returns the write that is due. `is_clear` says that no earlier Job or Pod is at work."""
        record, job = node.record, node.job
        if record.phase is NodePhase.STARTING and is_clear and node.all_seen:
            return Start(facts, record.run, record.attempt_of(node.step), node.step)
        return Resume(job) if job and job.unrecorded and job.running else None

    # The answers to the machine.

    def interruption(self, node: NodeView) -> NodeRecord | None:
        if node.facts is None:
            return fail(node, Reason.NODE_LOST) if claim.needs_claim(node) else go_back(node)
        if node.claim:
            return None
        if claim.needs_claim(node) and not claim.makes_claim(node):
            return fail(node, Reason.RELEASED) if node.policy.caught_up else None
        return go_back(node) if node.facts.claim else None  # Another owner was quicker.

    def on_success(self, node: NodeView) -> NodeRecord | None:
        return go_on(node)

    def outcome(self, node: NodeView) -> NodeRecord | None:
        if (after := self.result(node)) or not claim.can_go_back(node):
            return after
        return go_back(node) if node.is_past(node.record.since + _BEGIN_SECONDS) else node.record

    def can_be_torn_down(self, node: NodeView) -> bool:
        return node.step.node_is is not NodeIs.UNCORDONED  # A verified node is put back anyway.

    def why_stalled(self, node: NodeView) -> Cause:
        if node.record.phase is not NodePhase.STARTING and claim.is_written(node):
            return node.stall if node.job and node.job.running else NO_CAUSE
        since = max(node.record.since, node.record.retry_at, node.policy.started)
        if (blocked := node.why_blocked).reason:
            return blocked._replace(since=since)
        return Cause(Reason.POD_NOT_CREATED, "the step could not begin", since=since)

    def is_waiting(self, node: NodeView) -> bool:
        return False

    def timers(self, node: NodeView) -> list[float]:
        ends = node.timeouts(self.why_stalled(node).since)
        if claim.can_go_back(node):
            ends.append(node.record.since + _BEGIN_SECONDS)
        if node.job and node.job.finished:
            ends.append(node.job.finished + POD_GRACE)
        return ends

    def must_go(self, node: NodeView, job: JobFacts) -> bool:
        """Keeps the finished Jobs of the node's earlier steps, for their logs."""
        is_needed = job.step in (node.step, node.record.resumes_at)
        return node.is_superseded(job) or not (is_needed or job.finished is not None)

    def describe(self, node: NodeView) -> Cause:
        if (stall := self.why_stalled(node)).reason not in _ORDINARY_WAITS:
            return stall
        if node.record.phase is NodePhase.RETRYING:
            return Cause(Reason.WAITING_TO_RETRY, causes.describe_failure(node.record))
        return Cause(message=self.waits_for(node))

    def action(self, node: NodeView, is_clear: bool) -> Action | None:
        """Returns the write that is due. The claim is always written before the step acts."""
        facts, policy = node.facts, node.policy
        may_begin = policy.may_claim and node.now < node.record.since + _BEGIN_SECONDS
        is_held = node.eligibility.reason or node.observed.blocked_by or awaits_control_plane(node)
        if not (facts and policy.caught_up):
            return None
        if claim.can_go_back(node) and (is_held or not may_begin):
            return None
        if claim.is_written(node):
            return self.act(node, facts, is_clear)
        awaits_job = node.record.phase is NodePhase.STARTING
        return WriteClaim(facts, claim.wanted_claim(node), node.settings, awaits_job)


@cache
def definition_of(step: Step) -> MaintenanceStep:
    """Returns the `DEFINITION` of the module in `steps/` that has the step's name."""
    module = import_module(f"controller.maintenance.steps.{step.name.lower()}")
    definition: MaintenanceStep = module.DEFINITION
    return definition


def steps_of(settings: Maintenance) -> list[Step]:
    return [step for step in Step if definition_of(step).is_enabled(settings)]


def go_on(node: NodeView, skip: Step | None = None, **changes: object) -> NodeRecord:
    """Ends the present step with these changes to the record, and enters the next, if any."""
    record = replace(with_time_taken(node), **changes)
    later = [step for step in steps_of(node.settings) if node.step.is_before(step)]
    later = [
        step for step in later if step is not skip and definition_of(step).is_due(node, record)
    ]
    if later:
        return enter(replace(record, reason="", exit_code=0), later[0], node.settings, node.now)
    record = replace(record, earlier_failure="", goes_last=False, since=0)
    return replace(record, phase=NodePhase.SUCCEEDED, awaits_on_success=True)


def go_back(node: NodeView) -> NodeRecord:
    """Returns the record of a node that waits again. One that was taken up owes its script."""
    record = replace(node.record.before_steps(), withdrawn=node.record.withdrawn + 1)
    return replace(record, resumes_at=Step.RUN) if node.claim and node.claim.reason else record


def enter(record: NodeRecord, step: Step, settings: Maintenance, now: float) -> NodeRecord:
    """Enters `step`, or the next step that the settings enable."""
    step = next(each for each in steps_of(settings) if not each.is_before(step))
    phase = NodePhase.STARTING if definition_of(step).has_job(settings) else NodePhase.RUNNING
    if step is Step.RUN:
        record = replace(record, attempts=record.attempts + 1)
    return record.at_step(step, phase, math.ceil(now))

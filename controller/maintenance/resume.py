"""Where a node begins its steps. One that already has a claim of ours goes on from there."""

import math

from msgspec.structs import replace

from api.claim import Claim
from api.reasons import TEARDOWNS, Reason
from api.spec import Maintenance
from api.steps import Step
from controller.maintenance.step import enter
from controller.nodes.policy import Policy
from controller.nodes.view import NodeView
from controller.store.records import NodePhase, NodeRecord


def begin(
    record: NodeRecord, claim: Claim | None, settings: Maintenance, policy: Policy, now: float
) -> NodeRecord:
    """Returns the record of a node that gets a slot."""
    step = next(iter(Step))
    if claim:
        # The run of a new object is one of all nodes, and so runs a failed node's script again.
        step = Step.RUN if claim.uid != policy.uid and claim.has_failed else claim.step
        step = (record.resumes_at or step) if claim.revision == policy.revision else Step.RUN
        is_in_service = not (claim.step.is_cordoned or claim.cleanup)
        step = Step.PREPARE if step is Step.RUN and is_in_service and settings.prepare else step
    return enter(replace(record.before_steps(), run=policy.run), step, settings, now)


def recover(node: NodeView, claim: Claim) -> NodeRecord:
    """Rebuilds a record from the claim, if the status that had the node in that step is gone."""
    record, policy, settings = node.record, node.policy, node.policy.pinned.maintenance
    is_forgotten = record.phase is NodePhase.PENDING and not (record.resumes_at or record.withdrawn)
    if not (is_forgotten and settings and policy.is_open) or policy.invalid:
        return record
    if claim.has_failed or claim.revision != policy.pinned.revision:
        return record
    if claim.step in (Step.PREPARE, Step.CLEANUP):
        return record  # Neither tells that the node has been cordoned, or has succeeded.
    # A new object runs every script. It spares only a node that awaits the steps after that.
    is_past_run = Step.RUN.is_before(claim.step) and claim.uid != policy.uid
    is_drained = (node.facts and node.facts.unschedulable) or not claim.step.is_cordoned
    if not (policy.status_lost or (is_past_run and is_drained)):
        return record
    found = NodeRecord(run=claim.run, stage=record.stage)
    if claim.step.is_before(Step.RUN):
        return enter(replace(found, untouched=True), Step.DRAIN, settings, node.now)
    runs = [job.attempt for job in node.jobs if (job.step, job.run) == (Step.RUN, claim.run)]
    found = replace(found, attempts=max(runs, default=1))
    if claim.step is Step.RUN:  # Its Job may have run, so no other is made.
        return found.at_step(Step.RUN, NodePhase.RUNNING, math.ceil(node.now))
    return enter(found, claim.step, settings, node.now)


def failed_step(old: NodeRecord, claim: Claim, status_lost: bool) -> Step | None:
    """Returns where a rerun of the failed nodes goes on. A script that is owed comes first."""
    if Step.RUN in (old.step, old.resumes_at):
        return Step.RUN
    return claim.step if old.phase is NodePhase.FAILED or status_lost else old.resumes_at


def was_put_back(old: NodeRecord, claim: Claim | None) -> bool:
    """Says whether a node failed before any script began on it."""
    return bool(old.step and not (claim or Step.RUN.is_before(old.step)))


def has_done_its_work(old: NodeRecord) -> bool:
    """Says whether a node failed only after it was verified and back in service."""
    is_verified = old.step is Step.SETTLE or (old.step is Step.CLEANUP and old.attempts > 0)
    was_cut_short = is_verified and old.reason in (*TEARDOWNS, Reason.RELEASED)
    is_only_unmarked = old.reason == Reason.ON_SUCCESS_REFUSED
    return old.phase is NodePhase.FAILED and (was_cut_short or is_only_unmarked)


def has_left(step: Step, claim: Claim | None) -> bool:
    """Says whether a node's claim, or the lack of one, shows that it is past this step."""
    return step.is_before(claim.step) if claim else step not in (Step.CHECK, Step.CORDON)

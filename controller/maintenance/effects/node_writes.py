"""The writes to a Node. Each is worked out from an uncached read, and made under its version."""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any

import msgspec
from msgspec.structs import replace

from api.claim import EXCLUDE_LABEL, Claim, claim_patch, found_on, has_our_cordon
from api.reasons import UNSETTLED, Reason
from api.steps import Step
from controller.cache.cluster import Cluster
from controller.cache.facts import NodeFacts
from controller.cache.transforms import node_facts
from controller.decision import Event
from controller.maintenance.effects.control import NodeControl
from controller.nodes.actions import ApplyOnSuccess, EndClaim, WriteClaim
from kubeclient import NotFound, Object
from kuberuntime import Survey, retry_on_conflict

_LONGEST_MESSAGE = 1000


def write_claim(control: NodeControl, action: WriteClaim, beside: Collection[Survey]) -> None:
    """Makes or updates a claim. `beside` has the surveys of the other nodes in maintenance."""

    def write(obj: Object, node: NodeFacts) -> None:
        old, new = node.claim, action.claim
        if old is None and action.takes_node:
            before = found_on(obj.annotations, node.unschedulable)
            new = replace(new, cordons=1 if new.step.is_cordoned else 0, before=before)
        elif old and old.owner == new.owner:
            new = _after(old, new, obj, node)
        else:
            return  # It was released, or someone else was quicker. The watch will show that.
        if old and old.says(new) and (node.unschedulable or not new.step.is_cordoned):
            return
        if new.step.is_cordoned and action.settings.drain and EXCLUDE_LABEL not in obj.labels:
            new = replace(new, excludes=True)
        # The survey comes after the cordon, so that it misses no Pod, and before any eviction.
        is_new_cordon = old and (old.step is Step.CORDON or new.cordons > old.cordons)
        if is_new_cordon and new.step.is_cordoned and new.step is not Step.CORDON:
            new = _with_survey(new, control.survey(action.settings, node.name).beside(beside))
        if old and old.step.is_cordoned and not new.step.is_cordoned:
            control.reattach(node.name)
        new = _with_boot_id(new, node, action.settings.reboots_by_job, action.awaits_job)
        control.patch(obj, claim_patch(obj, new))
        if new.step is Step.CORDON and not (old and old.step.is_cordoned):
            control.emit(obj, Event(Reason.CORDONED, f"Cordoned for the DaemonSetJob {new.owner}"))

    _on_live_node(control, action.node, write)


def end_claim(control: NodeControl, action: EndClaim) -> None:
    """Drops the claim last, so that it brings back whatever a crash has left undone."""

    def write(obj: Object, node: NodeFacts) -> None:
        old, seen = node.claim, action.node.claim
        if not (old and seen) or old.reason or (old.owner, old.uid) != (seen.owner, seen.uid):
            return
        if old.step.is_cordoned:
            control.reattach(node.name)
        stays = not action.untouched and (old.step.is_unverified or action.reason in UNSETTLED)
        _warn_of_cleanup(control, old, action, stays, obj, node)
        why = {"reason": action.reason, "message": action.message[:_LONGEST_MESSAGE]}
        step = action.step or old.step
        if old.unsettled and not stays:  # It is in service as before, and no better.
            why = {"reason": old.unsettled, "message": "it had not recovered before this run began"}
            step = Step.PREPARE
        elif not stays:
            control.patch(obj, claim_patch(obj, None))
            message = f"The DaemonSetJob {old.owner} is done with it"
            control.emit(obj, Event(Reason.BACK_IN_SERVICE, message))
            return
        cleanup = old.cleanup if stays and action.cleanup_failure is None else 0
        new = replace(old, step=step, cleanup=cleanup, excludes=old.excludes and stays, **why)
        control.patch(obj, claim_patch(obj, _with_boot_id(new, node, action.reboots_by_job)))
        message = (
            f"Left out of service by the DaemonSetJob {old.owner}: {new.reason}: {new.message}"
        )
        control.emit(obj, Event(Reason.LEFT_OUT_OF_SERVICE, message, warning=True, notifies=True))

    _on_live_node(control, action.node, write)


def apply_on_success(control: NodeControl, action: ApplyOnSuccess) -> None:
    def write(obj: Object, _: NodeFacts) -> None:
        changes, taints = action.changes, obj["spec"].get("taints", [])
        patch: dict[str, Any] = {"metadata": {"labels": changes.labels}}
        if (kept := [t for t in taints if t["key"] not in changes.remove_taints]) != taints:
            patch["spec"] = {"taints": kept}
        control.patch(obj, patch)

    _on_live_node(control, action.node, write)


def end_abandoned_claims(
    control: NodeControl, cluster: Cluster, key: str, now: float
) -> float | None:
    """Ends the claims of a DaemonSetJob that the cache lacks, or shows as being deleted.

    A node that settles keeps its claim for that time, so that a replacement of the object goes on
    from there. Returns the seconds until the next such claim is due.
    """
    claims = [(n, n.claim) for n in cluster.claimed_nodes() if n.claim and n.claim.owner == key]
    claims = [(node, claim) for node, claim in claims if claim.cleanup or not claim.reason]
    if not claims:
        return None
    owner, waits = control.read_owner(key), []  # It may only be another shard's.
    for node, claim in claims:
        if owner and owner.uid == claim.uid and not owner.deletion_timestamp:
            continue
        action = EndClaim(node, Reason.OWNER_DELETED, "the DaemonSetJob was deleted")
        if claim.reason:  # The claim has ended already, and its `Cleanup` awaited a rerun.
            _on_live_node(control, node, partial(_warn_of_cleanup, control, claim, action, False))
        elif claim.settles_at > now:
            waits.append(claim.settles_at - now)
        else:
            end_claim(control, action)
    return min(waits, default=None)


def survey_in(claim: Claim | None) -> Survey | None:
    with suppress(msgspec.ValidationError):
        return msgspec.convert(claim.survey, Survey) if claim and claim.survey else None
    return None


def _after(old: Claim, new: Claim, obj: Object, node: NodeFacts) -> Claim:
    """Returns a new claim with what the one before it has noted of the Node."""
    # A node that is not in a cordoned step may have been cordoned by someone else.
    theirs = node.unschedulable and (old.before.unschedulable or not old.step.is_cordoned)
    # If someone has replaced our cordon, the node was schedulable in between.
    was_open = not (theirs or has_our_cordon(obj))
    unsettled = old.reason if old.reason in UNSETTLED else old.unsettled
    return replace(
        new,
        unsettled=unsettled if new.step not in (Step.UNCORDON, Step.SETTLE) else "",
        cordons=old.cordons + (1 if new.step.is_cordoned and was_open else 0),
        before=replace(old.before, unschedulable=theirs),
        excludes=old.excludes and new.step.is_cordoned,
        cleanup=new.cleanup or old.cleanup,
        survey=old.survey,
        moved=old.moved,
    )


def _with_survey(claim: Claim, survey: Survey) -> Claim:
    survey = survey.after(survey_in(claim) or Survey())
    stored = msgspec.to_builtins(survey) if survey.baselines or survey.attachments else None
    return replace(claim, survey=stored, moved=tuple(survey.moved))


def _warn_of_cleanup(
    control: NodeControl, claim: Claim, action: EndClaim, stays: bool, obj: Object, node: NodeFacts
) -> None:
    """Emits the warning for an owed `Cleanup`, unless that has succeeded or can come yet."""
    can_come = stays and action.reason != Reason.OWNER_DELETED
    if not claim.cleanup or action.cleanup_failure == "":
        return
    if action.cleanup_failure:
        message = f"The cleanup of the DaemonSetJob {claim.owner} failed. {action.cleanup_failure}"
        event = Event(Step.CLEANUP.failure_reason, message, warning=True)
    elif can_come:
        return
    else:
        event = Event(Reason.CLEANUP_SKIPPED, claim.why_no_cleanup(action.message), warning=True)
    control.emit_now(obj, event, [claim.uid, claim.run, claim.cleanup, node.uid])


def _with_boot_id(
    new: Claim, node: NodeFacts, reboots_by_job: bool, awaits_job: bool = False
) -> Claim:
    """Notes, once, the boot that a step which may reboot the node is to end."""
    old = node.claim
    if old is None:
        return replace(new, boot_id=node.boot_id)
    is_taken_up = bool(old.reason) and awaits_job
    begins_run = new.step is Step.RUN and (old.step is not Step.RUN or is_taken_up)
    begins_reboot = new.step is Step.REBOOT and old.step is not Step.REBOOT and not reboots_by_job
    return replace(new, boot_id=node.boot_id if begins_run or begins_reboot else old.boot_id)


def _on_live_node(
    control: NodeControl, cached: NodeFacts, write: Callable[[Object, NodeFacts], None]
) -> None:
    def attempt() -> None:
        if (obj := control.read(cached.name)).uid == cached.uid:
            write(obj, node_facts(obj))

    with suppress(NotFound):
        retry_on_conflict(attempt)

"""The writes to a Node. Each is worked out from an uncached read, and made under its version."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from api.claim import Claim, claim_patch, found_on, has_our_cordon
from api.reasons import Reason
from api.steps import Step
from controller.cache.cluster import Cluster
from controller.cache.facts import NodeFacts
from controller.cache.transforms import node_facts
from controller.decision import Event
from controller.maintenance.effects.control import NodeControl
from controller.nodes.actions import ApplyOnSuccess, EndClaim, WriteClaim
from kubeclient import NotFound, Object
from kuberuntime import retry_on_conflict

_LONGEST_MESSAGE = 1000


def write_claim(control: NodeControl, action: WriteClaim) -> None:
    def write(obj: Object, node: NodeFacts) -> None:
        old, new = node.claim, action.claim
        if old is None and new.step is Step.CORDON:
            new = replace(new, cordons=1, before=found_on(obj.annotations, node.unschedulable))
        elif old and old.owner == new.owner:
            # A node that is past `Uncordon` may have been cordoned by someone else since.
            theirs = node.unschedulable and (old.before.unschedulable or not old.step.is_cordoned)
            # If someone has replaced our cordon, the node was schedulable in between.
            was_open = not (theirs or has_our_cordon(obj))
            cordons = old.cordons + (1 if new.step.is_cordoned and was_open else 0)
            new = replace(new, cordons=cordons, before=replace(old.before, unschedulable=theirs))
        else:
            return  # It was released, or someone else was quicker. The watch will show that.
        if old and old.says(new) and (node.unschedulable or not new.step.is_cordoned):
            return
        new = _with_boot_id(new, node, action.reboots_by_job, action.awaits_job)
        control.patch(obj, claim_patch(obj, new))
        if old is None:
            control.emit(obj, Event(Reason.CORDONED, f"Cordoned for the DaemonSetJob {new.owner}"))

    _on_live_node(control, action.node, write)


def end_claim(control: NodeControl, action: EndClaim) -> None:
    def write(obj: Object, node: NodeFacts) -> None:
        old, seen = node.claim, action.node.claim
        if not (old and seen) or old.reason or (old.owner, old.uid) != (seen.owner, seen.uid):
            return
        if action.untouched or (
            not old.step.is_unverified and action.reason != Reason.NODE_NOT_READY
        ):
            control.patch(obj, claim_patch(obj, None))
            message = f"The DaemonSetJob {old.owner} is done with it"
            control.emit(obj, Event(Reason.BACK_IN_SERVICE, message))
            return
        why = {"reason": action.reason, "message": action.message[:_LONGEST_MESSAGE]}
        new = replace(old, step=action.step or old.step, **why)
        control.patch(obj, claim_patch(obj, _with_boot_id(new, node, action.reboots_by_job)))
        message = (
            f"Left out of service by the DaemonSetJob {old.owner}: {new.reason}: {new.message}"
        )
        control.emit(obj, Event(Reason.LEFT_OUT_OF_SERVICE, message, warning=True))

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
    open_claims = [
        n for n in cluster.claimed_nodes() if n.is_claimed_by(key) and n.is_in_maintenance
    ]
    if not open_claims:
        return None
    owner, waits = control.read_owner(key), []  # It may only be another shard's.
    for node in open_claims:
        if owner and node.claim and owner.uid == node.claim.uid and not owner.deletion_timestamp:
            continue
        if node.claim and node.claim.settles_at > now:
            waits.append(node.claim.settles_at - now)
        else:
            end_claim(control, EndClaim(node, Reason.OWNER_DELETED, "the DaemonSetJob was deleted"))
    return min(waits, default=None)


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

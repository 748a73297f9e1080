"""The claim: a Node's annotation that says who has taken it out of service, and how far that is.

It outlives its DaemonSetJob, so it holds all that is needed to put the node back.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import msgspec
from msgspec.structs import replace

from api.labels import CLAIM_ANNOTATION

# These keep the cluster autoscaler and Karpenter from removing a drained, empty node.
_PROTECTIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)


class Step(StrEnum):
    """In their order. A node's record stores the position."""

    CHECK = "Check"
    CORDON = "Cordon"
    DRAIN = "Drain"
    RUN = "Run"
    REBOOT = "Reboot"
    VERIFY = "Verify"
    UNCORDON = "Uncordon"
    SETTLE = "Settle"


#: A node that ends in one of these may be broken, and stays cordoned.
UNVERIFIED = (Step.RUN, Step.REBOOT, Step.VERIFY)
CORDONED = (Step.CORDON, Step.DRAIN, *UNVERIFIED)


class Before(msgspec.Struct, frozen=True):
    """What `Cordon` found on the Node."""

    unschedulable: bool = False
    annotations: dict[str, str] = {}


class Claim(msgspec.Struct, frozen=True, rename="camel"):
    #: `namespace/name`. A later DaemonSetJob of that name is the owner too.
    owner: str
    uid: str = ""
    run: int = 0
    step: Step = Step.CORDON
    revision: str = ""
    lock: str = ""
    boot_id: str = ""
    #: It rises if the Node had to be cordoned again, since Pods may have landed on it meanwhile.
    cordons: int = 0
    #: Set once the node has ended and is left out of service.
    reason: str = ""
    message: str = ""
    before: Before = Before()

    def says(self, other: "Claim") -> bool:
        """Whether both are about the same step, whatever each has noted of the Node."""
        noted = {"boot_id": other.boot_id, "cordons": other.cordons, "before": other.before}
        return replace(self, **noted) == other


#: Stands for an annotation that is damaged, or of a later release. It is nobody's to change.
UNREADABLE = Claim("an unknown owner", reason="UnreadableClaim")


def read_claim(annotations: Mapping[str, str]) -> Claim | None:
    if CLAIM_ANNOTATION not in annotations:
        return None
    try:
        return msgspec.json.decode(annotations[CLAIM_ANNOTATION], type=Claim)
    except msgspec.DecodeError:
        return UNREADABLE


def found_on(annotations: Mapping[str, str], unschedulable: bool) -> Before:
    return Before(unschedulable, {k: annotations[k] for k in _PROTECTIONS if k in annotations})


def claim_patch(old: Claim | None, new: Claim | None) -> dict[str, Any]:
    """The merge patch that takes a Node from one claim to another, or to none."""
    before = old.before if old else Before()
    notes = {CLAIM_ANNOTATION: new and msgspec.json.encode(new).decode()}
    notes |= {key: "true" if new else before.annotations.get(key) for key in _PROTECTIONS}
    spec = {}
    if new and new.step in CORDONED:
        spec = {"unschedulable": True}
    elif old and old.step in CORDONED and not before.unschedulable:
        spec = {"unschedulable": False}
    return {"metadata": {"annotations": notes}, "spec": spec}

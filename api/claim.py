"""The claim: a Node's annotation that says who has taken it out of service, and how far that is.

It outlives its DaemonSetJob, so it holds all that is needed to put the node back.
"""

from collections.abc import Mapping
from typing import Any

import msgspec

from api.labels import CLAIM_ANNOTATION
from api.reasons import Reason
from api.steps import Step
from kubeclient import Object

# These keep the cluster autoscaler and Karpenter from consolidating a drained, empty node away.
_PROTECTIONS = (
    "cluster-autoscaler.kubernetes.io/scale-down-disabled",
    "karpenter.sh/do-not-disrupt",
)
EXCLUDE_LABEL = "node.kubernetes.io/exclude-from-external-load-balancers"
_FIELD_MANAGER = "daemonsetjob"


class Before(msgspec.Struct, frozen=True):
    """Holds what `Cordon` found on the Node."""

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
    #: From `Uncordon` on, the earliest end of `Settle`, in seconds since 1970.
    settles_at: int = 0
    #: The cordon has set `EXCLUDE_LABEL`, which the Node did not have.
    excludes: bool = False
    #: The attempt of the `Cleanup` that is owed, or zero if none is.
    cleanup: int = 0
    #: The reason with which it had failed in `Settle` before this run, until it is verified again.
    unsettled: str = ""
    #: What ran on the node before its drain, as a `Survey` of `kuberuntime`.
    survey: dict[str, Any] | None = None
    #: The names of the workloads that the drain moves, for the report.
    moved: tuple[str, ...] = ()

    @property
    def has_taken_out(self) -> bool:
        """Says whether the node has come as far as its cordon."""
        return not self.step.is_before(Step.CORDON)

    @property
    def has_failed(self) -> bool:
        """Says whether the node failed. The loss of its owner is no failure."""
        return self.reason not in ("", Reason.OWNER_DELETED, Reason.INTERRUPTED)

    def says(self, other: "Claim") -> bool:
        """Says whether both are about the same step, whatever each has noted of the Node."""
        fields = "owner", "uid", "run", "step", "revision", "lock", "reason", "message"
        return all(getattr(self, field) == getattr(other, field) for field in fields)

    def why_no_cleanup(self, cause: str) -> str:
        """Returns the message of the Event for a claim that ends while its `Cleanup` is owed."""
        what = "may not have finished" if self.step is Step.CLEANUP else "has not run"
        return f"The cleanup of the DaemonSetJob {self.owner} {what}: {cause}"


#: Stands for an annotation that is damaged, or of a later release. It is nobody's to change.
UNREADABLE = Claim("an unknown owner", reason=Reason.UNREADABLE_CLAIM)


def read_claim(annotations: Mapping[str, str]) -> Claim | None:
    if CLAIM_ANNOTATION not in annotations:
        return None
    try:
        return msgspec.json.decode(annotations[CLAIM_ANNOTATION], type=Claim)
    except msgspec.DecodeError:
        return UNREADABLE


def found_on(annotations: Mapping[str, str], unschedulable: bool) -> Before:
    return Before(unschedulable, {k: annotations[k] for k in _PROTECTIONS if k in annotations})


def claim_patch(node: Object, new: Claim | None) -> dict[str, Any]:
    """Returns the merge patch that gives a Node this claim, or none. It undoes only our changes."""
    old = read_claim(node.annotations)
    notes = {CLAIM_ANNOTATION: new and msgspec.json.encode(new).decode()}
    for key in _PROTECTIONS:
        if old is None:
            notes[key] = "true"
        elif not new and key in node.annotations and _is_ours(node, "metadata", "annotations", key):
            notes[key] = old.before.annotations.get(key)
    spec = {}
    if new and new.step.is_cordoned:
        spec = {"unschedulable": True}
    elif old and old.step.is_cordoned and not old.before.unschedulable and has_our_cordon(node):
        spec = {"unschedulable": False}
    labels: dict[str, str | None] = {}
    if new and new.excludes:
        labels = {} if EXCLUDE_LABEL in node.labels else {EXCLUDE_LABEL: "true"}
    elif old and old.excludes and _is_ours(node, "metadata", "labels", EXCLUDE_LABEL):
        labels = {EXCLUDE_LABEL: None}
    return {"metadata": {"annotations": notes, "labels": labels}, "spec": spec}


def has_our_cordon(node: Object) -> bool:
    """Says whether the Node is cordoned, and nobody else has cordoned it."""
    return bool(node["spec"].get("unschedulable")) and _is_ours(node, "spec", "unschedulable")


def field_manager(node: Object) -> str:
    """Returns the name to patch a Node under. All writes for one claim use that of the first."""
    return next(iter(_managers(node, "metadata", "annotations", CLAIM_ANNOTATION)), _FIELD_MANAGER)


def _is_ours(node: Object, *path: str) -> bool:
    return set(_managers(node, *path)) <= {field_manager(node)}


def _managers(node: Object, *path: str) -> list[str]:
    """Returns who has set a field to its present value, by the Node's managed fields."""
    managers = []
    for entry in node["metadata"].get("managedFields") or ():
        fields = entry.get("fieldsV1")
        for name in path:
            fields = (fields or {}).get(f"f:{name}")
        if fields is not None:
            managers.append(entry.get("manager", ""))
    return managers

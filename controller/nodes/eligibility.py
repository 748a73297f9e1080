"""Which nodes can take the Pod: the ones that a DaemonSet would choose."""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import msgspec

from api.reasons import Reason
from api.spec import Spec
from api.template import NodeTerm, Toleration, read_template
from controller.cache.facts import NodeFacts, Taint
from kubeclient import Selector, SelectorError


class Eligibility(msgspec.Struct, frozen=True, gc=False):
    #: Empty for an eligible node.
    reason: str = ""
    message: str = ""
    #: Whether the node keeps a Job that it already has.
    keeps: bool = False

    @property
    def selected(self) -> bool:
        return self is not UNSELECTED

    @property
    def matches(self) -> bool:
        """Says whether the spec is for this node, even if the node cannot take the Pod."""
        return self.reason not in _MISMATCHES


_MISMATCHES = (Reason.NOT_SELECTED, Reason.NODE_NAME, Reason.NODE_SELECTOR, Reason.NODE_AFFINITY)
_CONDITION_TAINTS = "node.kubernetes.io/"

ELIGIBLE = Eligibility(keeps=True)
UNSELECTED = Eligibility(Reason.NOT_SELECTED, "does not match spec.nodeSelector")
#: Stands in while a spec is too broken to say where it runs: nothing starts, nothing is removed.
UNDECIDED = Eligibility(Reason.INVALID_SPEC, "the spec does not say where to run", keeps=True)
SKIPPED = Eligibility(Reason.SKIPPED, "was left out by daemonsetjob skip", keeps=True)
_OTHER_NAME = Eligibility(Reason.NODE_NAME, "the template names another node")
_OTHER_LABELS = Eligibility(Reason.NODE_SELECTOR, "does not match the template's nodeSelector")
_OTHER_AFFINITY = Eligibility(
    Reason.NODE_AFFINITY, "does not match the template's required node affinity"
)
_NOT_READY = Eligibility(Reason.NOT_READY, "is not Ready", keeps=True)


Placement = Callable[[NodeFacts], Eligibility]


def placement(spec: Spec) -> Placement:
    """Returns the function that says whether a node is eligible under this spec."""
    try:
        pod = read_template(spec.job_template).spec.template.spec
        selector = Selector.from_spec(spec.node_selector)
    except (msgspec.ValidationError, SelectorError):
        return lambda _: UNDECIDED
    labels = (pod.node_selector or {}).items()
    terms = None if pod.required_terms is None else list(_usable(pod.required_terms))
    tolerations = (pod.tolerations or ()) + pod.added_tolerations
    needs_ready = bool(spec.maintenance or spec.stages)

    def eligibility(node: NodeFacts) -> Eligibility:
        if not selector.matches(node.labels):
            return UNSELECTED
        if pod.node_name and pod.node_name != node.name:
            return _OTHER_NAME
        if not labels <= node.labels.items():
            return _OTHER_LABELS
        if terms is not None and not any(_matches(node, *term) for term in terms):
            return _OTHER_AFFINITY
        if spec.maintenance and node.claim and node.claim.has_taken_out:
            # Its present state is its maintenance, and will pass.
            own = tuple(each for each in node.taints if not each.key.startswith(_CONDITION_TAINTS))
            return _by_taints(own, tolerations)
        found = _by_taints(node.taints, tolerations) if node.taints else ELIGIBLE
        return _NOT_READY if needs_ready and not (found.reason or node.ready) else found

    return eligibility


def _usable(terms: Iterable[NodeTerm]) -> Iterator[tuple[NodeTerm, Selector]]:
    """Drops the terms that are empty or malformed. To the scheduler, those match no node."""
    for term in terms:
        if term.match_expressions or term.match_fields:
            expressions = msgspec.to_builtins(term.match_expressions)
            with suppress(SelectorError):
                yield term, Selector.from_spec({"matchExpressions": expressions})


def _matches(node: NodeFacts, term: NodeTerm, selector: Selector) -> bool:
    return selector.matches(node.labels) and all(
        field.key == "metadata.name"
        and (node.name in (field.values or ())) == (field.operator == "In")
        for field in term.match_fields or ()
    )


@lru_cache(maxsize=256)
def _by_taints(taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...]) -> Eligibility:
    for effect in ("NoExecute", "NoSchedule"):
        for taint in taints:
            if taint.effect == effect and not any(_tolerates(each, taint) for each in tolerations):
                text = f"{taint.key}={taint.value}" if taint.value else taint.key
                message = f"has the untolerated taint {text}:{effect}"
                return Eligibility(Reason.TAINT, message, keeps=effect == "NoSchedule")
    return ELIGIBLE


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    if toleration.effect not in ("", taint.effect) or toleration.key not in ("", taint.key):
        return False
    match toleration.operator:
        case "Exists":
            return True
        case "" | "Equal":
            return taint.value == toleration.value
        case "Gt" if _are_int64(taint.value, toleration.value):
            return int(taint.value) > int(toleration.value)
        case "Lt" if _are_int64(taint.value, toleration.value):
            return int(taint.value) < int(toleration.value)
    return False


def _are_int64(*texts: str) -> bool:
    """Checks for the one spelling that Kubernetes accepts: no plus sign and no leading zero."""
    return all(
        re.fullmatch("0|-?[1-9][0-9]{0,18}", text) and -(2**63) <= int(text) < 2**63
        for text in texts
    )

"""Which nodes can take the Pod: the ones that a DaemonSet would choose."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

import msgspec

from api.template import NodeTerm, Toleration, read_template
from api.types import Spec
from controller.cache.facts import NodeFacts, Taint
from kubeclient import Selector, SelectorError


class Fit(msgspec.Struct, frozen=True, gc=False):
    #: Empty for an eligible node.
    reason: str = ""
    message: str = ""
    #: Whether the node keeps a Job that it already has.
    keeps: bool = False

    @property
    def selected(self) -> bool:
        return self is not UNSELECTED


ELIGIBLE = Fit(keeps=True)
UNSELECTED = Fit("NotSelected", "does not match spec.nodeSelector")
#: Stands in while a spec is too broken to say where it runs: nothing starts, nothing is removed.
UNDECIDED = Fit("InvalidSpec", "the spec does not say where to run", keeps=True)
_OTHER_NAME = Fit("NodeName", "the template names another node")
_OTHER_LABELS = Fit("NodeSelector", "does not match the template's nodeSelector")
_OTHER_AFFINITY = Fit("NodeAffinity", "does not match the template's required node affinity")


class Survey(msgspec.Struct, frozen=True):
    """Every node by name, in the order in which they start, with its fit."""

    nodes: dict[str, NodeFacts]
    fits: list[Fit]


def by_name(nodes: Iterable[NodeFacts]) -> dict[str, NodeFacts]:
    return {node.name: node for node in sorted(nodes, key=lambda node: node.name)}


def survey(spec: Spec, nodes: dict[str, NodeFacts]) -> Survey:
    try:
        placement = _Placement(spec)
    except (msgspec.ValidationError, SelectorError, AttributeError, TypeError):
        return Survey(nodes, [UNDECIDED] * len(nodes))
    return Survey(nodes, [placement.fit(node) for node in nodes.values()])


class _Placement:
    def __init__(self, spec: Spec) -> None:
        pod = read_template(spec.job_template).spec.template.spec
        self._selector = Selector.from_spec(spec.node_selector)
        self._name = pod.node_name
        self._labels = (pod.node_selector or {}).items()
        terms = pod.required_terms
        self._terms = None if terms is None else list(_usable(terms))
        self._tolerations = (pod.tolerations or ()) + pod.added_tolerations

    def fit(self, node: NodeFacts) -> Fit:
        if not self._selector.matches(node.labels):
            return UNSELECTED
        if self._name and self._name != node.name:
            return _OTHER_NAME
        if not self._labels <= node.labels.items():
            return _OTHER_LABELS
        if self._terms is not None and not any(_matches(node, *term) for term in self._terms):
            return _OTHER_AFFINITY
        return _fit_of_taints(node.taints, self._tolerations) if node.taints else ELIGIBLE


def _usable(terms: Iterable[NodeTerm]) -> Iterator[tuple[NodeTerm, Selector]]:
    """To the scheduler, a term that is empty or cannot be parsed matches no node."""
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
def _fit_of_taints(taints: tuple[Taint, ...], tolerations: tuple[Toleration, ...]) -> Fit:
    for effect in ("NoExecute", "NoSchedule"):
        for taint in taints:
            if taint.effect == effect and not any(_tolerates(each, taint) for each in tolerations):
                text = f"{taint.key}={taint.value}" if taint.value else taint.key
                message = f"has the untolerated taint {text}:{effect}"
                return Fit("Taint", message, keeps=effect == "NoSchedule")
    return ELIGIBLE


def _tolerates(toleration: Toleration, taint: Taint) -> bool:
    equal = toleration.operator in ("", "Equal") and toleration.value == taint.value
    return (
        toleration.effect in ("", taint.effect)
        and toleration.key in ("", taint.key)
        and (toleration.operator == "Exists" or equal)
    )

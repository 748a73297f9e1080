"""The least RBAC for a manager."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any

from kubeclient import KindInfo
from kuberuntime._election import LeaderElection
from kuberuntime._errors import ManagerError
from kuberuntime._kinds import is_own, known_info
from kuberuntime._manager import Manager
from kuberuntime._needs import VERBS, Need
from kuberuntime._operator.names import Names
from kuberuntime._reconciling.controllers import Running
from kuberuntime._webhooks import CONFIGURATION_KINDS

_RBAC = "rbac.authorization.k8s.io"
_OF_CHILDREN = ("get", "create", "patch", "delete")
# By group, resource and names: the verbs.
_Rules = dict[tuple[str, str, tuple[str, ...]], set[str]]


def needs_of(manager: Manager) -> Iterator[Need]:
    for informer in manager.informers.informers:
        kind = informer.api_version, informer.kind, informer.shape
        yield Need(*kind, ("list", "watch"), informer.namespaces)
    for running in manager._parts.controllers:
        yield from _of_controller(running)
    yield from manager._parts.needs
    if manager._elector is not None:
        yield from _of_election(manager._elector.config)


def needs_of_certificate(manager: Manager, names: Names) -> Iterator[Need]:
    # An apply that creates is authorized with the object's name, unlike a plain create.
    home, parts = frozenset([names.namespace]), manager._parts
    yield Need("v1", "Secret", None, ("get", "create", "patch"), home, names=(names.secret,))
    for verb in {webhook.verb for webhook in parts.webhooks.values()}:
        kind = "admissionregistration.k8s.io/v1", CONFIGURATION_KINDS[verb], None
        yield Need(*kind, ("get", "patch"), None, names=(names.qualified,))
    if crds := tuple(parts.conversions.crd_names()):
        kind = "apiextensions.k8s.io/v1", "CustomResourceDefinition", None
        yield Need(*kind, ("get", "patch"), None, names=crds)


def rbac(needs: Iterable[Need], names: Names) -> Iterator[dict[str, Any]]:
    """A role and its binding for the cluster, and for each namespace, that has a need."""
    needs = list(needs)
    scopes: dict[str, _Rules] = defaultdict(lambda: defaultdict(set))
    for need in needs:
        info = _info(need, needs)
        resource = f"{info.plural}/{need.subresource}".rstrip("/")
        for scope in (info.namespaced and need.namespaces) or [""]:
            scopes[scope][info.group, resource, need.names].update(need.verbs)
    subject = {"kind": "ServiceAccount", "name": names.name, "namespace": names.namespace}
    for scope, rules in sorted(scopes.items()):
        kind = "Role" if scope else "ClusterRole"
        name = names.name if scope == names.namespace else names.qualified
        metadata = {"name": name, **({"namespace": scope} if scope else {}), "labels": names.labels}
        head = {"apiVersion": f"{_RBAC}/v1", "kind": kind, "metadata": metadata}
        yield head | {"rules": [_rule(*key, verbs) for key, verbs in sorted(rules.items())]}
        role = {"apiGroup": _RBAC, "kind": kind, "name": name}
        yield head | {"kind": f"{kind}Binding", "roleRef": role, "subjects": [subject]}


def _of_controller(running: Running) -> Iterator[Need]:
    informer, reconciler = running.informer, running.turns.reconciler
    kind, scope = (informer.api_version, informer.kind, informer.shape), informer.namespaces
    if reconciler.functions.finalizer:
        yield Need(*kind, ("get", "patch"), scope)
    # A controller of someone else's kind seldom writes its status, and must say so.
    if reconciler.saves_status and informer.shape and is_own(informer.shape):
        yield Need(*kind, ("get",), scope)
        yield Need(*kind, ("update",), scope, "status")
    for child in running.children.informers:
        yield Need(child.api_version, child.kind, child.shape, _OF_CHILDREN, child.namespaces)
        # Some clusters ask for this before they allow `blockOwnerDeletion`.
        yield Need(*kind, ("update",), scope, "finalizers")
    info = known_info(*kind)
    # The Events of a cluster-scoped object go to `default`.
    events = frozenset(["default"]) if info and not info.namespaced else scope
    yield Need("v1", "Event", None, ("create", "patch"), events)


def _of_election(election: LeaderElection) -> Iterator[Need]:
    kind, home = ("coordination.k8s.io/v1", "Lease", None), frozenset([election.namespace])
    yield Need(*kind, ("create",), home)
    yield Need(*kind, ("get", "watch", "update"), home, names=(election.name,))


def _info(need: Need, others: Iterable[Need]) -> KindInfo:
    same = (
        each for each in others if (each.api_version, each.kind) == (need.api_version, need.kind)
    )
    shape = next((each.shape for each in same if each.shape), None)
    if info := known_info(need.api_version, need.kind, shape):
        return info
    raise ManagerError(
        f"without a cluster, the plural of {need.kind} in {need.api_version} is unknown; name the "
        "kind by a class, such as `python -m kubetypes` prints"
    )


def _rule(group: str, resource: str, names: tuple[str, ...], verbs: set[str]) -> dict[str, Any]:
    rule = {"apiGroups": [group], "resources": [resource]}
    rule |= {"resourceNames": list(names)} if names else {}
    return rule | {"verbs": sorted(verbs, key=VERBS.index)}

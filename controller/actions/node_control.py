"""Single requests for maintenance: about Nodes, other people's Pods, and the lock."""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from typing import Any

import structlog

from api import labels
from api.claim import Claim, read_claim
from api.spec import Drain, Maintenance
from api.types import DaemonSetJob
from controller.actions.rights import Right, missing_rights
from controller.cache.informers import Informers
from controller.planner.run import Event
from kubeclient import Cancellation, Client, NotFound, Object, Resource, Selector
from kuberuntime import Drainer, Manager

log = structlog.get_logger("controller")

#: It exists in every cluster, and no Lease in it is one that the control plane depends on.
LOCK_NAMESPACE = "kube-public"
_LEASES = "coordination.k8s.io"
_LIVE_PODS = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"


class NodeControl:
    """Every read is uncached."""

    def __init__(self, manager: Manager, informers: Informers) -> None:
        self._manager, self._informers = manager, informers
        self._cancel = manager.stopping

    def read(self, name: str) -> Object:
        node = self._resource("v1", "Node").get(name, cancel=self._cancel)
        self._informers.nodes.expect(node)
        return node

    def patch(self, node: Object, patch: dict[str, Any]) -> None:
        """Raises `Conflict` unless `node` is the latest version."""
        metadata = {**patch["metadata"], "resourceVersion": node.resource_version}
        written = self._resource("v1", "Node").patch(node.name, patch | {"metadata": metadata})
        self._informers.nodes.expect(written)

    def emit(self, node: Object, event: Event) -> None:
        log.info(event.message, reason=event.reason, node=node.name)
        recorder = self._manager.recorder
        (recorder.warning if event.warning else recorder.normal)(node, event.reason, event.message)

    def claims(self) -> dict[str, Claim]:
        pages = self._resource("v1", "Node").pages(metadata_only=True, cancel=self._cancel)
        nodes = (node for page in pages for node in page)
        return {node.name: claim for node in nodes if (claim := read_claim(node.annotations))}

    def read_owner(self, key: str) -> Object | None:
        namespace, _, name = key.partition("/")
        with suppress(NotFound):
            owners = self._resource(labels.API_VERSION, labels.KIND)
            return owners.get(name, namespace, cancel=self._cancel)
        return None

    def read_lease(self, name: str) -> Object | None:
        with suppress(NotFound):
            return self._leases.get(name, LOCK_NAMESPACE, cancel=self._cancel)
        return None

    def write_lease(self, body: dict[str, Any]) -> None:
        is_new = "resourceVersion" not in body["metadata"]
        (self._leases.create if is_new else self._leases.update)(body, LOCK_NAMESPACE)

    def drainer(self, owner: DaemonSetJob, settings: Drain) -> Callable[[str], list[str]]:
        """Returns a function for one round of evictions from a node."""
        account = self._account

        def stays(pod: Object) -> bool:
            runs_as = (
                f"system:serviceaccount:{pod.namespace}:{pod['spec'].get('serviceAccountName')}"
            )
            return runs_as == account or is_pod_of(owner, pod)

        return new_drainer(self._manager.client, settings, stays, self._cancel).evict_pods

    def blockers(self, owner: DaemonSetJob, selector: dict[str, Any]) -> dict[str, str]:
        return blocking_pods(self._manager.client, owner, selector, self._cancel)

    def missing_rights(self, owner: DaemonSetJob, settings: Maintenance) -> list[str]:
        wanted = [Right("get", "", "nodes"), Right("patch", "", "nodes")]
        wanted += [Right(verb, "batch", "jobs", owner.namespace) for verb in ("create", "patch")]
        wanted += [
            Right(verb, _LEASES, "leases", LOCK_NAMESPACE) for verb in ("get", "create", "update")
        ]
        wanted += [Right("list", "", "pods")] * bool(settings.drain or settings.blocked_by)
        wanted += [Right("create", "", "pods/eviction")] * bool(settings.drain)
        return missing_rights(self._manager, wanted)

    @cached_property
    def _account(self) -> str:
        """That of the controller's own Pods. A `default` one is anybody's, and tells nothing."""
        reviews = self._resource("authentication.k8s.io/v1", "SelfSubjectReview")
        user: str = reviews.create({"metadata": {}})["status"]["userInfo"]["username"]
        return "" if user.endswith(":default") else user

    @property
    def _leases(self) -> Resource:
        return self._resource(f"{_LEASES}/v1", "Lease")

    def _resource(self, api_version: str, kind: str) -> Resource:
        return self._manager.client.resource(api_version, kind, cancel=self._cancel)


def is_pod_of(owner: DaemonSetJob, pod: Object) -> bool:
    label = pod.labels.get(labels.OWNER_LABEL)
    return (pod.namespace, label) == (owner.namespace, labels.owner_label(owner.name))


def blocking_pods(
    client: Client,
    owner: DaemonSetJob,
    selector: dict[str, Any],
    cancel: Cancellation | None = None,
) -> dict[str, str]:
    """By node, the key of a live Pod that matches."""
    pods = client.resource("v1", "Pod", cancel=cancel).list(
        label_selector=Selector.from_spec(selector),
        field_selector=_LIVE_PODS,
        managed_fields=False,
        cancel=cancel,
    )
    return {pod["spec"]["nodeName"]: pod.key for pod in pods if not is_pod_of(owner, pod)}


def new_drainer(
    client: Client,
    settings: Drain,
    stays: Callable[[Object], bool],
    cancel: Cancellation | None = None,
) -> Drainer:
    return Drainer(
        client,
        pod_selector=Selector.from_spec(settings.pod_selector),
        delete_empty_dir_data=settings.delete_empty_dir_data,
        force=settings.force,
        keep=stays,
        cancel=cancel,
    )

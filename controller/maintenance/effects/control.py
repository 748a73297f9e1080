"""Single requests for maintenance: about Nodes, other people's Pods, and the lock."""

from collections.abc import Callable, Collection
from contextlib import suppress
from datetime import datetime
from functools import cached_property
from typing import Any

from api import labels
from api.claim import Claim, field_manager, read_claim
from api.spec import Drain, Maintenance
from api.types import DaemonSetJob
from controller.cache.informers import Informers
from controller.decision import Event
from controller.effects.control import Control
from controller.effects.dry_run import check_admission
from controller.effects.notifier import Notifier
from controller.maintenance.effects.alerts import Answer, Prometheus
from controller.maintenance.effects.budgets import BudgetWatch
from kubeclient import (
    AlreadyExists,
    Cancellation,
    Client,
    Forbidden,
    Invalid,
    NotFound,
    Object,
    Resource,
    Selector,
    field_equals,
)
from kuberuntime import Drainer, Manager, Survey
from workqueue import Clock

#: It exists in every cluster, and no Lease in it is one that the control plane depends on.
LOCK_NAMESPACE = "kube-public"
_LEASES = "coordination.k8s.io"
_BUDGETS = "poddisruptionbudgets.policy"
_LIVE_PODS = "status.phase!=Succeeded,status.phase!=Failed"
_SCRIPTS = {"matchExpressions": [{"key": labels.OWNER_LABEL, "operator": "Exists"}]}

_WORKLOADS = (
    *(f"{plural}.apps" for plural in ("daemonsets", "deployments", "replicasets", "statefulsets")),
    "replicationcontrollers",
    "jobs.batch",
)

#: Takes the arguments of `Drainer.evict_pods`.
EvictPods = Callable[[str, datetime | None, Survey | None, Collection[str]], list[str]]


class NodeControl(Control):
    """Makes the requests of maintenance. Every read is uncached."""

    def __init__(
        self,
        manager: Manager,
        informers: Informers,
        prometheus: Prometheus | None,
        notifier: Notifier | None,
    ) -> None:
        super().__init__(manager, notifier)
        self._informers, self._prometheus = informers, prometheus
        self._timing = self._cancel, manager.clock
        self._budgets = BudgetWatch(manager)

    def read(self, name: str) -> Object:
        node = self._resource("v1", "Node").get(name, cancel=self._cancel)
        self._informers.nodes.expect(node)
        return node

    def patch(self, node: Object, patch: dict[str, Any]) -> None:
        """Raises `Conflict` unless `node` is the latest version."""
        metadata = {**patch["metadata"], "resourceVersion": node.resource_version}
        written = self._resource("v1", "Node").patch(
            node.name, patch | {"metadata": metadata}, field_manager=field_manager(node)
        )
        self._informers.nodes.expect(written)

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

    def emit_now(self, node: Object, event: Event, identity: object) -> None:
        """Stores a warning before it returns, so that no crash loses it. It does so only once."""
        now = f"{self._manager.clock.now():%Y-%m-%dT%H:%M:%SZ}"
        body = {
            "metadata": {"name": f"{node.name[:200].rstrip('.-')}.{labels.fingerprint(identity)}"},
            "involvedObject": {
                "apiVersion": "v1",
                "kind": "Node",
                "name": node.name,
                "uid": node.uid,
            },
            "type": "Warning",
            "reason": event.reason,
            "message": event.message,
            "source": {"component": self._manager.name},
        }
        times = {"count": 1, "firstTimestamp": now, "lastTimestamp": now}
        try:
            self._resource("v1", "Event").create(body | times, "default", cancel=self._cancel)
        except AlreadyExists:
            pass
        except (Forbidden, Invalid):  # That must not keep the node out of service.
            self.emit(node, event)

    def ask(self, query: str) -> Answer | None:
        if self._prometheus is None:
            return Answer("pauseWhile needs a controller that has --prometheus-url", None)
        return self._prometheus.ask(query)

    def survey(self, settings: Maintenance, node: str) -> Survey:
        """Notes what runs on a node. Without a drain it all stays, and must recover too."""
        stays = self._stays if settings.drain else lambda pod: True
        drain = settings.drain or Drain()
        return new_drainer(self._manager.client, drain, stays, *self._timing).survey(node)

    def drainer(self, owner: DaemonSetJob, settings: Drain) -> EvictPods:
        """Returns a function for one round of evictions from a node."""
        client = self._manager.client
        # Without this right a drain is only slower to go on.
        if not (self._budgets.is_started or self._missing(("watch", _BUDGETS, ""))):
            self._budgets.start()
        drainer = new_drainer(client, settings, self._stays, *self._timing)

        def evict_pods(
            node: str, since: datetime | None, survey: Survey | None, patched: Collection[str]
        ) -> list[str]:
            remaining = drainer.evict_pods(node, since, survey=survey, patched=patched)
            scripts = _live_pods(client, owner, _SCRIPTS, self._cancel, node)
            return remaining + [
                f"Pod {pod.key} of another DaemonSetJob has not ended" for pod in scripts
            ]

        return evict_pods

    def budget_has_relaxed(self, since: float, wake: Callable[[], None]) -> bool:
        return self._budgets.has_relaxed(since, wake)

    def reattach(self, node: str | None) -> None:
        Drainer(self._manager.client, cancel=self._cancel).reattach(node)

    def unrecovered(
        self,
        node: str,
        survey: Survey,
        patched: Collection[str],
        beside: Collection[Survey],
        just_rebooted: bool,
    ) -> list[str]:
        drainer = Drainer(self._manager.client, cancel=self._cancel, clock=self._manager.clock)
        return drainer.unrecovered(
            node, survey, patched=patched, just_rebooted=just_rebooted, beside=beside
        )

    def blocking_pods(self, owner: DaemonSetJob, settings: Maintenance) -> dict[str, str]:
        return blocking_pods(self._manager.client, owner, settings, self._cancel)

    def why_rejected(self, job: dict[str, Any]) -> str:
        return check_admission(self._resource("batch/v1", "Job"), self._resource("v1", "Pod"), job)

    def missing_rights(self, owner: DaemonSetJob, settings: Maintenance) -> list[str]:
        wanted = [("get", "nodes", ""), ("patch", "nodes", "")]
        wanted += [(verb, "jobs.batch", owner.namespace) for verb in ("create", "patch")]
        wanted += [
            (verb, f"leases.{_LEASES}", LOCK_NAMESPACE) for verb in ("get", "create", "update")
        ]
        wanted += [("create", "pods", owner.namespace), ("list", "pods", "")]
        wanted += [("get", workloads, "") for workloads in _WORKLOADS]
        if settings.drain:
            wanted += [("create", "pods/eviction", ""), ("get", "persistentvolumeclaims", "")]
            wanted += [("list", _BUDGETS, "")]
            wanted += [(verb, "volumeattachments.storage.k8s.io", "") for verb in ("get", "list")]
        if settings.drain and settings.drain.surge:
            wanted += [("patch", "pods", ""), ("delete", "pods", "")]
        return self._missing(*wanted)

    def _stays(self, pod: Object) -> bool:
        runs_as = f"system:serviceaccount:{pod.namespace}:{pod['spec'].get('serviceAccountName')}"
        return runs_as == self._account or is_script(pod)

    @cached_property
    def _account(self) -> str:
        """Returns the controller's own account, unless it is a `default` one, which anyone has."""
        reviews = self._resource("authentication.k8s.io/v1", "SelfSubjectReview")
        user: str = reviews.create({"metadata": {}})["status"]["userInfo"]["username"]
        return "" if user.endswith(":default") else user

    @property
    def _leases(self) -> Resource:
        return self._resource(f"{_LEASES}/v1", "Lease")


def is_script(pod: Object) -> bool:
    """Says whether it is the Pod of any DaemonSetJob. No drain evicts one."""
    return labels.OWNER_LABEL in pod.labels


def blocking_pods(
    client: Client, owner: DaemonSetJob, settings: Maintenance, cancel: Cancellation | None = None
) -> dict[str, str]:
    """Describes, by node, a live Pod that keeps its maintenance from beginning."""
    selectors = {"which matches blockedBy": settings.blocked_by}
    if settings.reboot and not settings.drain:  # A drain would wait for these.
        selectors["which runs another DaemonSetJob's script"] = _SCRIPTS
    return {
        pod["spec"]["nodeName"]: f"has the Pod {pod.key}, {why}"
        for why, selector in selectors.items()
        if selector
        for pod in _live_pods(client, owner, selector, cancel)
    }


def _live_pods(
    client: Client,
    owner: DaemonSetJob,
    selector: dict[str, Any],
    cancel: Cancellation | None,
    node: str = "",
) -> list[Object]:
    """Lists the matching Pods on this node, or on any, that are not the owner's own."""
    on_node = field_equals("spec.nodeName", node) if node else "spec.nodeName!="
    pods = client.resource("v1", "Pod", cancel=cancel).list(
        label_selector=Selector.from_spec(selector),
        field_selector=f"{on_node},{_LIVE_PODS}",
        managed_fields=False,
        cancel=cancel,
    )
    own = owner.namespace, labels.owner_label(owner.name)
    return [pod for pod in pods if (pod.namespace, pod.labels.get(labels.OWNER_LABEL)) != own]


def new_drainer(
    client: Client,
    settings: Drain,
    stays: Callable[[Object], bool],
    cancel: Cancellation | None = None,
    clock: Clock | None = None,
) -> Drainer:
    return Drainer(
        client,
        pod_selector=Selector.from_spec(settings.pod_selector),
        delete_empty_dir_data=settings.delete_empty_dir_data,
        force=settings.force,
        keep=stays,
        surge=settings.surge,
        wait_for_jobs=settings.job_seconds,
        cancel=cancel,
        clock=clock,
    )

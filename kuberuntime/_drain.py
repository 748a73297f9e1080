"""Evicting a node's Pods, as `kubectl drain --ignore-daemonsets` does."""

from collections.abc import Callable, Container, Iterator
from datetime import datetime

from kubeclient import (
    ApiError,
    Cancellation,
    Cancelled,
    Client,
    KubeError,
    Object,
    Selector,
    field_equals,
)
from kuberuntime._drain_scope import DrainScope
from kuberuntime._eviction import EvictionForecast, evict, reason_of
from kuberuntime._ownership import controller_of
from workqueue import SystemClock

_MIRROR = "kubernetes.io/config.mirror"
_POLL_SECONDS = 1.0


class DrainBlocked(KubeError):
    """A Pod may not be evicted, or was still there when the time ran out."""


class Drainer:
    """Mirror Pods, DaemonSets' Pods and those for which `keep(pod)` is true stay on their node.

    So does a Pod that lands there during the drain because it ignores the cordon. The other options
    are kubectl's. Each node may be drained by one thread at a time.
    """

    def __init__(
        self,
        client: Client,
        *,
        pod_selector: str | Selector | None = None,
        delete_empty_dir_data: bool = False,
        force: bool = False,
        keep: Callable[[Object], bool] = lambda pod: False,
        cancel: Cancellation | None = None,
    ) -> None:
        self._client, self._cancel = client, cancel or Cancellation()
        self._selector, self._keep = pod_selector, keep
        self._delete_empty_dir_data, self._force = delete_empty_dir_data, force
        #: By node, for the drains that are under way.
        self._scopes: dict[str, DrainScope] = {}

    def drain(self, node: str, timeout: float = 600) -> None:
        """Cordons the node, and returns when its Pods have ended. Raises `DrainBlocked`."""
        nodes = self._client.resource("v1", "Node", cancel=self._cancel)
        nodes.patch(node, {"spec": {"unschedulable": True}}, cancel=self._cancel)
        self._scopes.pop(node, None)
        clock = SystemClock()
        deadline = clock.monotonic() + timeout
        while remaining := self.evict_pods(node):
            if clock.monotonic() >= deadline:
                raise DrainBlocked(f"{node} is not drained after {timeout:g} s: {remaining[0]}")
            if self._cancel.wait(min(_POLL_SECONDS, max(0, deadline - clock.monotonic()))):
                raise Cancelled("the drain was cancelled")

    def evict_pods(self, node: str, since: datetime | None = None) -> list[str]:
        """Makes one round of evictions from a cordoned node, for a reconciler to repeat.

        Returns a sentence for each Pod that remains, refusals first. If any Pod may not be evicted
        at all, it evicts none and raises `DrainBlocked`. A caller that takes up a drain, as after a
        restart, passes its start as `since`, so that no replacement is taken for an original.
        """
        pods = list(self._pods_to_evict(field_equals("spec.nodeName", node), managed_fields=True))
        scope = self._scopes.get(node)
        if scope is None or scope.since != since:
            scope = self._scopes[node] = DrainScope(pods, since)
        pods = scope.select(pods)
        if objection := next(filter(None, map(self._objection, pods)), ""):
            raise DrainBlocked(objection)
        refused, leaving = [], []
        for pod in pods:
            refusal = "" if pod.deletion_timestamp else self._evict(pod)
            if _has_ended(pod):
                continue  # Whatever keeps its object, such as a finalizer, nothing of it runs.
            if refusal:
                refused.append(_cannot_be_evicted(pod, refusal))
            else:
                leaving.append(f"Pod {pod.key} is still terminating")
        if not (refused or leaving):
            del self._scopes[node]
        return refused + leaving

    def blockers(self, nodes: Container[str] | None = None) -> dict[str, list[str]]:
        """Says for these nodes, or for all, what would block a drain now. It changes nothing."""
        forecast = EvictionForecast(self._client, self._cancel)
        found: dict[str, list[str]] = {}
        for pod in self._pods_to_evict("spec.nodeName!=", managed_fields=False):
            node = pod["spec"]["nodeName"]
            if (nodes is not None and node not in nodes) or _is_past_eviction(pod):
                continue
            if objection := self._objection(pod):
                found.setdefault(node, []).append(objection)
            elif refusal := forecast.refusal(pod):
                found.setdefault(node, []).append(_cannot_be_evicted(pod, refusal))
        return found

    def _evict(self, pod: Object) -> str:
        """Returns the server's reason if it refuses."""
        try:
            evict(self._client, pod, cancel=self._cancel)
        except ApiError as error:
            return reason_of(error)
        return ""

    def _pods_to_evict(self, field_selector: str, *, managed_fields: bool) -> Iterator[Object]:
        api = self._client.resource("v1", "Pod", cancel=self._cancel)
        for pod in api.list(
            label_selector=self._selector,
            field_selector=field_selector,
            managed_fields=managed_fields,
            cancel=self._cancel,
        ):
            owner = controller_of(pod)
            is_daemon = owner is not None and owner.kind == "DaemonSet" and not _has_ended(pod)
            if not (is_daemon or _MIRROR in pod.annotations or self._keep(pod)):
                yield pod

    def _objection(self, pod: Object) -> str:
        if _is_past_eviction(pod):
            return ""
        volumes = pod["spec"].get("volumes", ())
        if not self._delete_empty_dir_data and any("emptyDir" in each for each in volumes):
            return f"Pod {pod.key} has emptyDir data, which only deleteEmptyDirData gives up"
        if not self._force and controller_of(pod) is None:
            return f"Pod {pod.key} has no controller to replace it, so only force evicts it"
        return ""


def _cannot_be_evicted(pod: Object, reason: str) -> str:
    return f"Pod {pod.key} cannot be evicted: {reason}"


def _is_past_eviction(pod: Object) -> bool:
    return pod.deletion_timestamp is not None or _has_ended(pod)


def _has_ended(pod: Object) -> bool:
    """Says whether no container of the Pod runs, or ever will again."""
    status = pod["status"]
    if status.get("phase") in ("Succeeded", "Failed"):
        return True
    if pod.deletion_timestamp is None:
        return False
    # A deleted Pod's containers are not restarted, and its phase can lag behind them.
    main = [each.get("state", {}) for each in status.get("containerStatuses", ())]
    others = (
        *status.get("initContainerStatuses", ()),
        *status.get("ephemeralContainerStatuses", ()),
    )
    if any("running" in each.get("state", {}) for each in others):
        return False
    return bool(main) and all("terminated" in state for state in main)

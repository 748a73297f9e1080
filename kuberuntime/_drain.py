"""Evicting a node's Pods, as `kubectl drain --ignore-daemonsets` does."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from kubeclient import (
    ApiError,
    Cancellation,
    Cancelled,
    Client,
    Conflict,
    KubeError,
    NotFound,
    Object,
    Selector,
    field_equals,
)
from kuberuntime._ownership import controller_of
from workqueue import SystemClock

_CORDON = "node.kubernetes.io/unschedulable"
_MIRROR = "kubernetes.io/config.mirror"
_POLL_SECONDS = 1.0


class DrainBlocked(KubeError):
    """A Pod may not be evicted, or was still there when the time ran out."""


def evict(client: Client, pod: Object, *, cancel: Cancellation | None = None) -> None:
    """Raises `TooManyRequests` if a disruption budget forbids it. The Pod may be gone already."""
    pods = client.resource("v1", "Pod", cancel=cancel)
    eviction = {
        "metadata": {"name": pod.name},
        "deleteOptions": {"preconditions": {"uid": pod.uid}},
    }
    with suppress(NotFound, Conflict):
        pods.create(eviction, pod.namespace, subresource="eviction", cancel=cancel)


class Drainer:
    """Mirror Pods, DaemonSets' Pods and those for which `keep(pod)` is true stay on their node.

    The other options are kubectl's. Each node may be drained by one thread at a time.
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
        #: By node, the UIDs of the Pods that its drain began with.
        self._first_pods: dict[str, set[str]] = {}

    def drain(self, node: str, timeout: float = 600) -> None:
        """Cordons the node, and returns when its Pods are gone. Raises `DrainBlocked`."""
        nodes = self._client.resource("v1", "Node", cancel=self._cancel)
        nodes.patch(node, {"spec": {"unschedulable": True}}, cancel=self._cancel)
        self._first_pods.pop(node, None)
        clock = SystemClock()
        deadline = clock.monotonic() + timeout
        while remaining := self.evict_pods(node):
            if clock.monotonic() >= deadline:
                raise DrainBlocked(f"{node} is not drained after {timeout:g} s: {remaining[0]}")
            if self._cancel.wait(min(_POLL_SECONDS, max(0, deadline - clock.monotonic()))):
                raise Cancelled("the drain was cancelled")

    def evict_pods(self, node: str) -> list[str]:
        """One round of evictions from a cordoned node, for a reconciler to repeat.

        Returns a sentence for each Pod that remains, refusals first. If any Pod may not be evicted
        at all, it evicts none and raises `DrainBlocked`.
        """
        pods = list(self._pods_to_evict(field_equals("spec.nodeName", node)))
        first = self._first_pods.setdefault(node, {pod.uid for pod in pods})
        # The replacement of a Pod that tolerates a cordon can land here again, for ever.
        pods = [pod for pod in pods if pod.uid in first or not _tolerates_cordon(pod)]
        if objection := next(filter(None, map(self._objection, pods)), ""):
            raise DrainBlocked(objection)
        refused, leaving = [], []
        for pod in pods:
            try:
                if pod.deletion_timestamp is None:
                    evict(self._client, pod, cancel=self._cancel)
                leaving.append(f"Pod {pod.key} is still terminating")
            except ApiError as error:
                why = next((cause.message for cause in error.causes), error.message)
                refused.append(f"Pod {pod.key} cannot be evicted: {why}")
        if not pods:
            del self._first_pods[node]
        return refused + leaving

    def blockers(self) -> dict[str, list[str]]:
        """By node, what would block a drain right now. It only reads."""
        api = self._client.resource("policy/v1", "PodDisruptionBudget", cancel=self._cancel)
        spent = [
            (budget, Selector.from_spec(selector))
            for budget in api.list(cancel=self._cancel)
            if (selector := budget["spec"].get("selector")) is not None
            and not budget["status"].get("disruptionsAllowed")
        ]
        found: dict[str, list[str]] = {}
        for pod in self._pods_to_evict("spec.nodeName!="):
            by_budget = (
                f"Pod {pod.key} cannot be evicted: the budget {budget.name} allows no disruption"
                for budget, selector in spent
                if budget.namespace == pod.namespace
                and selector.matches(pod.labels)
                and _is_guarded(pod, budget)
            )
            if why := self._objection(pod) or next(by_budget, ""):
                found.setdefault(pod["spec"]["nodeName"], []).append(why)
        return found

    def _pods_to_evict(self, field_selector: str) -> Iterator[Object]:
        api = self._client.resource("v1", "Pod", cancel=self._cancel)
        for pod in api.list(
            label_selector=self._selector,
            field_selector=field_selector,
            managed_fields=False,
            cancel=self._cancel,
        ):
            owner = controller_of(pod)
            is_daemon = owner is not None and owner.kind == "DaemonSet" and not _has_ended(pod)
            if not (is_daemon or _MIRROR in pod.annotations or self._keep(pod)):
                yield pod

    def _objection(self, pod: Object) -> str:
        if _has_ended(pod) or pod.deletion_timestamp:
            return ""
        volumes = pod["spec"].get("volumes", ())
        if not self._delete_empty_dir_data and any("emptyDir" in each for each in volumes):
            return f"Pod {pod.key} has emptyDir data, which only deleteEmptyDirData gives up"
        if not self._force and controller_of(pod) is None:
            return f"Pod {pod.key} has no controller to replace it, so only force evicts it"
        return ""


def _has_ended(pod: Object) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def _tolerates_cordon(pod: Object) -> bool:
    return any(
        each.get("key", "") in ("", _CORDON) and each.get("effect", "") in ("", "NoSchedule")
        for each in pod["spec"].get("tolerations", ())
    )


def _is_guarded(pod: Object, budget: Object) -> bool:
    """Whether a budget that allows no disruption applies to this Pod."""
    status: dict[str, Any] = pod["status"]
    if status.get("phase") != "Running" or pod.deletion_timestamp:
        return False
    if any((c["type"], c["status"]) == ("Ready", "True") for c in status.get("conditions", ())):
        return True
    counts = budget["status"]
    is_short = counts.get("currentHealthy", 0) < counts.get("desiredHealthy", 0)
    return bool(is_short) and budget["spec"].get("unhealthyPodEvictionPolicy") != "AlwaysAllow"

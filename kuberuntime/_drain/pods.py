"""What a drain reads off one Pod."""

from datetime import datetime
from typing import Any, NamedTuple

from kubeclient import Object

#: On a Pod that a drain has taken from its ReplicaSet, as a label and as an annotation.
DETACHED = "workflow.k8s.io/detached"
#: A container that has crashed must then run this long, or its Pod is only between two crashes.
_STEADY_SECONDS = 10


class Replica(NamedTuple):
    """Holds what matters about one of a workload's Pods."""

    key: str
    uid: str
    #: Empty until it is scheduled.
    node: str
    created: float
    #: None unless it serves. A Pod that is being deleted does not.
    ready_since: float | None
    is_leaving: bool
    is_detached: bool
    #: Why it is not ready, as the end of a sentence about it.
    trouble: str

    @classmethod
    def of(cls, pod: Object, now: float) -> "Replica":
        is_leaving, status = is_past_eviction(pod), pod["status"]
        since = None if is_leaving else _ready_since(status, now)
        return cls(
            pod.key,
            pod.uid,
            pod["spec"].get("nodeName", ""),
            seconds(pod["metadata"]["creationTimestamp"]),
            since,
            is_leaving,
            DETACHED in pod.labels,
            _trouble(status) if since is None else "",
        )

    @property
    def is_ready(self) -> bool:
        return self.ready_since is not None

    @property
    def is_starting(self) -> bool:
        """Says whether it has a node, and has yet to become ready there."""
        return bool(self.node) and not (self.is_ready or self.is_leaving)


def condition_of(status: dict[str, Any], kind: str, value: str) -> dict[str, Any] | None:
    conditions = status.get("conditions") or ()
    return next((e for e in conditions if (e["type"], e["status"]) == (kind, value)), None)


def is_ready(pod: Object) -> bool:
    return condition_of(pod["status"], "Ready", "True") is not None


def is_past_eviction(pod: Object) -> bool:
    return pod.deletion_timestamp is not None or has_ended(pod)


def has_ended(pod: Object) -> bool:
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


def is_server(pod: Object) -> bool:
    """Says whether the Pod is meant to stay up, unlike that of a Job or of a workflow."""
    return bool(pod["spec"].get("restartPolicy", "Always") == "Always")


def last_start(pod: Object) -> float:
    """Returns when the newest of its running containers started, or zero."""
    return max(map(_running_since, pod["status"].get("containerStatuses", ())), default=0)


def claim_names(pod: Object) -> set[str]:
    """Names its PersistentVolumeClaims, with those that were made for its ephemeral volumes."""
    return {
        each["persistentVolumeClaim"]["claimName"]
        if "persistentVolumeClaim" in each
        else f"{pod.name}-{each['name']}"
        for each in pod["spec"].get("volumes", ())
        if "persistentVolumeClaim" in each or "ephemeral" in each
    }


def seconds(timestamp: str | None) -> float:
    return datetime.fromisoformat(timestamp).timestamp() if timestamp else 0


def _ready_since(status: dict[str, Any], now: float) -> float | None:
    if (ready := condition_of(status, "Ready", "True")) is None:
        return None
    crashed = (each for each in status.get("containerStatuses", ()) if _crash_of(each))
    if any(now < _running_since(each) + _STEADY_SECONDS for each in crashed):
        return None
    return seconds(ready.get("lastTransitionTime"))


def _running_since(container: dict[str, Any]) -> float:
    return seconds(container.get("state", {}).get("running", {}).get("startedAt"))


def _crash_of(container: dict[str, Any]) -> str:
    """Describes the container's last failure. One that a reboot cut off has not failed."""
    for state in (container.get("state", {}), container.get("lastState", {})):
        end = state.get("terminated", {})
        if end.get("reason") in ("Error", "OOMKilled", "StartError"):
            how = f"code {end['exitCode']}" if end["reason"] == "Error" else end["reason"]
            return f"its container {container['name']} ended with {how}"
    return ""


def _trouble(status: dict[str, Any]) -> str:
    if unscheduled := condition_of(status, "PodScheduled", "False"):
        return f"cannot be scheduled: {unscheduled.get('message') or unscheduled.get('reason')}"
    if status.get("reason"):
        return f"has failed: {status['reason']}"
    containers = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    for each in containers:
        waiting, crash = each.get("state", {}).get("waiting", {}).get("reason"), _crash_of(each)
        if waiting and waiting != "PodInitializing":
            return f"is in {waiting}" + (f", since {crash}" if crash else "")
        if crash and not each.get("ready"):
            return f"is not ready, since {crash}"
    return "is not ready"

"""Whether an object works yet, judged from the object alone."""

from collections.abc import Callable, Mapping
from typing import Any

from kubeinstall._kinds import API_SERVICE, CLAIM, CRD, DAEMONSETJOB, JOB, NAMESPACE, POD
from kubeinstall._model import GroupKind, Ref, State, Status

Verdict = tuple[State, str]

COMPLETE: Verdict = ("ready", "complete")
# A program often crashes once or twice while what it needs starts. The third takes half a minute.
_CRASH_LOOP_RESTARTS = 3


class _View:
    """Tolerant of custom kinds, whose `spec` and `status` may have any shape."""

    def __init__(self, obj: Mapping[str, Any]) -> None:
        self.object = obj
        self.generation = obj["metadata"].get("generation")
        self.spec = _mapping(obj.get("spec"))
        self.status = _mapping(obj.get("status"))
        listed = self.status.get("conditions")
        conditions = map(_mapping, listed if isinstance(listed, list) else ())
        self.conditions = {str(each.get("type")): each for each in conditions}

    @property
    def observed(self) -> bool:
        return bool(self.status.get("observedGeneration") == self.generation)

    def holds(self, condition: str, status: str = "True") -> bool:
        return self.conditions.get(condition, {}).get("status") == status

    def why(self, condition: str) -> str:
        found = self.conditions.get(condition, {})
        text = ": ".join(str(found[key]) for key in ("reason", "message") if found.get(key))
        return " ".join(text.split()) or f"{condition} is {found.get('status', 'not set')}"

    def reaches(self, wanted: int, **counters: str) -> Verdict:
        """Ready once each counter of the status has reached `wanted`."""
        for word, counter in counters.items():
            if (count := self.status.get(counter, 0)) < wanted:
                refused = f"; {self.why('ReplicaFailure')}" if self.holds("ReplicaFailure") else ""
                return "pending", f"{count} of {wanted} Pods {word}{refused}"
        return _READY


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


_READY: Verdict = ("ready", "")
_UNSEEN: Verdict = ("pending", "its controller has not seen it yet")


def _crd(view: _View) -> Verdict:
    if view.holds("NamesAccepted", "False"):
        return "failed", view.why("NamesAccepted")
    return _READY if view.holds("Established") else ("pending", "not established")


def _deployment(view: _View) -> Verdict:
    if not view.observed:
        return _UNSEEN
    if view.conditions.get("Progressing", {}).get("reason") == "ProgressDeadlineExceeded":
        return "failed", view.why("Progressing")
    wanted = view.spec.get("replicas", 1)
    verdict = view.reaches(wanted, updated="updatedReplicas", available="availableReplicas")
    return _without_surplus(view, wanted) if verdict == _READY else verdict


def _without_surplus(view: _View, wanted: int) -> Verdict:
    surplus = view.status.get("replicas", 0) - wanted
    return ("pending", f"old Pods left: {surplus}") if surplus > 0 else _READY


def _replica_set(view: _View) -> Verdict:
    if not view.observed:
        return _UNSEEN
    return view.reaches(view.spec.get("replicas", 1), available="availableReplicas")


def _stateful_set(view: _View) -> Verdict:
    if (verdict := _replica_set(view)) != _READY:
        return verdict
    wanted = view.spec.get("replicas", 1)
    strategy = view.spec.get("updateStrategy", {})
    if strategy.get("type") != "OnDelete":
        held_back = strategy.get("rollingUpdate", {}).get("partition", 0)
        verdict = view.reaches(wanted - held_back, updated="updatedReplicas")
    return _without_surplus(view, wanted) if verdict == _READY else verdict


def _daemon_set(view: _View) -> Verdict:
    if not view.observed:
        return _UNSEEN
    wanted = view.status.get("desiredNumberScheduled", 0)
    if view.spec.get("updateStrategy", {}).get("type") == "OnDelete":
        return view.reaches(wanted, available="numberAvailable")
    return view.reaches(wanted, updated="updatedNumberScheduled", available="numberAvailable")


def _job(view: _View) -> Verdict:
    # FailureTarget is final too, and does not wait for the Pods to terminate.
    for condition in ("Failed", "FailureTarget"):
        if view.holds(condition):
            return "failed", view.why(condition)
    if view.holds("Complete"):
        return COMPLETE
    if view.spec.get("suspend"):
        return "pending", "suspended"
    counts = (f"{view.status.get(word, 0)} {word}" for word in ("active", "succeeded", "failed"))
    return "pending", ", ".join(counts)


def _daemon_set_job(view: _View) -> Verdict:
    if not view.observed:
        return _UNSEEN
    if view.holds("Failed"):
        return "failed", view.why("Failed")
    if view.holds("Complete"):
        return COMPLETE
    if view.holds("Reconciling"):
        return "pending", view.why("Reconciling")
    if view.spec.get("suspend") or view.spec.get("schedule"):
        return "ready", "suspended" if view.spec.get("suspend") else "scheduled"
    return "pending", view.why("Stalled") if view.holds("Stalled") else "not complete"


def _pod(view: _View) -> Verdict:
    phase = view.status.get("phase", "Pending")
    if phase == "Failed":
        return "failed", view.status.get("message") or "its phase is Failed"
    if phase == "Succeeded":
        return COMPLETE
    return _READY if view.holds("Ready") else container_fault(view.object) or ("pending", phase)


def container_fault(pod: Mapping[str, Any]) -> Verdict | None:
    """Why a container of the Pod does not run, unless it is merely starting."""
    faults: list[Verdict] = []
    for container in _unready_containers(pod):
        reason = container.get("state", {}).get("waiting", {}).get("reason")
        if reason in (None, "ContainerCreating", "PodInitializing"):
            continue
        why = f"container {container['name']} is in {reason}"
        hopeless = reason == "InvalidImageName"
        if reason == "CrashLoopBackOff":
            # Not its message, which is the program's own output and may hold a secret.
            last = container.get("lastState", {}).get("terminated", {})
            why += f", last exit code {last.get('exitCode')} ({last.get('reason', 'Error')})"
            hopeless = container["restartCount"] >= _CRASH_LOOP_RESTARTS
        elif message := container["state"]["waiting"].get("message"):
            why += f": {' '.join(message.split())}"
        faults.append(("failed" if hopeless else "pending", why))
    return min(faults, key=lambda fault: fault[0] != "failed", default=None)


def restarts(pod: Mapping[str, Any]) -> int:
    return max((each["restartCount"] for each in _unready_containers(pod)), default=0)


def _unready_containers(pod: Mapping[str, Any]) -> list[dict[str, Any]]:
    status = pod.get("status", {})
    listed = [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]
    return [each for each in listed if not each.get("ready")]


def _api_service(view: _View) -> Verdict:
    return _READY if view.holds("Available") else ("pending", view.why("Available"))


def _claim(view: _View) -> Verdict:
    if view.status.get("phase") == "Lost":
        return "failed", "its volume is lost"
    return _READY if view.status.get("phase") == "Bound" else ("pending", "not bound")


def _standard(view: _View) -> Verdict:
    stamps = [view.status] + [
        view.conditions.get(name, {}) for name in ("Ready", "Stalled", "Failed", "Available")
    ]
    if view.generation and any(
        each.get("observedGeneration", view.generation) != view.generation for each in stamps
    ):
        return _UNSEEN
    for condition in ("Stalled", "Failed"):
        if view.holds(condition):
            return "failed", view.why(condition)
    if view.holds("Reconciling"):
        return "pending", view.why("Reconciling")
    for condition in ("Ready", "Available"):
        if condition in view.conditions:
            return _READY if view.holds(condition) else ("pending", view.why(condition))
    return _READY


_RULES: dict[GroupKind, Callable[[_View], Verdict]] = {
    API_SERVICE: _api_service,
    CLAIM: _claim,
    CRD: _crd,
    DAEMONSETJOB: _daemon_set_job,
    JOB: _job,
    NAMESPACE: lambda _: _READY,
    POD: _pod,
    ("", "ReplicationController"): _replica_set,
    ("apps", "DaemonSet"): _daemon_set,
    ("apps", "Deployment"): _deployment,
    ("apps", "ReplicaSet"): _replica_set,
    ("apps", "StatefulSet"): _stateful_set,
}


def pause(obj: Mapping[str, Any]) -> str:
    """The word for it, if the spec tells the object's controller to do nothing."""
    spec = _mapping(obj.get("spec"))
    if spec.get("suspend") is True:
        return "suspended"
    return "paused" if spec.get("paused") is True else ""


def readiness(ref: Ref, obj: Mapping[str, Any], may_pause: bool = False) -> Status:
    state, detail = _RULES.get(ref.group_kind, _standard)(_View(obj))
    # Work that has finished keeps its result while it is being deleted, as by a TTL.
    is_job = ref.group_kind in (JOB, DAEMONSETJOB)
    finished = (state, detail) == COMPLETE or (is_job and state == "failed")
    if obj["metadata"].get("deletionTimestamp") and not finished:
        return Status(ref, "gone")
    # A DaemonSetJob's controller says when it has come to rest.
    if state == "pending" and may_pause and pause(obj) and ref.group_kind != DAEMONSETJOB:
        return Status(ref, "ready", pause(obj))
    return Status(ref, state, detail)

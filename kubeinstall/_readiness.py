"""Whether an object works yet, judged from the object alone."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from kubeinstall._kinds import API_SERVICE, CLAIM, CRD, DAEMONSETJOB, JOB, NAMESPACE, POD
from kubeinstall._model import GroupKind, Ref, State, Status

Verdict = tuple[State, str]

COMPLETE: Verdict = ("ready", "complete")
# A program often crashes once or twice while what it needs starts. The third takes half a minute.
_CRASH_LOOP_RESTARTS = 3

# The healthy status of each condition by which a controller takes an object on, or refuses it.
# A refusal is no failure: it ends when what is missing, such as a certificate, appears.
_ACCEPTANCE = {
    **dict.fromkeys(["Accepted", "Admitted", "Valid", "ResolvedRefs", "Programmed"], "True"),
    **dict.fromkeys(["Synced", "Reconciled"], "True"),
    **dict.fromkeys(["Rejected", "Invalid", "PartiallyInvalid", "Conflicted"], "False"),
}
_FAILURE = {"Stalled": "True", "Failed": "True", "Denied": "True", "Succeeded": "False"}
# These speak for the whole object only if it has no `Ready`.
_HEALTH = {"Available": "True", "Healthy": "True", "Succeeded": "True", "Degraded": "False"}
_GATEWAY_API = "gateway.networking.k8s.io/"


class _View:
    """Tolerant of custom kinds, whose `spec` and `status` may have any shape."""

    def __init__(self, obj: Mapping[str, Any], part: Mapping[str, Any] | None = None) -> None:
        """`part` is an entry of the status with conditions of its own, such as a listener."""
        self.object = obj
        self.generation = obj["metadata"].get("generation")
        self.spec = _mapping(obj.get("spec"))
        self.status = part or _mapping(obj.get("status"))
        conditions = _mappings(self.status.get("conditions"))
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

    def is_stale(self, conditions: Iterable[str]) -> bool:
        stamps = [self.status, *(self.conditions.get(name, {}) for name in conditions)]
        return bool(self.generation) and any(
            each.get("observedGeneration", self.generation) != self.generation for each in stamps
        )

    def objection(self, healthy: Mapping[str, str]) -> Verdict | None:
        """The first of these conditions that is there, but not with its healthy status."""
        for name, status in healthy.items():
            if name in self.conditions and not self.holds(name, status):
                return "pending", self.why(name)
        return None

    def reaches(self, wanted: int, **counters: str) -> Verdict:
        """Ready once each counter of the status has reached `wanted`."""
        for word, counter in counters.items():
            if (count := self.status.get(counter, 0)) < wanted:
                refused = f"; {self.why('ReplicaFailure')}" if self.holds("ReplicaFailure") else ""
                return "pending", f"{count} of {wanted} Pods {word}{refused}"
        return _READY


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _mappings(value: object) -> list[dict[str, Any]]:
    return [_mapping(each) for each in value] if isinstance(value, list) else []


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
        # As for `daemonsetjob wait`, since the likely cause is a misspelt selector.
        nowhere = view.conditions["Complete"].get("reason") == "NoMatchingNodes"
        if nowhere and not view.spec.get("schedule"):
            return "failed", f"it succeeded on no node: {view.why('Complete')}"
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
    health = {"Ready": "True"} if "Ready" in view.conditions else _HEALTH
    if view.is_stale([*_FAILURE, *_ACCEPTANCE, *health]):
        return _UNSEEN
    for condition, status in _FAILURE.items():
        if view.holds(condition, status):
            return "failed", view.why(condition)
    if view.holds("Reconciling"):
        return "pending", view.why("Reconciling")
    return view.objection(_ACCEPTANCE | health) or next(_objections_of_parts(view), _READY)


def _objections_of_parts(view: _View) -> Iterator[Verdict]:
    """From each list in the status whose entries have conditions: listeners, parents, ancestors."""
    parents = [each.get("name") for each in _mappings(view.spec.get("parentRefs"))]
    answered = []
    for field, entries in view.status.items():
        for entry in filter(None, _mappings(entries)):
            about = _mapping(entry.get("parentRef") or entry.get("ancestorRef")) or entry
            name = about.get("name")
            if "parentRef" in entry:
                if name not in parents:  # Its controller may be gone, and never remove the entry.
                    continue
                answered.append(name)
            part = _View(view.object, entry)
            if not _ACCEPTANCE.keys() & part.conditions.keys():
                continue
            if verdict := _UNSEEN if part.is_stale(_ACCEPTANCE) else part.objection(_ACCEPTANCE):
                yield "pending", f"{field}[{name}]: {verdict[1]}" if name else verdict[1]
    # A route starts with no status, but each of its parents owes it one.
    if str(view.object.get("apiVersion")).startswith(_GATEWAY_API):
        for name in (name for name in parents if name not in answered):
            yield "pending", f"its parent {name} has not accepted it"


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

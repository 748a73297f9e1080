"""What a Pod's status says of its script: whether it began, and what stopped it."""

from api.reasons import Reason
from api.report import CUT_MARK, LONGEST_MESSAGE, LONGEST_OUTPUT
from controller.cache.facts import Disruption, PodPhase
from controller.cache.wire import ContainerState, Status

_ORDINARY_WAITS = ("", "ContainerCreating", "PodInitializing")
# By the reason of a Pod's `DisruptionTarget` condition. Any other is an eviction.
_DISRUPTIONS = {"PreemptionByScheduler": Reason.PREEMPTED, "DeletionByPodGC": Reason.POD_DELETED}
# The kubelet reports these as the end of a container that never started.
_NEVER_STARTED = (Reason.START_ERROR, Reason.CONTAINER_STATUS_UNKNOWN)


def has_begun(status: Status) -> bool:
    """Says whether any container has run. A Pod that the kubelet rejects fails without one."""
    return status.phase not in (PodPhase.PENDING, PodPhase.FAILED) or any(
        each.last_state
        or "running" in each.state
        or ((end := each.state.get("terminated")) and end.reason not in _NEVER_STARTED)
        for each in status.containers
    )


def disruption_by_deletion(status: Status, ended: bool) -> Disruption | None:
    """Returns what cut a deleted Pod short, or None if it had ended by itself before."""
    if target := status.condition("DisruptionTarget", "True"):
        reason = _DISRUPTIONS.get(target.reason, Reason.EVICTED)
        return Disruption(reason, target.message[:LONGEST_MESSAGE] or target.reason)
    # A Job deletes the Pod whose restarts reach its backoff limit.
    for container in status.containers:
        end = container.last_state.get("terminated")
        if end and end.exit_code and end.reason != Reason.CONTAINER_STATUS_UNKNOWN:
            failure = _ending(f"container {container.name}", end)
            return Disruption(failure.reason, failure.message, failure.exit_code)
    return (
        None if ended else Disruption(Reason.POD_DELETED, "the Pod was deleted before it finished")
    )


def disruption_by_kubelet(status: Status) -> Disruption | None:
    """Returns what stopped a Pod that has succeeded, since a script may exit with 0 on SIGTERM."""
    target = status.condition("DisruptionTarget", "True")
    if target and target.reason == "TerminationByKubelet":
        return Disruption(Reason.EVICTED, target.message[:LONGEST_MESSAGE] or target.reason)
    if status.reason:
        return Disruption(Reason.EVICTED, status.message[:LONGEST_MESSAGE] or status.reason)
    return None


def lost_sandbox(status: Status) -> bool:
    """Says whether the sandbox may have ended first. The kubelet then stops the script too."""
    condition = status.condition("PodReadyToStartContainers", "False")
    if not (lost := condition and condition.last_transition_time):
        return False
    ends = (each.state.get("terminated") for each in status.container_statuses)
    return any(end and end.finished_at and lost <= end.finished_at for end in ends)


def why_pending(status: Status) -> ContainerState:
    """Returns why a pending Pod does not start. The reason is empty if nothing is wrong."""
    if unscheduled := status.condition("PodScheduled", "False"):
        return ContainerState(unscheduled.reason or Reason.UNSCHEDULABLE, unscheduled.message)
    for container in status.init_container_statuses + status.container_statuses:
        waiting = container.state.get("waiting")
        if waiting and waiting.reason not in _ORDINARY_WAITS:
            return waiting
    return ContainerState()


def failure(status: Status) -> ContainerState:
    """Returns why a Pod has failed."""
    if status.reason == Reason.EVICTED and not has_begun(status):
        advice = "a node under pressure needs priorityClassName: system-node-critical"
        return ContainerState(status.reason, f"{status.message[:200].rstrip('. ')}; {advice}")
    if status.reason:
        return ContainerState(status.reason, status.message)
    for container in status.containers:
        end = container.state.get("terminated")
        if end and end.exit_code:
            return _ending(f"container {container.name}", end)
    return ContainerState()


def output(status: Status) -> str:
    """Returns the termination message of the container that failed, or else of the first."""
    ends = [end for each in status.containers if (end := each.state.get("terminated"))]
    # The kubelet kills a sidecar once the script has succeeded, and its log then is its message.
    failed = [end for end in ends if end.exit_code and status.phase == PodPhase.FAILED]
    chosen = failed or [end for end in ends if end.message and not end.exit_code]
    text = chosen[0].message if chosen and chosen[0].reason != Reason.START_ERROR else ""
    # At the limit, the kubelet has cut it already.
    if len(encoded := text.encode()) < LONGEST_OUTPUT:
        return text
    return CUT_MARK + encoded[len(CUT_MARK) - LONGEST_OUTPUT :].decode(errors="ignore")


def _ending(container: str, end: ContainerState) -> ContainerState:
    # containerd's words for a container that was running when the machine went down. A script's
    # own 255 is an `Error`.
    if (end.reason, end.exit_code) == ("Unknown", 255):
        advice = "to reboot on purpose, use maintenance.reboot"
        return ContainerState(
            Reason.NODE_REBOOTED, f"the script in {container} was cut off by a reboot; {advice}"
        )
    if end.reason == Reason.CONTAINER_STATUS_UNKNOWN:  # Its exit code is made up.
        return ContainerState(end.reason, f"the kubelet could not find {container}")
    if (
        end.reason == Reason.START_ERROR
    ):  # Its exit code is made up, and its message is the runtime's.
        why = end.message.rpartition("unable to start container process: ")[2]
        return ContainerState(end.reason, f"{container} could not start: {why}")
    # Not the termination message: that is the script's own output, and may be secret.
    message = f"{container} exited with code {end.exit_code}"
    return ContainerState(end.reason or Reason.ERROR, message, end.exit_code)

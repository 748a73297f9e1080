"""Reads what a kubelet needs of a Pod, and writes a state in a kubelet's words."""

import hashlib
from datetime import datetime, timedelta
from typing import Any

import msgspec

from ._log_server import tail
from ._net import LOOPBACK
from ._pod import State

_INITIALIZING = State("waiting", "PodInitializing")
# How much of a log a kubelet takes for a termination message.
_MESSAGE_LINES, _MESSAGE_BYTES = 80, 2048


class _Container(msgspec.Struct, rename="camel"):
    name: str
    image: str = ""
    restart_policy: str = ""
    termination_message_policy: str = ""


class _Spec(msgspec.Struct, rename="camel"):
    containers: list[_Container]
    init_containers: list[_Container] = []
    node_name: str = ""
    restart_policy: str = "Always"


class _Metadata(msgspec.Struct, rename="camel"):
    deletion_grace_period_seconds: int | None = None


class _Status(msgspec.Struct, rename="camel"):
    phase: str = "Pending"
    start_time: str | None = None


class PodView(msgspec.Struct):
    metadata: _Metadata
    spec: _Spec
    status: _Status


def timestamp(time: datetime | None) -> str | None:
    return None if time is None else time.strftime("%Y-%m-%dT%H:%M:%SZ")


def pod_status(uid: str, pod: PodView, state: State, now: datetime, log: str) -> dict[str, Any]:
    """Returns a strategic merge patch, which keeps conditions that others have set."""
    started = state.started_at is not None
    start_time = pod.status.start_time or timestamp(state.started_at or now)
    if state.refusal:  # A kubelet says nothing of the containers of a Pod that it has not admitted.
        reason, why = state.refusal
        message = f"Pod was rejected: {why}"
        return {"phase": "Failed", "reason": reason, "message": message, "startTime": start_time}
    phase = {"waiting": "Pending", "ended": "Failed" if state.exit_code else "Succeeded"}.get(
        state.stage, "Running"
    )
    unready = "PodFailed" if phase == "Failed" else "ContainersNotReady"

    def condition(kind: str, holds: bool, since: str | None, reason: str | None = None) -> object:
        if reason and phase == "Succeeded":
            reason = "PodCompleted"
        elif holds:
            reason = None
        return {"type": kind, "status": str(holds), "reason": reason, "lastTransitionTime": since}

    changed = timestamp(state.changed_at) or start_time
    has_sandbox = state.stage != "ended" and (started or state.reason != "ContainerCreating")
    # A kubelet notices that the sandbox has stopped a second after it noticed the containers' end.
    stopped = state.stage == "ended" and state.changed_at
    sandbox_changed = timestamp(stopped + timedelta(seconds=1)) if stopped else changed
    initialized = started or not pod.spec.init_containers
    status: dict[str, Any] = {
        "phase": phase,
        "startTime": start_time,
        "hostIP": LOOPBACK,
        "hostIPs": [{"ip": LOOPBACK}],
        "conditions": [
            condition("PodReadyToStartContainers", has_sandbox, sandbox_changed),
            condition("Initialized", initialized, start_time, "ContainersNotInitialized"),
            condition("Ready", state.stage == "running", changed, unready),
            condition("ContainersReady", state.stage == "running", changed, unready),
        ],
    }
    if pod.spec.init_containers:
        status["initContainerStatuses"] = [
            _init_container(uid, container, state, first=index == 0)
            for index, container in enumerate(pod.spec.init_containers)
        ]
        state = state if started else _INITIALIZING
    status["containerStatuses"] = [_container(uid, c, state, log) for c in pod.spec.containers]
    return status


def _init_container(uid: str, container: _Container, pod: State, *, first: bool) -> dict[str, Any]:
    if pod.started_at is None:
        ordinary = pod.stage == "waiting" and pod.reason == "ContainerCreating"
        return _container(uid, container, pod if first and not ordinary else _INITIALIZING)
    done = State("ended", started_at=pod.started_at, changed_at=pod.started_at)
    if container.restart_policy != "Always":
        return _container(uid, container, done) | {"ready": True}
    # A sidecar runs for as long as its Pod does.
    if pod.stage == "ended":
        return _container(uid, container, done._replace(changed_at=pod.changed_at))
    return _container(uid, container, done._replace(stage="running"))


def _container(uid: str, container: _Container, state: State, log: str = "") -> dict[str, Any]:
    status: dict[str, Any] = {
        "name": container.name,
        "image": container.image,
        "imageID": "",
        "ready": state.stage == "running",
        "started": state.stage == "running",
        "restartCount": state.restarts,
    }
    if state.stage == "waiting":
        waiting = {"reason": state.reason}
        if state.reason == "ImagePullBackOff":
            waiting["message"] = f'Back-off pulling image "{container.image}"'
        return status | {"state": {"waiting": waiting}}
    if state.started_at is None:
        unknown = {
            "exitCode": state.exit_code,
            "reason": "ContainerStatusUnknown",
            "message": "The container could not be located when the pod was terminated",
        }
        return status | {"state": {"terminated": unknown}}

    status["imageID"] = f"{container.image}@sha256:{_digest(container.image)}"
    status["containerID"] = f"simulated://{_digest(f'{uid}/{container.name}')}"

    def terminated(exit_code: int) -> dict[str, Any]:
        return {
            "terminated": {
                "exitCode": exit_code,
                "reason": "Error" if exit_code else "Completed",
                "startedAt": timestamp(state.started_at),
                "finishedAt": timestamp(state.changed_at),
                "containerID": status["containerID"],
            }
        }

    if state.restarts and state.stage != "ended":
        status["lastState"] = terminated(state.last_exit_code)
    if state.stage == "running":
        status["state"] = {"running": {"startedAt": timestamp(state.changed_at)}}
    elif state.stage == "crashed":
        message = f"back-off restarting failed container={container.name}"
        status["state"] = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
    else:
        status["state"] = terminated(state.exit_code)
        if state.exit_code and container.termination_message_policy == "FallbackToLogsOnError":
            end = tail(log, _MESSAGE_LINES).encode(errors="replace")[-_MESSAGE_BYTES:]
            status["state"]["terminated"]["message"] = end.decode(errors="replace")
    return status


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""Reads what a kubelet needs of a Pod, and writes a state in a kubelet's words."""

import hashlib
from datetime import datetime
from typing import Any

import msgspec

from ._net import LOOPBACK
from ._pod import State


class _Container(msgspec.Struct):
    name: str
    image: str = ""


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


def pod_status(uid: str, pod: PodView, state: State, now: datetime) -> dict[str, Any]:
    """Returns a strategic merge patch, which keeps conditions that others have set."""
    started = state.started_at is not None
    start_time = pod.status.start_time or timestamp(state.started_at or now)
    phase = {"waiting": "Pending", "ended": "Failed" if state.exit_code else "Succeeded"}.get(
        state.stage, "Running"
    )
    unready = {"Succeeded": "PodCompleted", "Failed": "PodFailed"}.get(phase, "ContainersNotReady")

    def condition(kind: str, holds: bool, since: str | None, reason: str | None = None) -> object:
        return {
            "type": kind,
            "status": str(holds),
            "reason": None if holds else reason,
            "lastTransitionTime": since,
        }

    changed = timestamp(state.changed_at) or start_time
    initialized = started or not pod.spec.init_containers
    status: dict[str, Any] = {
        "phase": phase,
        "startTime": start_time,
        "hostIP": LOOPBACK,
        "hostIPs": [{"ip": LOOPBACK}],
        "conditions": [
            condition("PodReadyToStartContainers", state.stage != "ended", changed),
            condition("Initialized", initialized, start_time, "ContainersNotInitialized"),
            condition("Ready", state.stage == "running", changed, unready),
            condition("ContainersReady", state.stage == "running", changed, unready),
        ],
    }
    if pod.spec.init_containers:
        done = State("ended", started_at=state.started_at, changed_at=state.started_at)
        status["initContainerStatuses"] = [
            _container(uid, container, done if started else state) | {"ready": started}
            for container in pod.spec.init_containers
        ]
        if state.stage == "waiting":
            state = state._replace(reason="PodInitializing")
    status["containerStatuses"] = [_container(uid, c, state) for c in pod.spec.containers]
    return status


def _container(uid: str, container: _Container, state: State) -> dict[str, Any]:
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
        if "Image" in state.reason:
            waiting["message"] = f'Back-off pulling image "{container.image}"'
        return status | {"state": {"waiting": waiting}}
    if state.started_at is None:
        unknown = {"exitCode": state.exit_code, "reason": "ContainerStatusUnknown"}
        return status | {"state": {"terminated": unknown}}

    status["imageID"] = f"{container.image}@sha256:{_digest(container.image)}"
    status["containerID"] = f"simulated://{_digest(f'{uid}/{container.name}')}"
    terminated = {
        "exitCode": state.exit_code,
        "reason": "Error" if state.exit_code else "Completed",
        "startedAt": timestamp(state.started_at),
        "finishedAt": timestamp(state.changed_at),
        "containerID": status["containerID"],
    }
    if state.stage == "running":
        status["state"] = {"running": {"startedAt": timestamp(state.changed_at)}}
    elif state.stage == "crashed":
        message = f"back-off restarting failed container={container.name}"
        status["state"] = {"waiting": {"reason": "CrashLoopBackOff", "message": message}}
        status["lastState"] = {"terminated": terminated}
    else:
        status["state"] = {"terminated": terminated}
    return status


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()

"""The fields of Nodes, Jobs and Pods that the transforms decode."""

from datetime import datetime
from typing import Any

import msgspec

from controller.cache.facts import PodPhase, SuccessRule, Taint
from kubeclient import OwnerReference


class _Wire(msgspec.Struct, rename="camel", gc=False):
    pass


class _Metadata(_Wire):
    creation_timestamp: datetime
    annotations: dict[str, str] = {}
    owner_references: tuple[OwnerReference, ...] = ()

    @property
    def controller(self) -> OwnerReference:
        return next((each for each in self.owner_references if each.controller), OwnerReference())


class Condition(_Wire):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _SuccessPolicy(_Wire):
    rules: tuple[SuccessRule, ...] = ()


class _Spec(_Wire):
    node_name: str = ""
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False
    completions: int = 1
    success_policy: _SuccessPolicy | None = None
    template: "_Template | None" = None


class _Template(_Wire):
    spec: _Spec


class ContainerState(_Wire):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ContainerStatus(_Wire):
    name: str = ""
    state: dict[str, ContainerState] = {}
    last_state: dict[str, ContainerState] = {}


class _NodeInfo(_Wire):
    boot_id: str = msgspec.field(default="", name="bootID")


class _Address(_Wire):
    type: str = ""
    address: str = ""


class Status(_Wire):
    conditions: tuple[Condition, ...] = ()
    # A Node's.
    node_info: _NodeInfo | None = None
    addresses: tuple[_Address, ...] = ()
    # A Job's.
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    terminating: int = 0
    uncounted_terminated_pods: dict[str, Any] = {}
    # A Pod's.
    phase: str = PodPhase.PENDING.value
    start_time: datetime | None = None
    reason: str = ""
    message: str = ""
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    container_statuses: tuple[ContainerStatus, ...] = ()

    def condition(self, kind: str, status: str) -> Condition | None:
        for each in self.conditions:
            if each.type == kind and each.status == status:
                return each
        return None

    @property
    def containers(self) -> tuple[ContainerStatus, ...]:
        """Sidecars come last, since the kubelet kills them once another container has ended."""
        return self.container_statuses + self.init_container_statuses[::-1]


class AnyObject(_Wire):
    metadata: _Metadata
    spec: _Spec = msgspec.field(default_factory=_Spec)
    status: Status = msgspec.field(default_factory=Status)


class _Resources(_Wire):
    limits: dict[str, Any] = {}


class _Container(_Wire):
    liveness_probe: msgspec.Raw = msgspec.Raw()
    startup_probe: msgspec.Raw = msgspec.Raw()
    lifecycle: dict[str, msgspec.Raw] = {}
    resources: _Resources | None = None


class _Volume(_Wire):
    empty_dir: dict[str, Any] = {}


class _PodSpec(_Wire):
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()


class PodLimits(_Wire):
    """Holds what a kubelet enforces by stopping a container, and leaves out of the Pod's status."""

    spec: _PodSpec

    @property
    def has_any(self) -> bool:
        spec = self.spec
        return any(
            each.liveness_probe
            or each.startup_probe
            or "postStart" in each.lifecycle
            or (each.resources and "ephemeral-storage" in each.resources.limits)
            for each in spec.containers + spec.init_containers
        ) or any("sizeLimit" in volume.empty_dir for volume in spec.volumes)


class _InvolvedObject(_Wire):
    uid: str = ""
    field_path: str = ""


class AnyEvent(_Wire):
    involved_object: _InvolvedObject
    message: str = ""
    last_timestamp: datetime | None = None

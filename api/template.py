"""The parts of a Job template that the controller reads."""

from typing import Any

import msgspec


class _Struct(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Toleration(_Struct, frozen=True):
    key: str = ""
    operator: str = ""
    value: str = ""
    effect: str = ""


class Requirement(_Struct, frozen=True):
    key: str = ""
    operator: str = ""
    values: tuple[str, ...] | None = None


class NodeTerm(_Struct, frozen=True):
    match_expressions: tuple[Requirement, ...] | None = None
    match_fields: tuple[Requirement, ...] | None = None


class _NodeTerms(_Struct, frozen=True):
    node_selector_terms: tuple[NodeTerm, ...] | None = None


class _NodeAffinity(_Struct, frozen=True):
    required_during_scheduling_ignored_during_execution: _NodeTerms | None = None


class _Affinity(_Struct, frozen=True):
    node_affinity: _NodeAffinity | None = None


class _Container(_Struct, frozen=True):
    env: tuple[Any, ...] | None = None
    volume_mounts: tuple[Any, ...] | None = None


class PodSpec(_Struct, frozen=True):
    containers: tuple[_Container, ...] | None = None
    init_containers: tuple[_Container, ...] | None = None
    volumes: tuple[Any, ...] | None = None
    node_name: str | None = None
    node_selector: dict[str, str] | None = None
    host_network: bool | None = None
    tolerations: tuple[Toleration, ...] | None = None
    affinity: _Affinity | None = None

    @property
    def required_terms(self) -> tuple[NodeTerm, ...] | None:
        """Returns the terms of which a node must match one, or None if the Pod requires nothing."""
        node = self.affinity and self.affinity.node_affinity
        required = node and node.required_during_scheduling_ignored_during_execution
        return (required.node_selector_terms or ()) if required else None

    @property
    def added_tolerations(self) -> tuple[Toleration, ...]:
        """Returns the tolerations that a DaemonSet would add by itself."""
        effects = {
            "not-ready": "NoExecute",
            "unreachable": "NoExecute",
            "disk-pressure": "NoSchedule",
            "memory-pressure": "NoSchedule",
            "pid-pressure": "NoSchedule",
            "unschedulable": "NoSchedule",
        }
        if self.host_network:
            effects["network-unavailable"] = "NoSchedule"
        return tuple(
            Toleration(f"node.kubernetes.io/{name}", "Exists", "", effect)
            for name, effect in effects.items()
        )


class _Metadata(_Struct, frozen=True):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None


class _PodTemplate(_Struct, frozen=True):
    spec: PodSpec
    metadata: _Metadata | None = None


class _JobSpec(_Struct, frozen=True):
    template: _PodTemplate
    ttl_seconds_after_finished: int | None = None


class Template(_Struct, frozen=True):
    spec: _JobSpec
    metadata: _Metadata | None = None


def read_template(job_template: dict[str, Any]) -> Template:
    """Raises `msgspec.ValidationError`. The API server checks the fields not declared here."""
    return msgspec.convert(job_template, Template)

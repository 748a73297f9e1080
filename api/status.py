"""The status. Docstrings here are the CRD's descriptions."""

from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

import msgspec

from api.fields import Struct, doc
from kubeclient import schema

RECORD_VERSION = 2


class Phase(StrEnum):
    """The phase of a DaemonSetJob."""

    PENDING = "Pending"
    SCHEDULED = "Scheduled"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    COMPLETE = "Complete"
    FAILED = "Failed"


class NodeStatus(StrEnum):
    """The count of the status that a node is in, which is also its outcome in a report."""

    PENDING = "Pending"
    ACTIVE = "Active"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    SKIPPED = "Skipped"
    #: It was deleted while its Pod ran.
    LOST = "Lost"


class GangPhase(StrEnum):
    #: The attempt was given up before it had a Job.
    PENDING = "Pending"
    RUNNING = "Running"
    RETRYING = "Retrying"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"

    @staticmethod
    def has_members(phase: "GangPhase | None") -> bool:
        """Says whether the members are chosen. Before and between attempts they are not."""
        return phase not in (None, GangPhase.PENDING, GangPhase.RETRYING)


class Condition(Struct, frozen=True):
    type: str = ""
    status: str = "True"
    reason: str = ""
    message: str = ""
    last_probe_time: datetime | None = None
    last_transition_time: datetime | None = None


class FailedNode(Struct, frozen=True):
    name: str = ""
    reason: str = ""
    message: str = ""
    id: str = ""


class ActiveNode(Struct, frozen=True):
    name: str = ""
    step: str = ""
    message: Annotated[str, doc("What the step waits for.")] = ""
    until: Annotated[datetime | None, doc("When it gives up or, for Settle, ends.")] = None
    id: str = ""


class Waiting(Struct, frozen=True):
    """Why no node can begin."""

    reason: Annotated[
        str, doc("Window, Approval, Lock, Blocked, Alerts, NodesUnavailable or StatusLost.")
    ] = ""
    message: str = ""
    until: datetime | None = None


class GangStatus(Struct, frozen=True):
    """The gang's latest attempt."""

    phase: Annotated[
        GangPhase, doc("Pending, Running, Retrying, Succeeded or Failed."), schema(like=str)
    ] = GangPhase.PENDING
    attempt: int = 0
    size: int = 0
    start_time: datetime | None = None
    retry_time: Annotated[datetime | None, doc("The earliest start of the next attempt.")] = None
    failed_first: Annotated[
        FailedNode | None, doc("The member that the others were torn down for.")
    ] = None


class GangObjects(Struct, frozen=True):
    """An attempt's Service and ConfigMap and, with a scheduler, its PodGroup."""

    name: str
    scheduler: str = ""


class Record(Struct, frozen=True, forbid_unknown_fields=True):
    """The controller's memory. docs/reference/stored-formats.md describes each field."""

    version: int = RECORD_VERSION
    revision: str = ""
    partly_outdated: bool = False
    checked: str = ""
    run_id: str = ""
    rerun_id: str = ""
    base: int = 0
    outcome: str = ""
    ended_generation: int = 0
    schedule: str = ""
    last_start: datetime | None = None
    failed_and_gone: int = msgspec.field(default=0, name="lost")
    failed_and_gone_in_run: int = msgspec.field(default=0, name="lostInRun")
    nodes_lost: int = 0
    nodes_lost_in_a_row: int = 0
    failed_in_a_row: int | None = None
    only_from: int = 0
    returns_to: str = ""
    pinned: str = ""
    stages: str = ""
    furthest_stage: int = 0
    domain: str | None = None
    gang_objects: tuple[GangObjects, ...] | None = None
    nodes: str = ""


class _AnyRecord(Struct, frozen=True):
    """The controller's memory of each node's result. Do not edit it."""

    version: int = 0


class Status(Struct, frozen=True):
    observed_generation: Annotated[int, schema(format="int64")] = -1
    phase: Annotated[str, doc("Pending, Scheduled, Running, Suspended, Complete or Failed.")] = ""
    run: Annotated[int, doc("How many runs have begun.")] = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    running_duration: str | None = None
    desired: Annotated[int, doc("The sum of pending, active, succeeded and failed.")] = 0
    pending: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: Annotated[int, doc("Nodes that match nodeSelector but cannot take the Pod.")] = 0
    lost: Annotated[int, doc("Nodes that were deleted while their Pod ran.")] = 0
    terminating: Annotated[int, doc("Jobs on their way out.")] = 0
    retries: Annotated[int, doc("Retries started in this run.")] = 0
    last_schedule_time: datetime | None = None
    next_schedule_time: datetime | None = None
    stage: Annotated[str | None, doc("The present one. Unset for the nodes that none took.")] = None
    waiting: Waiting | None = None
    gang: GangStatus | None = None
    active_nodes: Annotated[
        tuple[ActiveNode, ...] | None, doc("The first 20 nodes that are in a step of maintenance.")
    ] = None
    failed_nodes: Annotated[tuple[FailedNode, ...] | None, doc("The first 20 that failed.")] = None
    conditions: Annotated[
        tuple[Annotated[Condition, schema(required=["type", "status"])], ...] | None,
        schema(list_map_keys=["type"]),
    ] = None
    # An older CRD must not prune what a newer controller stores.
    record: Annotated[Record | None, schema(like=_AnyRecord, preserve_unknown_fields=True)] = None

    def condition(self, kind: str) -> Condition | None:
        """Returns the condition of this type, if it is true."""
        true = (each for each in self.conditions or () if each.status == "True")
        return next((each for each in true if each.type == kind), None)


def duration(seconds: float) -> str:
    """Writes a duration as Go does: `45s`, `3m0s`, `1h2m3s`."""
    minutes, rest = divmod(max(0, int(seconds)), 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes}m{rest}s"
    return f"{minutes}m{rest}s" if minutes else f"{rest}s"


def timestamp(moment: float | None) -> datetime | None:
    """Turns seconds since 1970 into a time of the status, which has whole seconds."""
    return datetime.fromtimestamp(int(moment), UTC) if moment else None

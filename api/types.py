"""The structs. Their defaults are the resource's defaults, applied in memory."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from api.labels import fingerprint
from kubeclient import Object

RECORD_VERSION = 2


class _Struct(msgspec.Struct, frozen=True, rename="camel"):
    pass


class Rerun(_Struct, frozen=True):
    id: str = ""
    failed_only: bool = False
    nodes: tuple[str, ...] = ()


class Command(_Struct, frozen=True):
    command: tuple[str, ...] = ()


class Drain(_Struct, frozen=True):
    timeout_seconds: int = 600
    pod_selector: dict[str, Any] | None = None
    delete_empty_dir_data: bool = False
    force: bool = False


class Reboot(_Struct, frozen=True):
    command: tuple[str, ...] = ()
    timeout_seconds: int = 900
    by_job: bool = False


class Maintenance(_Struct, frozen=True):
    needed: Command | None = None
    drain: Drain | None = None
    reboot: Reboot | None = None
    verify: Command | None = None
    settle_seconds: int = 0
    lock: str = "nodes"
    blocked_by: dict[str, Any] | None = None


class Stage(_Struct, frozen=True):
    name: str = ""
    node_selector: dict[str, Any] | None = None
    nodes: int | str | None = None
    max_parallel: int | str | None = None
    approval: bool = False


class Window(_Struct, frozen=True):
    days: tuple[str, ...] = ()
    start: str = ""
    end: str = ""


class OnSuccess(_Struct, frozen=True):
    labels: dict[str, str] = {}
    remove_taints: tuple[str, ...] = ()


class Spec(_Struct, frozen=True):
    job_template: dict[str, Any] = {}
    node_selector: dict[str, Any] | None = None
    selector: dict[str, Any] | None = None
    active_deadline_seconds: int | None = None
    max_parallel: int | str | None = None
    max_failed: int | str | None = None
    max_retries: int = 0
    stuck_timeout_seconds: int = 600
    start_interval_seconds: int = 0
    suspend: bool = False
    abort: bool = False
    new_nodes: str = "Run"
    run_id: str = ""
    rerun: Rerun | None = None
    schedule: str = ""
    time_zone: str = ""
    starting_deadline_seconds: int = 600
    ttl_seconds_after_finished: int | None = None
    maintenance: Maintenance | None = None
    stages: tuple[Stage, ...] = ()
    topology_key: str = ""
    windows: tuple[Window, ...] = ()
    on_success: OnSuccess | None = None

    @property
    def failure_budget(self) -> int | str | None:
        """`maxFailed`, with its default."""
        return 0 if self.max_failed is None and self.maintenance else self.max_failed

    @property
    def writes_nodes(self) -> bool:
        return bool(self.maintenance or self.on_success)

    @property
    def revision(self) -> str:
        """Taken before any default, so a new default in the controller reruns nothing."""
        return fingerprint(self.job_template.get("spec"))


class Condition(_Struct, frozen=True):
    type: str = ""
    status: str = "True"
    reason: str = ""
    message: str = ""
    last_probe_time: datetime | None = None
    last_transition_time: datetime | None = None


class FailedNode(_Struct, frozen=True):
    name: str = ""
    reason: str = ""
    message: str = ""
    id: str = ""


class ActiveNode(_Struct, frozen=True):
    name: str = ""
    step: str = ""
    #: What the step waits for, and when it gives up or, for `Settle`, ends.
    message: str = ""
    until: datetime | None = None
    id: str = ""


class Waiting(_Struct, frozen=True):
    reason: str = ""
    message: str = ""
    until: datetime | None = None


class Record(_Struct, frozen=True, forbid_unknown_fields=True):
    """The controller's memory. docs/stored-formats.md describes each field."""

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
    only_from: int = 0
    returns_to: str = ""
    pinned: str = ""
    stages: str = ""
    furthest_stage: int = 0
    domain: str | None = None
    nodes: str = ""


class Status(_Struct, frozen=True):
    observed_generation: int = -1
    phase: str = ""
    run: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    running_duration: str | None = None
    desired: int = 0
    pending: int = 0
    active: int = 0
    succeeded: int = 0
    failed: int = 0
    skipped: int = 0
    lost: int = 0
    terminating: int = 0
    retries: int = 0
    last_schedule_time: datetime | None = None
    next_schedule_time: datetime | None = None
    stage: str | None = None
    waiting: Waiting | None = None
    active_nodes: tuple[ActiveNode, ...] | None = None
    failed_nodes: tuple[FailedNode, ...] | None = None
    conditions: tuple[Condition, ...] | None = None
    record: Record | None = None

    def condition(self, kind: str) -> Condition | None:
        """The condition of this type, if it is true."""
        true = (each for each in self.conditions or () if each.status == "True")
        return next((each for each in true if each.type == kind), None)


class DaemonSetJob(_Struct, frozen=True):
    name: str
    namespace: str
    uid: str
    generation: int
    created: datetime
    spec: Spec
    status: Status = Status()
    deleting: bool = False
    annotations: Mapping[str, str] = {}
    #: Why the stored spec could not be read, which only an older, schemaless CRD allows.
    malformed: str = ""
    #: `jobTemplate.spec` after `with_defaults`.
    job_spec: dict[str, Any] = {}

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class UnreadableStatus(Exception):
    """Acting on a status that is not understood could run nodes again."""


class _Metadata(_Struct, frozen=True):
    creation_timestamp: datetime
    generation: int = 0


class _Parts(_Struct, frozen=True):
    metadata: _Metadata
    spec: Any = None
    status: Any = None


def read(obj: Object) -> DaemonSetJob:
    """Decodes a stored object, with its defaults."""
    parts = obj.view(_Parts)
    spec, malformed = Spec(), ""
    try:
        spec = msgspec.convert(parts.spec or {}, Spec)
    except msgspec.ValidationError as error:
        malformed = describe(error, "spec")
    return DaemonSetJob(
        name=obj.name,
        namespace=obj.namespace,
        uid=obj.uid,
        generation=parts.metadata.generation,
        created=parts.metadata.creation_timestamp,
        spec=spec,
        status=_read_status(parts.status or {}),
        deleting=obj.deletion_timestamp is not None,
        annotations=obj.annotations,
        malformed=malformed,
    )


def _read_status(stored: dict[str, Any]) -> Status:
    if not stored.get("record"):
        # New, or written by the Go controller, whose other fields we work out afresh.
        stored = {key: stored[key] for key in ("startTime",) if stored.get(key)}
    elif (version := stored["record"].get("version")) not in range(1, RECORD_VERSION + 1):
        raise UnreadableStatus(
            f"status.record has version {version}, and this release reads up to {RECORD_VERSION}; "
            "upgrade daemonsetjob"
        )
    try:
        return msgspec.convert(stored, Status)
    except msgspec.ValidationError as error:
        problem = describe(error, "status")
        raise UnreadableStatus(
            f"{problem}; version {stored.get('record', {}).get('version')} of the record is "
            "damaged, or was written by a later release"
        ) from None


def describe(error: msgspec.DecodeError, root: str) -> str:
    """msgspec's complaint in the API server's form, `path: problem`."""
    problem, _, path = str(error).partition(" - at `$")
    return f"{root}{path.rstrip('`')}: {problem[0].lower()}{problem[1:]}".replace("`", "")

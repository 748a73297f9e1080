"""A DaemonSetJob, as the controller and the command line read it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

import msgspec

from api.fields import Struct
from api.labels import API_VERSION, KIND
from api.spec import Spec
from api.status import RECORD_VERSION, Status
from kubeclient import Object


class DaemonSetJob(Struct, frozen=True):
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

    @property
    def reference(self) -> dict[str, Any]:
        """Returns the owner reference of the objects that it controls."""
        names = {"apiVersion": API_VERSION, "kind": KIND, "name": self.name, "uid": self.uid}
        return {**names, "controller": True, "blockOwnerDeletion": True}


class UnreadableStatus(Exception):
    """Stops the work on an object, since a status that is not understood could rerun nodes."""


class _Metadata(Struct, frozen=True):
    creation_timestamp: datetime
    generation: int = 0


class _Parts(Struct, frozen=True):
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

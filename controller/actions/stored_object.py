"""The latest known version of one DaemonSetJob, which our own writes put ahead of the watch."""

import math

from msgspec.structs import replace

from api.status import Record, Status
from controller import store
from controller.actions.status_writer import StatusWriter
from controller.planner.rollout import Rollout
from controller.planner.run import without_nodes
from kubeclient import Conflict, Object
from workqueue import Clock

# Progress alone is written once a second, or less often where the record is larger than this.
_PROGRESS_BYTES_PER_SECOND = 20_000
# Every start rewrites the whole record, and etcd keeps each version for minutes.
_BYTES_PER_SECOND, _BURST_SECONDS = 1_000_000, 2


class StoredObject:
    def __init__(self, obj: Object, writer: StatusWriter, clock: Clock) -> None:
        self.obj = obj
        #: As stored, without `record.nodes`.
        self.status = Status()
        #: On the monotonic clock: when progress is next written, and when an action may be.
        self.progress_at = self.write_at = -math.inf
        self._writer, self._clock = writer, clock
        self._record: Record | None = None
        #: Versions that the cache may still show, and that `obj` is known to follow.
        self._superseded: set[str] = set()
        self._write_failed = False
        self._encoder = store.Encoder({})

    def follow(self, cached: Object) -> bool:
        """Takes the cache's version unless it is behind. True if someone else has changed it."""
        if cached.resource_version in self._superseded:
            return False
        changed = cached.resource_version != self.obj.resource_version
        self.obj, self._superseded = cached, set()
        return changed

    def loaded(self, status: Status) -> bool:
        """Notes the status that was read from `obj`. True if someone else wrote it."""
        foreign, self._record = status.record != self._record, status.record
        self.status = replace(status, record=status.record and without_nodes(status.record))
        return foreign

    def is_outdated(self) -> bool:
        """Lets an edit, a deletion or a shutdown cut into a long pass."""
        cached = self._writer.cached(self.obj)
        known = self.obj.resource_version, *self._superseded
        return cached is None or cached.resource_version not in known

    def write(self, status: Status, rollout: Rollout) -> None:
        if self._encoder.records is not rollout.records:
            self._encoder = store.Encoder(rollout.records)
        record = replace(rollout.run.record, nodes=self._encoder.encode(sorted(rollout.unstored)))
        patient, self._write_failed = self._write_failed, True
        try:
            written = self._writer.write(self.obj, replace(status, record=record), patient=patient)
        except Conflict:
            self.confirm()
            raise
        self._advance(written)
        self.status, self._record, self._write_failed = status, record, False
        size, now = len(record.nodes), self._clock.monotonic()
        self.progress_at = now + max(1, size / _PROGRESS_BYTES_PER_SECOND)
        self.write_at = max(self.write_at, now - _BURST_SECONDS) + size / _BYTES_PER_SECOND

    def mark(self) -> None:
        try:
            self._advance(self._writer.mark(self.obj))
        except Conflict:
            self.confirm()
            raise

    def confirm(self) -> None:
        """Raises `Conflict` unless the server has `obj`. The next pass then needs no watch."""
        live = self._writer.read(self.obj)
        if live.resource_version != self.obj.resource_version:
            if live.uid == self.obj.uid:
                self._advance(live)
            raise Conflict(f"the cached DaemonSetJob {live.key} is out of date", code=409)

    def _advance(self, newer: Object) -> None:
        if newer.resource_version != self.obj.resource_version:
            self._superseded.add(self.obj.resource_version)
        self.obj = newer

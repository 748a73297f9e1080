"""The latest known version of one DaemonSetJob, which our own writes put ahead of the watch."""

import math
from collections.abc import Callable

from msgspec.structs import replace

from api.status import Record, Status
from controller import store
from controller.decision import Decision, Event
from controller.effects.status_writer import StatusWriter
from controller.nodes.table import NodeTable
from controller.store.run import without_nodes
from kubeclient import Conflict, Object
from workqueue import Clock

# Progress alone is written once a second, or less often where the record is larger than this.
_PROGRESS_BYTES_PER_SECOND = 20_000
# Every start rewrites the whole record, and etcd keeps each version for minutes.
_BYTES_PER_SECOND, _BURST_SECONDS = 1_000_000, 2


class StoredObject:
    def __init__(self, obj: Object, writer: StatusWriter, clock: Clock) -> None:
        self.obj, self.writer, self._clock = obj, writer, clock
        #: The stored status, without `record.nodes`.
        self.status = Status()
        #: On the monotonic clock: when an action may next be stored, and when progress is.
        self.write_at = self._progress_at = -math.inf
        self._record: Record | None = None
        #: The versions that the cache may still show, and that `obj` is known to follow.
        self._superseded: set[str] = set()
        #: `obj` is someone else's version, which a conflict has brought ahead of the cache.
        self._met_conflict = False
        self._write_failed = False
        self._encoder = store.Encoder({})

    def follow(self, cached: Object) -> bool:
        """Takes the cache's version unless it is behind. Says if someone else has written since."""
        changed, self._met_conflict = self._met_conflict, False
        if cached.resource_version not in self._superseded:
            changed = changed or cached.resource_version != self.obj.resource_version
            self.obj, self._superseded = cached, set()
        return changed

    def loaded(self, status: Status) -> bool:
        """Notes the status that was read from `obj`. Returns whether someone else wrote it."""
        foreign, self._record = status.record != self._record, status.record
        self.status = replace(status, record=status.record and without_nodes(status.record))
        return foreign

    def is_outdated(self) -> bool:
        """Lets an edit, a deletion or a shutdown cut into a long pass."""
        cached = self.writer.cached(self.obj)
        known = self.obj.resource_version, *self._superseded
        return cached is None or cached.resource_version not in known

    def store(self, decision: Decision, nodes: NodeTable) -> float | None:
        """Stores the status and emits its Events, or returns the seconds that it can wait."""
        old, new, wait = self.status, decision.status, self._progress_at - self._clock.monotonic()
        if new != old or nodes.unstored:
            is_news = new.observed_generation != old.observed_generation
            is_news = is_news or new.conditions != old.conditions or bool(decision.events)
            if wait > 0 and not (is_news or decision.acts or nodes.result_at_risk):
                return wait
            self._write(new, decision.run.record, nodes)
        elif decision.acts:
            self._confirm()
        for event in decision.events:
            self.emit(event)
        return None

    def mark(self) -> None:
        self._change(lambda: self.writer.mark(self.obj))

    def emit(self, event: Event) -> None:
        self.writer.emit(self.obj, event)

    def _write(self, status: Status, record: Record, nodes: NodeTable) -> None:
        if self._encoder.records is not nodes.records:
            self._encoder = store.Encoder(nodes.records)
        record = replace(record, nodes=self._encoder.encode(sorted(nodes.unstored)))
        whole, patient, self._write_failed = (
            replace(status, record=record),
            self._write_failed,
            True,
        )
        self._change(lambda: self.writer.write(self.obj, whole, patient=patient))
        self.status, self._record, self._write_failed = status, record, False
        size, now = len(record.nodes), self._clock.monotonic()
        self._progress_at = now + max(1, size / _PROGRESS_BYTES_PER_SECOND)
        self.write_at = max(self.write_at, now - _BURST_SECONDS) + size / _BYTES_PER_SECOND

    def _change(self, write: Callable[[], Object]) -> None:
        try:
            self._advance(write())
        except Conflict:
            self._confirm()
            raise

    def _confirm(self) -> None:
        """Raises `Conflict` unless the server has `obj`. The next pass then needs no watch."""
        live = self.writer.read(self.obj)
        if live.resource_version != self.obj.resource_version:
            if live.uid == self.obj.uid:
                self._advance(live)
                self._met_conflict = True
            raise Conflict(f"the cached DaemonSetJob {live.key} is out of date", code=409)

    def _advance(self, newer: Object) -> None:
        if newer.resource_version != self.obj.resource_version:
            self._superseded.add(self.obj.resource_version)
        self.obj = newer

"""Deciding what an Event becomes: a new object, a higher count, or nothing. No I/O."""

import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from cachetools import LRUCache, TTLCache

from workqueue import Clock

# client-go's figures.
_CACHE_SIZE = 4096
_SIMILAR_LIMIT = 10
_SIMILAR_WINDOW_SECONDS = 600
_BURST = 25
_REFILL_SECONDS = 300


class Subject(NamedTuple):
    """The object that an Event is about."""

    api_version: str
    kind: str
    namespace: str
    name: str
    uid: str


class Occurrence(NamedTuple):
    """One call of the recorder."""

    subject: Subject
    resource_version: str
    type: str
    reason: str
    message: str
    time: datetime


@dataclass
class Series:
    """One Event object, which counts the occurrences merged into it."""

    name: str
    first_time: datetime
    message: str = ""
    count: int = 0
    stored: bool = False


class Correlator:
    """Merges repeated and similar occurrences, and limits each object's rate. Not thread-safe."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._series: LRUCache[tuple[Subject, str, str, str | None], Series] = LRUCache(_CACHE_SIZE)
        self._messages: TTLCache[tuple[Subject, str, str], set[str]] = TTLCache(
            _CACHE_SIZE, _SIMILAR_WINDOW_SECONDS, clock.monotonic
        )
        self._buckets: LRUCache[tuple[Subject, str], tuple[float, float]] = LRUCache(_CACHE_SIZE)

    def correlate(self, occurrence: Occurrence) -> Series | None:
        """The series to write, or None if the object is over its limit. It is counted anyway."""
        similar = (occurrence.subject, occurrence.type, occurrence.reason)
        messages = self._messages.get(similar, set())
        if len(messages) < _SIMILAR_LIMIT:
            messages.add(occurrence.message)
        self._messages[similar] = messages
        combined = len(messages) >= _SIMILAR_LIMIT

        key = (*similar, None if combined else occurrence.message)
        if (series := self._series.get(key)) is None:
            series = self._series[key] = Series(_event_name(occurrence.subject), occurrence.time)
        series.count += 1
        prefix = "(combined from similar events): " if combined else ""
        series.message = prefix + occurrence.message
        return series if self._take_token(occurrence) else None

    def _take_token(self, occurrence: Occurrence) -> bool:
        # A bucket for each type, so that routine Events cannot crowd out a Warning.
        key = (occurrence.subject, occurrence.type)
        now = self._clock.monotonic()
        tokens, updated = self._buckets.get(key, (_BURST, now))
        tokens = min(_BURST, tokens + (now - updated) / _REFILL_SECONDS)
        allowed = tokens >= 1
        self._buckets[key] = (tokens - 1 if allowed else tokens, now)
        return allowed


def _event_name(subject: Subject) -> str:
    return f"{subject.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"

"""Deciding what an Event becomes: a new object, a higher count, or nothing. No I/O."""

import math
import uuid
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from cachetools import TLRUCache, TTLCache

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
    """Merges repeated and similar occurrences, and limits each object's rate. Not thread-safe.

    Entries expire, or objects that come and go would leave theirs until the caches are full.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._series: TLRUCache[tuple[Subject, str, str, str | None], Series] = TLRUCache(
            _CACHE_SIZE, _series_expiry, clock.monotonic
        )
        self._messages: TTLCache[tuple[Subject, str, str], set[str]] = TTLCache(
            _CACHE_SIZE, _SIMILAR_WINDOW_SECONDS, clock.monotonic
        )
        self._buckets: TLRUCache[tuple[Subject, str], tuple[float, float]] = TLRUCache(
            _CACHE_SIZE, _bucket_expiry, clock.monotonic
        )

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
            series = Series(_event_name(occurrence.subject), occurrence.time)
        series.count += 1
        self._series[key] = series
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


def _series_expiry(_: object, series: Series, now: float) -> float:
    """As in client-go's `tools/events`, an Event that is not soon repeated starts no series."""
    return now + _SIMILAR_WINDOW_SECONDS if series.count == 1 else math.inf


def _bucket_expiry(_: object, bucket: tuple[float, float], now: float) -> float:
    """When it is full again, and so no different from a new one."""
    tokens, _ = bucket
    return now + (_BURST - tokens) * _REFILL_SECONDS


def _event_name(subject: Subject) -> str:
    return f"{subject.name[:200].rstrip('.-')}.{uuid.uuid4().hex[:16]}"

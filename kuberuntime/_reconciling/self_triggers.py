"""Slows down a reconciler that keeps causing its own next call, as by writing the time."""

import re
import threading
from collections.abc import Collection, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Any

from kubeclient import Object
from kuberuntime._log import log
from workqueue import Clock

# A reconciler may rightly take an object through several states, one write at a time.
_FREE_ROUNDS = 10
_FIRST_DELAY_SECONDS = 0.1
# One that writes a time will never be done. Any other may be making progress.
_LONGEST_SECONDS, _LONGEST_SECONDS_FOR_A_TIME = 1.0, 60.0
_TIME = re.compile(r"\d\d:\d\d:\d\d|\d{10}")
_ALWAYS_CHANGE = ("generation", "managedFields", "resourceVersion", "kuberuntime/applied")
_MOST_TRIGGERS = 1000


@dataclass
class _Streak:
    #: The versions that the last reconcile wrote, and the one before it, whose events may be late.
    versions: Set[str] = frozenset()
    earlier: Set[str] = frozenset()
    #: Near the limit, the objects that the last one wrote, by uid.
    objects: Mapping[str, Object] = field(default_factory=dict)
    rounds: int = 0
    not_before: float = 0.0
    #: Those writes have queued the key.
    has_triggered: bool = False


class SelfTriggers:
    """For one controller. Only a key's own worker touches that key's streak."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._streaks: dict[str, _Streak] = {}
        self._lock = threading.Lock()
        #: By key, the versions whose events have queued it. An event can beat its write's answer.
        self._triggers: dict[str, list[str]] = {}

    def has_streak(self, key: str) -> bool:
        return key in self._streaks

    def end_streak(self, key: str) -> None:
        self._streaks.pop(key, None)

    def note_event(self, key: str, version: str) -> None:
        """An empty version stands for anything that is surely not our own doing."""
        with self._lock:
            triggers = self._triggers.setdefault(key, [])
            if len(triggers) < _MOST_TRIGGERS:
                triggers.append(version)
            else:
                triggers[-1] = ""

    def delay(self, key: str) -> float:
        """For a key that is about to run. It is 0 unless only its own writes have queued it."""
        if key not in self._triggers:
            return 0.0
        with self._lock:
            triggers = self._triggers.pop(key)
        if not (streak := self._streaks.get(key)):
            return 0.0
        if set(triggers) - streak.versions - streak.earlier:
            del self._streaks[key]
            return 0.0
        streak.has_triggered = True
        return max(streak.not_before - self._clock.monotonic(), 0.0)

    def note_turn(self, key: str, results: Collection[Object]) -> None:
        """Takes the answers to the turn's writes."""
        last = self._streaks.get(key) or _Streak()
        versions = {each.resource_version for each in results} - {""}
        rounds = last.rounds + 1 if last.has_triggered else last.rounds
        objects = {each.uid: each for each in results} if rounds >= _FREE_ROUNDS - 1 else {}
        delay = 0.0
        if rounds >= _FREE_ROUNDS:
            changes = dict(_changes(last.objects, objects))
            if last.rounds < _FREE_ROUNDS:
                log.warning(
                    "each reconcile makes a change that causes the next; backing off",
                    fields=sorted(changes),
                )
            writes_a_time = any(_TIME.search(str(value)) for value in changes.values())
            longest = _LONGEST_SECONDS_FOR_A_TIME if writes_a_time else _LONGEST_SECONDS
            delay = min(_FIRST_DELAY_SECONDS * 2 ** min(rounds - _FREE_ROUNDS, 20), longest)
        due = self._clock.monotonic() + delay
        self._streaks[key] = _Streak(versions, last.versions, objects, rounds, due)


def _changes(old: Mapping[str, Object], new: Mapping[str, Object]) -> Iterator[tuple[str, Any]]:
    for uid in old.keys() & new.keys():
        for path, value in _differences(old[uid].to_dict(), new[uid].to_dict(), ""):
            yield f"{new[uid].kind} {path[1:]}", value


def _differences(old: Any, new: Any, path: str) -> Iterator[tuple[str, Any]]:
    if old == new or (path.startswith(".metadata") and path.endswith(_ALWAYS_CHANGE)):
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from _differences(old.get(name), new.get(name), f"{path}.{name}")
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(new):
            yield from _differences(old[index], item, f"{path}[{index}]")
    else:
        yield path, new

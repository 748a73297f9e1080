"""Waiting, on watches, for objects to become ready or to go."""

import math
import queue
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

from informers import follow
from kubeclient import Object, Resource, ServerError, TooManyRequests, TransportError
from kubeinstall._errors import WorkFailed
from kubeinstall._kinds import fetch
from kubeinstall._model import Ref, Status
from kubeinstall._operation import TICK, Operation
from kubeinstall._readiness import COMPLETE, readiness
from kubeinstall._related import Finding, look_around

TRANSIENT = (TransportError, ServerError, TooManyRequests)

_FOREGROUND = "foregroundDeletion"
# For each pending object, so that a large set makes no more requests than a small one.
_LOOK_SECONDS = 0.5


class Subject(NamedTuple):
    """An object as last seen. Its history from that version on decides the wait."""

    resource: Resource
    ref: Ref
    object: Object
    just_written: bool = False
    may_pause: bool = False
    """Being suspended or paused is what its manifest asks for."""


@dataclass
class _Awaited:
    subject: Subject
    status: Status
    shown: Status | None = None
    error: Exception | None = None
    """Why it cannot be watched. That matters only while it is pending."""
    restarts: int | None = None
    """Those of its Pods by the time that nothing else was pending."""

    @property
    def settled(self) -> bool:
        state = self.status.state
        return state in ("failed", "gone") or (state, self.status.detail) == COMPLETE

    def move_to(self, status: Status) -> None:
        if (self.status.state, status.state) == ("ready", "gone"):
            status = Status(status.ref, "failed", "it was ready, but has been deleted")
        if not self.settled:
            self.status = status


class Waiter:
    """Follows objects from when they are added, ready ones too. For use by one thread.

    Other threads only put calls on `_news`, which that thread makes.
    """

    def __init__(
        self,
        operation: Operation,
        *,
        until_gone: bool = False,
        on_pending: Callable[[Status], None] = lambda _: None,
    ) -> None:
        self._on_pending = on_pending
        self._operation = operation
        self._goal = "gone" if until_gone else "ready"
        self._news: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._awaited: dict[Ref, _Awaited] = {}
        self._next_look = math.inf if until_gone else 0.0

    def add(self, subjects: Iterable[Subject], *, announce_ready: bool = False) -> None:
        # An old version may have expired. It must not cost the new objects their history.
        groups: dict[tuple[object, ...], list[_Awaited]] = defaultdict(list)
        for subject in subjects:
            ref, obj = subject.ref, subject.object
            each = self._awaited[ref] = _Awaited(subject, self._judge(subject))
            if each.status.state == "ready" and not announce_ready:
                each.shown = each.status  # Nobody waited for it, so that is no news.
            can_change = each.status.state == "pending" or obj.generation or "status" in obj
            if can_change and not each.settled:
                groups[obj.api_version, ref.kind, ref.namespace, subject.just_written] += [each]
        for (_, kind, *_), group in groups.items():
            objects = [each.subject.object for each in group]
            self._operation.spawn(f"watch-{kind}", partial(self._follow, group, objects))

    def wait(self, refs: Iterable[Ref] | None = None) -> None:
        """Returns when these objects, or all, have reached the goal at the same time."""
        chosen = [self._awaited[ref] for ref in (self._awaited if refs is None else refs)]
        self._take_news(0)
        while pending := [status for each in chosen if (status := self._pending(each))]:
            self._operation.check(pending)
            self._look_around()
            self._take_news(TICK)

    def confirm(self) -> None:
        """Waits for all, and then reads them again: one kind's watch may lag behind another's."""
        while True:
            self.wait()
            self._operation.each(self._read, [e for e in self._awaited.values() if not e.settled])
            self._take_news(0)
            if not (pending := list(filter(None, map(self._pending, self._awaited.values())))):
                return
            self._operation.check(pending)

    def _judge(self, subject: Subject) -> Status:
        if self._goal == "ready":
            return readiness(subject.ref, subject.object, subject.may_pause)
        holders = subject.object["metadata"].get("finalizers", ())
        held = "".join(f", held by {name}" for name in holders if name != _FOREGROUND)
        return Status(subject.ref, "pending", f"being deleted{held}")

    def _pending(self, each: _Awaited) -> Status | None:
        """Reports what is new about the object, and raises if it will not reach the goal."""
        status = each.status
        if status.state == "pending" and each.error:
            if not isinstance(each.error, TRANSIENT):
                raise each.error
            status = replace(status, detail=f"{status.detail}; cannot watch: {each.error}")
        if status != each.shown and status.state != "gone":
            each.shown = status
            self._operation.report(status)
            if status.state == "pending":
                self._on_pending(status)
        if status.state not in (self._goal, "pending"):
            raise WorkFailed(status)
        return status if status.state == "pending" else None

    def _take_news(self, timeout: float) -> None:
        with suppress(queue.Empty):
            self._news.get(timeout=timeout)()
            while True:
                self._news.get_nowait()()

    def _follow(self, group: Sequence[_Awaited], objects: Sequence[Object]) -> None:
        by_uid = {each.subject.object.uid: each for each in group}

        def on_update(obj: Object) -> None:
            self._news.put(partial(self._updated, by_uid[obj.uid], obj))

        def on_delete(obj: Object, final: bool) -> None:
            self._news.put(partial(self._deleted, by_uid[obj.uid], obj if final else None))

        def on_error(error: Exception | None) -> None:
            if error and not isinstance(error, TRANSIENT):
                raise error
            self._news.put(partial(self._interrupted, group, error))

        try:
            follow(
                self._operation.client,
                objects,
                on_update=on_update,
                on_delete=on_delete,
                on_error=on_error,
                cancel=self._operation.cancel,
            )
        except Exception as error:
            self._news.put(partial(self._interrupted, group, error))

    def _read(self, each: _Awaited) -> None:
        subject, cancel = each.subject, self._operation.cancel
        while True:
            try:
                live = fetch(subject.resource, subject.ref, cancel)
                break
            except TRANSIENT as error:
                self._operation.check([Status(subject.ref, "pending", f"cannot read: {error}")])
                cancel.wait(_LOOK_SECONDS)
        if live and live.uid == subject.object.uid:
            self._news.put(partial(self._updated, each, live))
        else:
            self._news.put(partial(self._deleted, each, None))

    def _updated(self, each: _Awaited, obj: Object) -> None:
        if not each.settled and _is_newer(obj, each.subject.object):
            each.subject = each.subject._replace(object=obj)
            each.move_to(self._judge(each.subject))

    def _deleted(self, each: _Awaited, last: Object | None) -> None:
        if last:
            self._updated(each, last)
        each.move_to(Status(each.subject.ref, "gone", "" if last else "its last state is unknown"))

    def _interrupted(self, group: Sequence[_Awaited], error: Exception | None) -> None:
        for each in group:
            each.error = error

    def _look_around(self) -> None:
        """On a thread of its own, so that a slow server cannot hold up the timeout."""
        if time.monotonic() < self._next_look:
            return
        self._next_look = math.inf
        pending = [e.subject for e in self._awaited.values() if e.status.state == "pending"]

        def look() -> None:
            found = [look_around(self._operation, self._judge(s), s.object) for s in pending]
            self._news.put(partial(self._found, pending, found))

        self._operation.spawn("look-around", look)

    def _found(self, subjects: Sequence[Subject], findings: Sequence[Finding]) -> None:
        """Pods may crash for want of a database or a migration from the same set.

        So only a crash that comes after all the rest is ready fails their workload.
        """
        self._next_look = time.monotonic() + _LOOK_SECONDS * len(subjects)
        starting = any(f.status.state == "pending" and not f.restarts for f in findings)
        for subject, (status, restarts) in zip(subjects, findings, strict=True):
            each = self._awaited[subject.ref]
            before = restarts if starting or each.restarts is None else each.restarts
            each.restarts = None if starting else before
            if status.state == "failed" and 0 < restarts <= before:
                status = replace(status, state="pending")
            if each.subject is subject:
                each.move_to(status)


def wait_until_gone(operation: Operation, subjects: Iterable[Subject]) -> None:
    waiter = Waiter(operation, until_gone=True)
    waiter.add(subjects)
    waiter.wait()


def _is_newer(obj: Object, known: Object) -> bool:
    """Versions of one resource are ordered, except on some extension servers."""
    new, old = obj.resource_version, known.resource_version
    return int(new) > int(old) if new.isdecimal() and old.isdecimal() else new != old

"""Waiting, on watches, for objects to become ready or to go."""

import queue
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from kubeclient import (
    Cancellation,
    Forbidden,
    Gone,
    NotFound,
    Object,
    Resource,
    ServerError,
    TooManyRequests,
    TransportError,
    UnknownKind,
    field_equals,
)
from kubeinstall._errors import WorkFailed
from kubeinstall._model import Ref, Status
from kubeinstall._operation import TICK, Operation
from kubeinstall._readiness import readiness

_FOREGROUND = "foregroundDeletion"
_WATCH_SECONDS = 30
_LONGEST_PAUSE = 2.0
_TRANSIENT = (TransportError, ServerError, TooManyRequests)

Judge = Callable[[Ref, Object], Status]


class Subject(NamedTuple):
    """An object as last seen. Its history from that version on decides the wait."""

    resource: Resource
    ref: Ref
    object: Object
    just_written: bool = False


class Waiter:
    """Follows objects from when they are added. For use by one thread."""

    def __init__(self, operation: Operation, judge: Judge = readiness) -> None:
        self._operation = operation
        self._judge = judge
        self._news: queue.SimpleQueue[Status | Exception] = queue.SimpleQueue()
        self._statuses: dict[Ref, Status] = {}
        self._shown: dict[Ref, Status] = {}

    def add(self, subjects: Iterable[Subject], *, announce_ready: bool = False) -> None:
        # An old version may have expired. It must not cost the new objects their history.
        groups: dict[tuple[object, ...], list[Subject]] = defaultdict(list)
        for subject in subjects:
            ref = subject.ref
            status = self._statuses[ref] = self._judge(ref, subject.object)
            if status.state == "pending":
                groups[ref.api_version, ref.kind, ref.namespace, subject.just_written] += [subject]
            elif status.state == "ready" and not announce_ready:
                self._shown[ref] = status  # Nobody waited for it, so that is no news.
        for group in groups.values():
            follower = _Follower(group, self._judge, self._news.put, self._operation.cancel)
            self._operation.spawn(f"watch-{group[0].ref.kind}", follower.run)

    def until_ready(self, refs: Iterable[Ref] | None = None) -> None:
        self._until("ready", list(self._statuses if refs is None else refs))

    def until_gone(self) -> None:
        self._until("gone", list(self._statuses))

    def _until(self, goal: str, refs: list[Ref]) -> None:
        self._take_news(0)
        while True:
            statuses = [self._statuses[ref] for ref in refs]
            for status in statuses:
                if status != self._shown.get(status.ref) and status.state != "gone":
                    self._shown[status.ref] = status
                    self._operation.report(status)
                if status.state not in (goal, "pending"):
                    raise WorkFailed(status)
            if not (pending := [status for status in statuses if status.state == "pending"]):
                return
            refs = [status.ref for status in pending]
            self._operation.check(pending)
            self._take_news(TICK)

    def _take_news(self, timeout: float) -> None:
        with suppress(queue.Empty):
            news = self._news.get(timeout=timeout)
            while True:
                if isinstance(news, Exception):
                    raise news
                self._statuses[news.ref] = news
                news = self._news.get_nowait()


def wait_until_gone(operation: Operation, subjects: Iterable[Subject]) -> None:
    waiter = Waiter(operation, _still_there)
    waiter.add(subjects)
    waiter.until_gone()


def _still_there(ref: Ref, obj: Object) -> Status:
    holders = [name for name in obj["metadata"].get("finalizers", ()) if name != _FOREGROUND]
    return Status(ref, "pending", "being deleted" + "".join(f", held by {h}" for h in holders))


def wait_until_served(operation: Operation, subjects: Sequence[Subject]) -> None:
    """Waits until CRDs are established and their kinds can be listed."""
    waiter = Waiter(operation)
    waiter.add(subjects)
    waiter.until_ready()
    operation.client.refresh_discovery()
    for subject in subjects:
        # Discovery cannot be watched.
        while problem := _not_listable(operation, subject.object):
            operation.check([Status(subject.ref, "pending", f"not listable: {problem}")])
            operation.cancel.wait(TICK)


def _not_listable(operation: Operation, crd: Object) -> str:
    spec, cancel = crd["spec"], operation.cancel
    try:
        for version in (version for version in spec["versions"] if version["served"]):
            api_version = f"{spec['group']}/{version['name']}"
            resource = operation.client.resource(api_version, spec["names"]["kind"], cancel=cancel)
            # Other versions may need a conversion webhook that the same set has yet to start.
            if version["storage"]:
                with suppress(Forbidden):
                    next(resource.pages(page_size=1, metadata_only=True, cancel=cancel))
    except (UnknownKind, NotFound, *_TRANSIENT) as error:
        return str(error)
    return ""


def _position(obj: Object) -> int:
    """Versions of one resource are ordered, except on some extension servers: there it is 0."""
    return int(obj.resource_version) if obj.resource_version.isdecimal() else 0


class _Follower:
    """One watch for the objects of one kind and namespace, until none of them is pending."""

    def __init__(
        self,
        subjects: list[Subject],
        judge: Judge,
        tell: Callable[[Status | Exception], None],
        cancel: Cancellation,
    ) -> None:
        self._resource, first, _, _ = subjects[0]
        self._namespace = first.namespace
        self._selector = field_equals("metadata.name", first.name) if len(subjects) == 1 else None
        self._pending = {subject.object.uid: subject for subject in subjects}
        self._version = str(min(_position(subject.object) for subject in subjects) or "")
        self._judge, self._tell, self._cancel = judge, tell, cancel

    def run(self) -> None:
        pause = TICK
        try:
            while self._pending:
                try:
                    if self._version:
                        self._watch()
                    else:
                        self._list()
                    pause = TICK
                except Gone:
                    self._version = ""
                except NotFound:  # The kind is gone, and its objects with it.
                    self._lose(list(self._pending))
                except _TRANSIENT as error:
                    self._interrupted(error)
                    self._cancel.wait(pause)
                    pause = min(pause * 2, _LONGEST_PAUSE)
        except Exception as error:
            self._tell(error)

    def _watch(self) -> None:
        with self._resource.watch(
            self._namespace,
            resource_version=self._version,
            field_selector=self._selector,
            managed_fields=False,
            timeout_seconds=_WATCH_SECONDS,
            cancel=self._cancel,
        ) as watch:
            for subject in self._pending.values():  # Takes back the news of an interruption.
                self._tell(self._judge(subject.ref, subject.object))
            for kind, obj in watch:
                self._version = obj.resource_version
                if kind != "BOOKMARK":
                    self._see(obj, deleted=kind == "DELETED")
                if not self._pending:
                    return
        self._cancel.wait(TICK)

    def _list(self) -> None:
        listed = self._resource.list(
            self._namespace,
            field_selector=self._selector,
            managed_fields=False,
            cancel=self._cancel,
        )
        self._lose(self._pending.keys() - {obj.uid for obj in listed})
        for obj in listed:
            self._see(obj, deleted=False)
        self._version = listed.resource_version

    def _see(self, obj: Object, deleted: bool) -> None:
        subject = self._pending.get(obj.uid)
        # The watch starts at the group's oldest version, so it replays the others' past.
        if subject is None or (not deleted and _position(obj) < _position(subject.object)):
            return
        status = self._judge(subject.ref, obj)
        if deleted and status.state == "pending":
            status = Status(subject.ref, "gone")
        if status.state == "pending":
            self._pending[obj.uid] = subject._replace(object=obj)
        else:
            del self._pending[obj.uid]
        self._tell(status)

    def _lose(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self._tell(Status(self._pending.pop(uid).ref, "gone", "its last state is unknown"))

    def _interrupted(self, error: Exception) -> None:
        for subject in self._pending.values():
            status = self._judge(subject.ref, subject.object)
            self._tell(replace(status, detail=f"{status.detail}; cannot watch: {error}"))

"""Following known objects from their own versions, on the informers' list-and-watch loop."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from informers._cache import Cache, Draft
from informers._converter import Converter
from informers._faults import FaultLog
from informers._reflector import Reflector, oldest, precedes
from informers._source import Query, Source
from kubeclient import (
    Cancellation,
    Cancelled,
    Client,
    Forbidden,
    Gone,
    KubeError,
    NotFound,
    Object,
    UnknownKind,
    WatchEvent,
    field_equals,
)
from workqueue import SystemClock

# A little longer than the minute between two bookmarks.
_IDLE_SECONDS = 70.0
# Short, because somebody is waiting.
_MAX_BACKOFF_SECONDS = 2.0


def follow(
    client: Client,
    objects: Sequence[Object],
    *,
    on_update: Callable[[Object], object],
    on_delete: Callable[[Object, bool], object],
    on_error: Callable[[KubeError | None], object],
    cancel: Cancellation,
) -> None:
    """Reports each later state of `objects`, on this thread, until all are gone or `cancel` fires.

    They are of one kind and namespace, and share a watch that starts at their oldest version, so
    even a state that lasts an instant is seen. A later object of the same name is another object.

    `on_delete(obj, final)` gets the last state known, and whether that is the one it was deleted
    in. `on_error` gets each error before the retry, and None whenever a watch opens. What a
    callback raises ends the call. A retry comes within 2 s, or after the server's `Retry-After`.
    Objects have no `managedFields`.
    """
    scopes = {(obj.api_version, obj.kind, obj.namespace or None) for obj in objects}
    if len(scopes) != 1:
        raise ValueError(f"expected objects of one kind and namespace, got {len(scopes)} of those")
    named = field_equals("metadata.name", objects[0].name) if len(objects) == 1 else None
    query = Query(*scopes.pop(), None, named, metadata_only=False, managed_fields=False)

    def deleted(obj: Object, final: bool) -> None:
        _call(on_delete, obj, final)
        if not followed.latest:
            reflector.stop()

    def report(error: Exception | None) -> None:
        if isinstance(error, NotFound | UnknownKind):  # The kind is gone, and its objects with it.
            followed.lose(list(followed.latest))
        elif isinstance(error, Cancelled) or not isinstance(error, KubeError | None):
            raise error
        elif not isinstance(error, Gone):
            if isinstance(error, Forbidden):
                reflector.list_again()  # That also serves a user who may not watch.
            _call(on_error, error)

    followed = _Followed(objects, partial(_call, on_update), deleted)
    source = Source(client, query, _IDLE_SECONDS)
    reflector = Reflector(
        query.kind,
        source,
        followed,
        SystemClock(),
        gather=0.0,
        version=oldest([obj.resource_version for obj in objects]),
        max_backoff=_MAX_BACKOFF_SECONDS,
        report=report,
    )
    withdraw = cancel.on_cancel(reflector.stop)
    try:
        reflector.run()
    except _CallbackFailed as failed:
        raise failed.args[0] from failed.args[0].__cause__
    finally:
        withdraw()


class _CallbackFailed(BaseException):
    """Carries an error past the reflector, which would take a NotFound, say, for its own."""


def _call(callback: Callable[..., object], *args: object) -> None:
    try:
        if inspect.iscoroutine(result := callback(*args)):
            result.close()
            raise TypeError("follow calls back on its caller's thread, so it takes no async def")
    except Exception as error:
        raise _CallbackFailed(error) from None


class _Followed(Cache[Object]):
    """In place of a store and its handlers: keeps a few objects by UID, and ignores the rest."""

    def __init__(
        self,
        objects: Sequence[Object],
        on_update: Callable[[Object], object],
        on_delete: Callable[[Object, bool], object],
    ) -> None:
        faults = FaultLog(SystemClock(), "cannot read an object")
        super().__init__(Converter(objects[0].kind, lambda obj: obj, faults))
        self.synced.set()
        self.latest = {obj.uid: obj for obj in objects}
        self._on_update, self._on_delete = on_update, on_delete

    def replace(self, draft: Draft[Object]) -> None:
        listed = {entry.uid: entry.value for entry in draft.entries.values()}
        self.lose(self.latest.keys() - listed.keys())
        for uid in self.latest:
            self._update(listed[uid])

    def apply(self, events: Iterable[WatchEvent]) -> None:
        for kind, obj in events:
            if kind == "BOOKMARK" or (known := self.latest.get(obj.uid)) is None:
                continue
            if kind == "DELETED":
                del self.latest[obj.uid]
                self._on_delete(obj, True)
            # The watch starts at the oldest object's version, so it replays the others' past.
            elif not precedes(obj.resource_version, known.resource_version):
                self._update(obj)

    def lose(self, uids: Iterable[str]) -> None:
        for uid in uids:
            self._on_delete(self.latest.pop(uid), False)

    def _update(self, obj: Object) -> None:
        if obj.resource_version != self.latest[obj.uid].resource_version:
            self.latest[obj.uid] = obj
            self._on_update(obj)

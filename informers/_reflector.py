"""Keeps a cache equal to the server: list, then watch, and recover from whatever ends a watch."""

import random
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

from msgspec import Struct

from informers._cache import Cache, Draft
from informers._faults import log_exception, log_routine, logger
from informers._source import Source
from informers._spelling import NoSuchKind
from kubeclient import (
    ApiError,
    Cancellation,
    Cancelled,
    Gone,
    KubeError,
    NotFound,
    TransportError,
    WatchEvent,
)
from workqueue import Clock

T = TypeVar("T")

# Random, so that the watches of a fleet do not all end together.
_WATCH_SECONDS = (300, 600)
_FIRST_BACKOFF_SECONDS = 0.8
_MAX_BACKOFF_SECONDS = 30.0
# A watch that ends sooner than this, having brought nothing, did not work.
_WORKING_AFTER_SECONDS = 1.0
# After this many watches in a row that opened and did not work, a list gets past their version.
_MOST_BROKEN_WATCHES = 3
# How long a catch-up waits for the server to replay what is missing, before it lists instead.
_REPLAY_SECONDS = 1


class Failure(Struct, frozen=True):
    since: float
    message: str
    no_such_kind: bool


class _Waiter(Struct, frozen=True):
    done: Callable[[], None]
    every_event: bool


class Reflector(Generic[T]):
    """`run` loops on one thread; the other methods are for any thread.

    Given a `version`, it watches from there with no list. `report` takes the place of the log: it
    gets each error, and None when a watch opens. What it raises on an error ends `run`.
    """

    def __init__(
        self,
        name: str,
        source: Source,
        cache: Cache[T],
        clock: Clock,
        gather: float,
        *,
        version: str = "",
        max_backoff: float = _MAX_BACKOFF_SECONDS,
        report: Callable[[Exception | None], None] | None = None,
    ) -> None:
        self.version = version
        self.lists = 0
        self._name = name
        self._source = source
        self._cache = cache
        self._clock = clock
        self._gather = gather
        self._max_backoff = max_backoff
        self._report = report

        self._must_list = not version
        self._must_check = False
        self._rewound = False
        self._just_expired = False
        self._failure: Failure | None = None
        self._retries = self._broken_watches = 0
        self._watching_since: float | None = None

        # Guards the next four. A step gets its cancellation under the lock, so a `stop` or a
        # `catch_up` is either seen before the step begins or interrupts it.
        self._lock = threading.Lock()
        self._stopped = False
        self._waiters: list[_Waiter] = []
        self._cancel = Cancellation()
        self._only_watching = False
        self._wake = threading.Event()

    @property
    def failure(self) -> Failure | None:
        """Set from an error until the first list, or a watch, has worked."""
        return None if self._watch_has_lasted() else self._failure

    def catch_up(self, done: Callable[[], None], *, every_event: bool = False) -> None:
        """With `every_event`, objects that came and went are replayed too."""
        with self._lock:
            self._waiters.append(_Waiter(done, every_event))
            if self._only_watching:
                self._cancel.cancel()
            self._wake.set()

    def reopen(self) -> None:
        """Gives up the present watch. A list is left to finish, since it cannot be resumed."""
        with self._lock:
            if not self._must_list:
                self._cancel.cancel()
            self._wake.set()

    def list_again(self) -> None:
        """Only for `report` to call."""
        self._must_list = True

    def stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._cancel.cancel()
            self._wake.set()

    def run(self) -> None:
        while True:
            with self._lock:
                if self._stopped:
                    return
                cancel = self._cancel = Cancellation()
                # Only a read that begins after a call to `catch_up` can answer it.
                waiting = list(self._waiters)
                self._only_watching = not (waiting or self._must_list)
                self._wake.clear()
            try:
                self._step(waiting, cancel)
            except Cancelled as error:
                if not cancel.cancelled:  # The client was closed under us.
                    self._back_off(error, "the client is closed")
            except KubeError as error:
                self._recover(error)
            except Exception as error:
                if self._report is None:
                    log_exception("unexpected error in an informer", informer=self._name)
                self._must_list = True
                self._back_off(error, f"{type(error).__name__}: {error}")

    def _step(self, waiting: list[_Waiter], cancel: Cancellation) -> None:
        if self._must_list:
            self._list(cancel)
        elif not waiting:
            self._watch(cancel)
        elif not self._replay(cancel, any(each.every_event for each in waiting)):
            self._must_list = True
            return
        with self._lock:
            del self._waiters[: len(waiting)]
        for waiter in waiting:
            waiter.done()

    def _list(self, cancel: Cancellation) -> None:
        def new_draft() -> Draft[T]:
            return self._cache.draft(reuse=not self._rewound)

        draft, version = self._source.list(new_draft, cancel)
        if not self._rewound and self._notice_rewind(version):
            draft, version = self._source.list(new_draft, cancel)
        self.lists += 1
        self._broken_watches = 0
        self._must_list = self._must_check = self._rewound = False
        if not self._cache.synced.is_set():
            # Whoever sees the cache synced must also see its version, and no stale error. A later
            # list proves less: the watch that made it necessary may fail again.
            self.version = version
            self._recovered()
        self._cache.replace(draft)
        self.version = version

    def _watch(self, cancel: Cancellation) -> None:
        # A server restored from a backup accepts a watch from a version that it has not reached,
        # and says nothing. A restore always shows as a failure first.
        if self._must_check and self._notice_rewind(self._source.latest_version(cancel)):
            return
        self._must_check = False
        start = self.version
        try:
            with self._source.watch(start, random.randint(*_WATCH_SECONDS), cancel) as watch:
                self._watching_since = self._clock.monotonic()
                if self._report:
                    self._report(None)
                for batch in watch.batches(self._gather):
                    self._apply(batch)
                    if self.version != start:
                        self._recovered()
        except TransportError as error:
            if not (self.version != start or self._watch_has_lasted()):
                raise
            # Routine: load balancers cut long connections, and a quiet watch hits the idle timeout.
            log_routine("watch interrupted", informer=self._name, error=str(error))
        else:
            if not (self.version != start or self._watch_has_lasted()):
                raise TransportError("the server ended the watch at once")
        finally:
            if self._watch_has_lasted():
                self._recovered()
            elif self._watching_since is not None and self.version == start:
                self._broken_watches += not cancel.cancelled
            self._watching_since = None

    def _replay(self, cancel: Cancellation, every_event: bool) -> bool:
        """Brings the cache up to the present without reading every object. False if it cannot.

        A bookmark would not do as proof. It carries the last version that the server's watch cache
        saw for this kind, which for a quiet kind can stay behind the version of a list for ever.
        """
        wanted, target = self._source.versions(cancel)
        if self._notice_rewind(target):
            return False
        current = self._cache.store.current

        def differs(key: str) -> bool:
            entry = current.get(key)
            return wanted.get(key) != (entry and entry.version)

        behind = {key for key in wanted.keys() | current.keys() if differs(key)}
        if behind or (every_event and precedes(self.version, target)):
            with self._source.watch(self.version, _REPLAY_SECONDS, cancel) as watch:
                for batch in watch.batches():
                    self._apply(batch)
                    if precedes(target, self.version):
                        return True
                    touched = {event.object.key for event in batch if event.type != "BOOKMARK"}
                    behind -= touched
                    behind.update(filter(differs, touched))
                    if not (behind or every_event):
                        break
        if behind:
            return False
        # The cache equals the list. Watching from an earlier version would take it back in time,
        # through objects that came and went.
        self.version = target
        return True

    def _apply(self, batch: list[WatchEvent]) -> None:
        if batch:
            self._cache.apply(batch)
            self.version = batch[-1].object.resource_version or self.version

    def _notice_rewind(self, latest: str) -> bool:
        if precedes(latest, self.version):
            logger().warning("the server went back to an earlier version", informer=self._name)
            # Versions will be given out a second time, so equal ones no longer mean equal objects.
            self._must_list = self._rewound = True
        return self._rewound

    def _recover(self, error: KubeError) -> None:
        if isinstance(error, Gone):
            self._must_list = True
            if not self._just_expired:  # Routine, unless listing again did not help.
                log_routine("version expired, listing again", informer=self._name)
                self._just_expired = True
                return
        elif isinstance(error, NotFound):
            self._must_list = True
            self._source.forget_resource()
        elif isinstance(error, ApiError) and _is_too_large_version(error):
            self._must_list = self._rewound = True
        elif self._broken_watches >= _MOST_BROKEN_WATCHES:
            self._must_list = True
        retry_after = error.retry_after if isinstance(error, ApiError) else None
        self._back_off(error, str(error), at_least=retry_after or 0.0)

    def _back_off(self, error: Exception, message: str, at_least: float = 0.0) -> None:
        previous = self._failure
        if self._report:
            self._report(error)
        elif previous is None or previous.message != message:
            logger().warning("cannot list or watch, retrying", informer=self._name, error=message)
        since = previous.since if previous else self._clock.monotonic()
        self._failure = Failure(since, message, isinstance(error, NoSuchKind))
        base = _FIRST_BACKOFF_SECONDS * 2 ** min(self._retries, 10)
        delay = min(base, self._max_backoff / 1.5) * random.uniform(1.0, 1.5)
        self._retries += 1
        self._must_check = True
        self._clock.wait(self._wake, max(delay, at_least))

    def _recovered(self) -> None:
        if self._failure and self._report is None:
            logger().info("watching again", informer=self._name)
        self._failure = None
        self._retries = self._broken_watches = 0
        self._just_expired = False

    def _watch_has_lasted(self) -> bool:
        since = self._watching_since
        return since is not None and self._clock.monotonic() - since >= _WORKING_AFTER_SECONDS


def precedes(version: str, other: str) -> bool:
    """Versions of one kind are ordered if they are numbers. An extension server's need not be."""
    return version.isdecimal() and other.isdecimal() and int(version) < int(other)


def oldest(versions: list[str]) -> str:
    """Empty, which means to list first, if they have no order."""
    if all(version.isdecimal() for version in versions):
        return min(versions, key=int)
    return versions[0] if len(versions) == 1 else ""


def _is_too_large_version(error: ApiError) -> bool:
    return "too large resource version" in error.message.lower() or any(
        reason == "ResourceVersionTooLarge" for reason, _, _ in error.causes
    )

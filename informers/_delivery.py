"""One handler: its callbacks, its backlog and the thread that calls it."""

import threading
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from types import CoroutineType
from typing import Any, Generic, Protocol, TypeVar

from msgspec import Struct

from informers._backlog import Added, Backlog, Change, Updated
from informers._coroutines import NO_LOOP, RunAsync, running_loop
from informers._faults import FaultLog, OwnedThread

T = TypeVar("T")

# How long stopping waits for a callback that is running.
CALLBACK_GRACE_SECONDS = 0.8
# How long it waits for a thread that runs only our own code, and so is about to end.
EXIT_SECONDS = 10.0


class Registration(Protocol):
    """A handler that was added to an informer."""

    @property
    def has_synced(self) -> bool:
        """Whether the handler has returned from every object of its first list."""

    def catch_up(self) -> threading.Event:
        """Returns an event that is set once the handler has returned from every change so far.

        Unlike `Informer.catch_up`, that includes objects that came and went, for as long as the
        server remembers them. It takes a second longer. Do not wait for it in the handler.
        """

    def remove(self) -> None:
        """Ends delivery. A callback that is running may finish. Safe from any thread, twice."""


class Callbacks(Struct, Generic[T], frozen=True):
    on_add: Callable[[T], object] | None
    on_update: Callable[[T, T], object] | None
    on_delete: Callable[[T], object] | None
    on_list: Callable[[T], object] | None


class Listener(Generic[T]):
    """Delivers the first list and then each change to one handler."""

    def __init__(
        self,
        name: str,
        callbacks: Callbacks[T],
        backlog: int,
        faults: FaultLog,
        detach: Callable[["Listener[T]"], None],
        replay: Callable[[Callable[[], None]], None],
        run_async: RunAsync | None,
    ) -> None:
        self.thread = OwnedThread(name, self._run)
        self.synced = threading.Event()
        self._callbacks = callbacks
        self._faults = faults
        self._detach = detach
        self._replay = replay
        self._run_async = run_async
        #: The coroutine that the thread is waiting for.
        self._awaited: Future[Any] | None = None
        self._ready = threading.Condition(threading.Lock())
        self._first_list: tuple[list[str], list[T]] | None = None
        self._backlog: Backlog[T] = Backlog(backlog)
        #: To be set once the present backlog has been delivered.
        self._waiters: list[threading.Event] = []
        self._closed = False
        self._delivering = False

    @property
    def has_synced(self) -> bool:
        return self.synced.is_set()

    @property
    def awaiting(self) -> bool:
        """Whether the thread is waiting for a coroutine."""
        return (awaited := self._awaited) is not None and not awaited.done()

    def catch_up(self) -> threading.Event:
        done = threading.Event()

        def after_the_backlog() -> None:
            with self._ready:
                self._waiters.append(done)
                self._ready.notify()

        self._replay(after_the_backlog)
        return done

    def remove(self) -> None:
        self.close()
        self._detach(self)
        self.finish(CALLBACK_GRACE_SECONDS)

    def begin(self, keys: list[str], values: list[T]) -> None:
        """Hands over the first list. Called once, before any `publish`."""
        with self._ready:
            self._first_list = (keys, values)
            self._ready.notify()

    def publish(self, changes: Sequence[Change[T]]) -> None:
        with self._ready:
            if not self._closed:
                self._backlog.extend(changes)
                self._ready.notify()

    def close(self) -> None:
        with self._ready:
            self._closed = True
            self._first_list = None
            self._backlog.take()
            self._ready.notify()

    def cancel_coroutine(self) -> None:
        """After `close`, so that no other begins."""
        if (awaited := self._awaited) is not None:
            awaited.cancel()

    def finish(self, grace: float) -> bool:
        """After `close`, waits for the thread. False if it is stuck in a callback."""
        if self.awaiting and running_loop():
            return False  # Waiting would block the very loop that has to run it.
        if self.thread.finish(grace):
            return True
        return not self._delivering and self.thread.finish(EXIT_SECONDS)

    def _run(self) -> None:
        while not self._closed:
            self._deliver_next_batch()

    def _deliver_next_batch(self) -> None:
        # A method of its own, so that an idle thread keeps no delivered object alive.
        with self._ready:
            while not (self._closed or self._first_list or self._backlog or self._waiters):
                self._ready.wait()
            first_list, self._first_list = self._first_list, None
            changes, waiters = [], []
            if not first_list:
                changes, waiters, self._waiters = self._backlog.take(), self._waiters, []
            self._delivering = not self._closed
        if first_list:
            self._deliver_list(*first_list)
        else:
            self._deliver_changes(changes)
        self._delivering = False
        for done in () if self._closed else waiters:
            done.set()

    def _deliver_list(self, keys: list[str], values: list[T]) -> None:
        callbacks = self._callbacks
        callback = callbacks.on_add if callbacks.on_list is None else callbacks.on_list
        if callback is not None:
            for key, value in zip(keys, values, strict=True):
                if self._closed:
                    return
                try:
                    if type(result := callback(value)) is CoroutineType:
                        self._await(result)
                except BaseException:
                    self._faults.record(key)
        self.synced.set()

    def _deliver_changes(self, changes: list[Change[T]]) -> None:
        callbacks = self._callbacks
        for change in changes:
            if self._closed:
                return
            result = None
            try:
                if isinstance(change, Updated):
                    if callbacks.on_update is not None:
                        result = callbacks.on_update(change.old, change.new)
                elif isinstance(change, Added):
                    if callbacks.on_add is not None:
                        result = callbacks.on_add(change.new)
                elif callbacks.on_delete is not None:
                    result = callbacks.on_delete(change.last_known)
                if result is not None and type(result) is CoroutineType:
                    self._await(result)
            except BaseException:
                self._faults.record(change.key)

    def _await(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        """The thread waits, which keeps the calls in order and the backlog bounded."""
        with self._ready:
            if self._closed or self._run_async is None:
                coroutine.close()
                if self._closed:
                    return
                raise TypeError(NO_LOOP)
            awaited = self._awaited = self._run_async(coroutine)
        try:
            awaited.result()
        except BaseException:
            if not self._closed:
                raise
        finally:
            self._awaited = None

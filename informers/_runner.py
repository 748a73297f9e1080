"""The threads behind one informer."""

import threading
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Generic, TypeVar

from informers._cache import Cache
from informers._converter import Converter
from informers._coroutines import RunAsync, on_callers_loop
from informers._delivery import EXIT_SECONDS, Callbacks, Listener
from informers._faults import FaultLog, OwnedThread, logger
from informers._health import InformerHealth, NotSynced
from informers._namespaces import Reflectors
from informers._reflector import Reflector
from informers._source import Source
from informers._watchdog import Watchdog
from kubeclient import Object
from workqueue import Clock

T = TypeVar("T")

# Short waits let the main thread run a signal handler, and notice a stop.
POLL_SECONDS = 0.05
# Well under the time that a manager gives its workers to stop.
_READ_WAIT_SECONDS = 10.0


class Runner(Generic[T]):
    """Owns the threads of one informer. Only the factory starts and stops it."""

    def __init__(
        self,
        name: str,
        sources: Mapping[str | None, Source],
        transform: Callable[[Object], T],
        clock: Clock,
        gather: float,
        on_silence: Callable[[], None],
        reads_wait: Callable[[], bool],
        run_async: RunAsync | None,
    ) -> None:
        self.clock = clock
        self.sources = sources
        faults = FaultLog(clock, "transform failed", informer=name)
        self.cache = Cache(Converter(name, transform, faults))
        self.reflectors = Reflectors(name, sources, self.cache, clock, gather, self._own)
        self._name = name
        self._on_silence = on_silence
        self._reads_wait = reads_wait
        self._run_async = run_async
        self._lock = threading.RLock()
        self._started = False
        self._stopped = False
        self._threads = [OwnedThread(f"informer-{name}-watch", self.reflectors.run)]
        self._watchdogs: dict[Reflector[T], Watchdog] = {}
        self._listeners: list[Listener[T]] = []
        self._resync_period: float | None = None
        self._resync_changed = threading.Condition(self._lock)

    def start(self) -> None:
        logger()  # Not at the first error, which may be that no more files can be opened.
        with self._lock:
            if not (self._started or self._stopped):
                self._started = True
                for thread in self._all_threads():
                    thread.start()

    def request_stop(self) -> None:
        with self._lock:
            self._stopped = True
            self._resync_changed.notify()
            for listener in self._listeners:
                listener.close()
                listener.cancel_coroutine()
            for watchdog in self._watchdogs.values():
                watchdog.stop()
        self.reflectors.stop()

    def join(self, callback_deadline: float) -> None:
        """After `request_stop`. The deadline is in real time, as the threads are real."""
        with self._lock:
            threads, listeners = list(self._threads), list(self._listeners)
        stuck = [thread for thread in threads if not thread.finish(EXIT_SECONDS)]
        stuck += [x.thread for x in listeners if not x.finish(callback_deadline - time.monotonic())]
        for thread in stuck:
            logger().warning("a callback has not returned, leaving its thread", thread=thread.name)

    def find_loop(self) -> RunAsync | None:
        """For the coroutines of a handler that this thread adds."""
        return self._run_async or on_callers_loop()

    def listen(self, callbacks: Callbacks[T], backlog: int) -> Listener[T]:
        faults = FaultLog(self.clock, "handler failed", informer=self._name)
        name = f"informer-{self._name}-handler"
        replay = partial(self.reflectors.catch_up, every_event=True)
        listener = Listener(
            name, callbacks, backlog, faults, self._forget, replay, self.find_loop()
        )
        self.cache.attach(listener)
        with self._lock:
            self._listeners.append(listener)
            if self._stopped:
                listener.close()
            elif self._started:
                listener.thread.start()
        return listener

    def expect(self, namespace: str, version: str) -> None:
        reflector = self.reflectors.of(namespace)
        with self._lock:
            if (watchdog := self._watchdogs.get(reflector)) is None:
                watchdog = Watchdog(self._name, reflector, self.clock, self._on_silence)
                self._watchdogs[reflector] = watchdog
                self._own(watchdog.thread)
        watchdog.expect(version)

    def resync_every(self, seconds: float) -> None:
        """The shortest period that any user asks for wins."""
        with self._lock:
            if self._resync_period is None:
                self._own(OwnedThread(f"informer-{self._name}-resync", self._resync_until_stopped))
            if self._resync_period is None or seconds < self._resync_period:
                self._resync_period = seconds
                self._resync_changed.notify()

    def unsynced(self) -> threading.Event | None:
        """The next thing to wait for, until the cache and all handlers have the first list."""
        with self._lock:
            events = [self.cache.synced, *(listener.synced for listener in self._listeners)]
        return next((event for event in events if not event.is_set()), None)

    def waits_for_a_coroutine(self) -> bool:
        with self._lock:
            return any(each.awaiting and not each.has_synced for each in self._listeners)

    def before_unsynced_read(self) -> None:
        if not self._reads_wait():
            return
        deadline = time.monotonic() + _READ_WAIT_SECONDS
        while not self.cache.synced.wait(POLL_SECONDS):
            failure = self.reflectors.failure
            if failure or time.monotonic() >= deadline:
                why = failure.message if failure else "the server has not finished the list"
                raise NotSynced(f"{self._name} has not synced: {why}")

    def health(self) -> InformerHealth:
        with self._lock:
            alive = not any(thread.died for thread in self._all_threads())
        synced = self.cache.synced.is_set()
        failure = self.reflectors.failure
        return InformerHealth(
            synced=synced,
            alive=alive,
            failing_for=self.clock.monotonic() - failure.since if failure else 0.0,
            last_error=failure.message if failure else None,
            relists=self.reflectors.relists,
            unreadable=self.cache.store.count_unreadable(),
            no_such_kind=failure is not None and failure.no_such_kind,
        )

    def _own(self, thread: OwnedThread) -> None:
        with self._lock:
            self._threads.append(thread)
            if self._started and not self._stopped:
                thread.start()

    def _all_threads(self) -> list[OwnedThread]:
        return [*self._threads, *(listener.thread for listener in self._listeners)]

    def _forget(self, listener: Listener[T]) -> None:
        self.cache.detach(listener)
        with self._lock:
            if listener in self._listeners:
                self._listeners.remove(listener)

    def _resync_until_stopped(self) -> None:
        last = self.clock.monotonic()
        while self._wait_for_resync(last):
            last = self.clock.monotonic()
            self.cache.resync()

    def _wait_for_resync(self, last: float) -> bool:
        with self._resync_changed:
            while not self._stopped and self._resync_period is not None:
                due = last + self._resync_period
                if self.clock.monotonic() >= due:
                    return True
                self.clock.wait_until(self._resync_changed, due)
        return False

"""One reconcile function, with the handlers that feed its queue and the workers that drain it."""

import threading
import traceback
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

import structlog

from informers import Informer, NotSynced, Registration
from kubeclient import Cancellation, Cancelled, Conflict, KubeError, Object
from kuberuntime._errors import NotLeader, TerminalError
from kuberuntime._log import log, log_routine
from kuberuntime._metrics import Metrics, PrometheusQueueMetrics
from kuberuntime._ownership import controller_of
from kuberuntime._threads import spawn
from workqueue import Clock, ExponentialLimiter, RateLimiter, RateLimitingQueue, ShutDown

T = TypeVar("T")

# An informer, or the (api_version, kind) to make one for.
Source = tuple[str, str] | Informer[Any]
Predicate = Callable[[Any, Any], bool]

# Keys from the first list and from resyncs: probably nothing to do, so real changes go first.
_UNCHANGED_PRIORITY = -100
# A key that keeps asking to run again sooner than the first waits longer each time, up to the last.
_REQUEUE_SECONDS = (0.005, 1.0)
# By default these take 0.6 s, in which a stale cache has nearly always caught up.
_QUIET_RETRIES = 7


@dataclass(frozen=True)
class Watches:
    """Reconciles the keys that `to_keys` returns for an object of `source`, when it changes.

    `source` is `(api_version, kind)` or an informer of `manager.informers`. An update maps both
    the old and the new object, unless `predicate(old, new)` is false.
    """

    source: Source
    to_keys: Callable[[Any], Iterable[str]]
    _: KW_ONLY
    predicate: Predicate | None = None


def generation_changed(old: Object, new: Object) -> bool:
    """A predicate that ignores changes to status and metadata, but not the start of a deletion.

    A kind that has no generation, such as ConfigMap, always passes.
    """
    return not new.generation or old.generation != new.generation


def owner_keys(
    owners: Informer[Any], api_version: str, kind: str
) -> Callable[[Object], Iterable[str]]:
    """Maps a child to the key of its controller, if that is of the given group and kind."""
    group = api_version.rpartition("/")[0]

    def to_keys(child: Object) -> Iterable[str]:
        owner = controller_of(child)
        if owner is None or owner.kind != kind or owner.api_version.rpartition("/")[0] != group:
            return ()
        # The owner is beside the child or cluster-scoped. One that is not cached yet is queued
        # by its own arrival.
        candidates = (f"{child.namespace}/{owner.name}", owner.name)
        return [key for key in candidates if owners.get(key) is not None]

    return to_keys


class Controller(Generic[T]):
    """What `Manager.control` returns: the cache of the reconciled kind, and a way to add work."""

    def __init__(self, name: str, informer: Informer[T], queue: RateLimitingQueue[str]) -> None:
        self.name = name
        self.informer = informer
        self._queue = queue

    def enqueue(self, key: str, *, after: float = 0.0, priority: int = 0) -> None:
        """Reconciles `key`, now or in `after` seconds. Safe from any thread at any time."""
        if after:
            self._queue.add_after(key, after, priority)
        else:
            self._queue.add(key, priority)


class Workers(Generic[T]):
    """The running side of a controller, which only its manager sees."""

    def __init__(
        self,
        name: str,
        informer: Informer[T],
        reconcile: Callable[[T], timedelta | None],
        *,
        sources: Sequence[tuple[Informer[Any], Watches]],
        count: int,
        on_gone: Callable[[str], object] | None,
        limiter: RateLimiter | None,
        clock: Clock,
        metrics: Metrics,
        stopping: Cancellation,
    ) -> None:
        self.name = name
        self.threads: list[threading.Thread] = []
        self.queue: RateLimitingQueue[str] = RateLimitingQueue(
            name, limiter=limiter, clock=clock, metrics=PrometheusQueueMetrics(metrics, name)
        )
        self._spinning = ExponentialLimiter(*_REQUEUE_SECONDS)
        self._local = threading.local()
        self._informer = informer
        self._reconcile = reconcile
        self._sources = sources
        self._count = count
        self._on_gone = on_gone
        self._clock = clock
        self._stopping = stopping
        self._log = log.bind(controller=name)
        self._duration = metrics.reconcile_time.labels(name)
        self._results = {
            result: metrics.reconciles.labels(name, result)
            for result in ("success", "requeue_after", "error", "terminal_error")
        }
        self._errors = metrics.errors.labels(name)
        self._terminal_errors = metrics.terminal_errors.labels(name)
        metrics.add_gauges(self.queue, count)

    @property
    def on_worker_thread(self) -> bool:
        # Not a look at `threads`: a worker can be running before it is listed there.
        return hasattr(self._local, "is_worker")

    def subscribe(self) -> list[Registration]:
        """Adds the handlers, which get the caches replayed.

        Not for a standby: its queue would fill with the key of every object that ever existed.
        """
        return [self._subscribe(informer, watches) for informer, watches in self._sources]

    def start(self) -> None:
        for index in range(self._count):
            self.threads.append(spawn(f"{self.name}-worker-{index}", self._work))
        self._log.info("workers started", workers=self._count)

    def _subscribe(self, informer: Informer[Any], watches: Watches) -> Registration:
        def keys_of(obj: Any) -> Iterable[str]:
            keys = watches.to_keys(obj)
            if isinstance(keys, str):
                raise TypeError(f"to_keys must return a list of keys, not the string {keys!r}")
            return keys

        def enqueue(obj: Any, priority: int = 0) -> None:
            for key in keys_of(obj):
                self.queue.add(key, priority)

        def on_update(old: Any, new: Any) -> None:
            if old is new:
                enqueue(new, _UNCHANGED_PRIORITY)
            elif watches.predicate is None or watches.predicate(old, new):
                # One add for each key, or a quick worker would reconcile one change twice.
                for key in dict.fromkeys([*keys_of(old), *keys_of(new)]):
                    self.queue.add(key)

        return informer.add_handler(
            on_add=enqueue,
            on_update=on_update,
            on_delete=enqueue,
            on_list=lambda obj: enqueue(obj, _UNCHANGED_PRIORITY),
        )

    def _work(self) -> None:
        self._local.is_worker = True
        while not self._stopping.cancelled:
            try:
                key = self.queue.get()
            except ShutDown:
                return
            started = self._clock.monotonic()
            try:
                with structlog.contextvars.bound_contextvars(controller=self.name, key=key):
                    result = self._process(key)
                self._results[result].inc()
                self._duration.observe(self._clock.monotonic() - started)
            finally:
                self.queue.done(key)

    def _process(self, key: str) -> str:
        """Reconciles `key`, schedules its next turn, and returns the result's metric label."""
        again = None
        try:
            again = self._call(key)
        except TerminalError as error:
            self._log.error("reconcile failed; not retrying", key=key, error=str(error))
            self.queue.forget(key)
            self._errors.inc()
            self._terminal_errors.inc()
            return "terminal_error"
        except SystemExit:
            raise
        except BaseException as error:  # Such as asyncio's CancelledError.
            self._report(key, error)
            self.queue.add_rate_limited(key)
            self._errors.inc()
            return "error"
        finally:
            delay = self._delay(key, again)
        self.queue.forget(key)
        if delay is None:
            return "success"
        self.queue.add_after(key, delay)
        return "requeue_after"

    def _delay(self, key: str, again: timedelta | None) -> float | None:
        seconds = None if again is None else again.total_seconds()
        if seconds is not None and seconds < _REQUEUE_SECONDS[0]:
            return self._spinning.when(key)
        self._spinning.forget(key)
        return seconds

    def _call(self, key: str) -> timedelta | None:
        obj = self._informer.get(key)
        if obj is None:
            if self._on_gone is not None and not self._informer.exists(key):
                self._on_gone(key)
            return None
        again: object = self._reconcile(obj)
        if again is None or isinstance(again, timedelta):
            return again
        raise TerminalError(
            f"reconcile must return None or a timedelta, not {type(again).__name__}"
        )

    def _report(self, key: str, error: BaseException) -> None:
        retries = self.queue.num_requeues(key)
        entry = self._log.bind(key=key, error=str(error), retries=retries)
        cut_short = isinstance(error, Cancelled) and self._stopping.cancelled
        if cut_short or (isinstance(error, Conflict | NotLeader) and retries < _QUIET_RETRIES):
            # A stale cache, or the end of a term.
            log_routine("reconcile interrupted", controller=self.name, key=key, error=str(error))
        elif isinstance(error, KubeError | NotSynced):
            entry.warning("reconcile failed; retrying")
        else:
            # As text: given the exception, some renderers print local variables, Secrets included.
            entry.error("reconcile failed; retrying", exception=traceback.format_exc())

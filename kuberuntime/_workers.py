"""A controller's queue, and the workers that drain it: threads, or coroutines on the event loop."""

import asyncio
import threading
import traceback
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import suppress
from datetime import timedelta
from functools import partial
from types import CoroutineType
from typing import Any, Generic, TypeVar

from structlog.contextvars import bound_contextvars

from informers import Informer, NotSynced, Registration
from kubeclient import Cancelled, Conflict, KubeError
from kuberuntime._controller import Watches, feed
from kuberuntime._errors import NotLeader, TerminalError
from kuberuntime._log import log, log_routine
from kuberuntime._loop import is_async
from kuberuntime._metrics import Metrics, PrometheusQueueMetrics
from kuberuntime._runtime import Runtime
from kuberuntime._threads import spawn
from workqueue import ExponentialLimiter, RateLimiter, RateLimitingQueue, ShutDown

T = TypeVar("T")

# A key that keeps asking to run again sooner than the first waits longer each time, up to the last.
_REQUEUE_SECONDS = (0.005, 1.0)
# By default these take 0.6 s, in which a stale cache has nearly always caught up.
_QUIET_RETRIES = 7


class Workers(Generic[T]):
    """The running side of a controller, which only its manager sees."""

    def __init__(
        self,
        name: str,
        informer: Informer[T],
        reconcile: Callable[[T], object],
        *,
        sources: Sequence[tuple[Informer[Any], Watches]],
        count: int,
        on_gone: Callable[[str], object] | None,
        limiter: RateLimiter | None,
        metrics: Metrics,
        runtime: Runtime,
    ) -> None:
        self.name = name
        self.threads: list[threading.Thread] = []
        self.queue: RateLimitingQueue[str] = RateLimitingQueue(
            name,
            limiter=limiter,
            clock=runtime.clock,
            metrics=PrometheusQueueMetrics(metrics, name),
        )
        self._spinning = ExponentialLimiter(*_REQUEUE_SECONDS)
        self._informer = informer
        self._reconcile = reconcile
        self._sources = sources
        self._count = count
        self._on_gone = on_gone
        self._runtime = runtime
        self._clock = runtime.clock
        self._stopping = runtime.stopping
        self._coroutine_exited = False
        self._log = log.bind(controller=name)
        self._duration = metrics.reconcile_time.labels(name)
        self._results = {
            result: metrics.reconciles.labels(name, result)
            for result in ("success", "requeue_after", "error", "terminal_error")
        }
        self._errors = metrics.errors.labels(name)
        self._terminal_errors = metrics.terminal_errors.labels(name)
        metrics.add_gauges(self.queue, count)

    def subscribe(self) -> list[Registration]:
        """Adds the handlers, which get the caches replayed.

        Not for a standby: its queue would fill with the key of every object that ever existed.
        """
        finish = self._runtime.loop.finish
        return [feed(self.queue, informer, watches, finish) for informer, watches in self._sources]

    def start(self) -> None:
        if is_async(self._reconcile):
            self.threads.append(spawn(f"{self.name}-dispatcher", self._dispatch))
        else:
            for index in range(self._count):
                self.threads.append(spawn(f"{self.name}-worker-{index}", self._work))
        self._log.info("workers started", workers=self._count)

    def dead(self) -> list[str]:
        """The workers that have ended. Before a shutdown, none should have."""
        names = [thread.name for thread in self.threads if not thread.is_alive()]
        return [*names, f"{self.name}-worker"] if self._coroutine_exited else names

    def _work(self) -> None:
        self._runtime.enter()
        while not self._stopping.cancelled:
            try:
                key = self.queue.get()
            except ShutDown:
                return
            self._take_turn(key, self._call, self._clock.monotonic())

    def _call(self, key: str) -> object:
        runtime = self._runtime
        obj = self._informer.get(key)
        if obj is None:
            if self._on_gone is not None and not self._informer.exists(key):
                runtime.loop.finish(self._on_gone(key), runtime.aborting)
            return None
        again = self._reconcile(obj)
        # A lambda or a decorator can hide an `async def`.
        return None if again is None else runtime.loop.finish(again, runtime.aborting)

    def _dispatch(self) -> None:
        """Keeps up to `count` coroutines on the loop, and ends when the last of them has."""
        runtime = self._runtime
        runtime.enter()
        # Taken before a key is, so that keys wait in the queue, where they merge and have priority.
        slots = threading.Semaphore(self._count)

        def begin(key: str) -> None:
            started = self._clock.monotonic()
            with bound_contextvars(controller=self.name, key=key):
                call = runtime.loop.submit(self._call_async(key), runtime.aborting)
            call.add_done_callback(partial(ended, key, started))

        def ended(key: str, started: float, call: Future[object]) -> None:
            slot_reused = False
            try:
                self._take_turn(key, lambda _: call.result(), started)
                # Waking this thread for a key that already waits costs more than most reconciles.
                if runtime.loop.is_current and not self._stopping.cancelled:
                    with suppress(TimeoutError, ShutDown):
                        begin(self.queue.get(timeout=0))
                        slot_reused = True
            except SystemExit:
                self._log.error("reconcile exited", key=key, exception=traceback.format_exc())
                self._coroutine_exited = True
            finally:
                if not slot_reused:
                    slots.release()

        while slots.acquire() and not self._stopping.cancelled:
            try:
                begin(self.queue.get())
            except ShutDown:
                break
        for _ in range(self._count - 1):
            slots.acquire()

    async def _call_async(self, key: str) -> object:
        obj = self._informer.get(key)
        if obj is not None:
            return await _awaited(self._reconcile(obj))
        if (on_gone := self._on_gone) is not None and not self._informer.exists(key):
            # A plain function may block, so it never runs on the loop.
            gone = on_gone(key) if is_async(on_gone) else await asyncio.to_thread(on_gone, key)
            await _awaited(gone)
        return None

    def _take_turn(self, key: str, call: Callable[[str], object], started: float) -> None:
        try:
            with bound_contextvars(controller=self.name, key=key):
                result = self._process(key, call)
            self._results[result].inc()
            self._duration.observe(self._clock.monotonic() - started)
        finally:
            self.queue.done(key)

    def _process(self, key: str, call: Callable[[str], object]) -> str:
        """Gets the outcome from `call`, schedules the next turn, and returns the metric's label."""
        again = None
        try:
            returned = call(key)
            if returned is not None and not isinstance(returned, timedelta):
                raise TerminalError(
                    f"reconcile must return None or a timedelta, not {type(returned).__name__}"
                )
            again = returned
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


async def _awaited(result: object) -> object:
    return await result if isinstance(result, CoroutineType) else result

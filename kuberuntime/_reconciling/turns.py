"""When a key gets its turn, and what follows from the way that the turn ends."""

import math
import traceback
from collections.abc import Callable
from contextvars import Context
from datetime import timedelta

from structlog.contextvars import bind_contextvars

from informers import NotSynced
from kubeclient import Cancelled, Conflict, KubeError
from kuberuntime._errors import NotLeader, TerminalError
from kuberuntime._log import log, log_routine
from kuberuntime._metrics import Metrics, PrometheusQueueMetrics
from kuberuntime._reconciling.own_writes import OwnWrites
from kuberuntime._reconciling.reconciler import Reconciler
from kuberuntime._reconciling.self_triggers import SelfTriggers
from kuberuntime._reconciling.turn import Turn, current_turn
from kuberuntime._runtime import Runtime
from workqueue import ExponentialLimiter, RateLimiter, RateLimitingQueue

# A key that keeps asking to run again sooner than the first waits longer each time, up to the last.
_REQUEUE_SECONDS = (0.005, 1.0)
# By default these take 0.6 s, in which a stale cache has nearly always caught up.
_QUIET_RETRIES = 7
# The longest that a reconcile gets to return once it has been cancelled for its timeout.
_GRACE_SECONDS = 30.0


class Turns:
    """A controller's queue, with what is known of each key."""

    def __init__(
        self,
        name: str,
        reconciler: Reconciler,
        *,
        limiter: RateLimiter | None,
        timeout: float | None,
        tracks_writes: bool,
        metrics: Metrics,
        runtime: Runtime,
    ) -> None:
        self.name, self.reconciler = name, reconciler
        self.queue: RateLimitingQueue[str] = RateLimitingQueue(
            name,
            limiter=limiter,
            clock=runtime.clock,
            metrics=PrometheusQueueMetrics(metrics, name),
        )
        self.tracks_writes = tracks_writes
        self.own_writes = OwnWrites()
        self.under_way: dict[str, Turn] = {}
        self._self_triggers = SelfTriggers(runtime.clock)
        self._spinning = ExponentialLimiter(*_REQUEUE_SECONDS)
        self._causes: dict[str, str] = {}
        #: When the earliest call that a reconcile has asked for is due.
        self._timers: dict[str, float] = {}
        # Each turn gets a copy, so that nothing which one has bound reaches the next.
        self._context = Context()
        self._context.run(runtime.enter)
        self._context.run(bind_contextvars, controller=name)
        self._timeout = timeout
        self._clock, self._stopping = runtime.clock, runtime.stopping
        self._log = log.bind(controller=name)
        self._duration = metrics.reconcile_time.labels(name)
        self._results = {
            result: metrics.reconciles.labels(name, result)
            for result in ("success", "requeue_after", "error", "terminal_error")
        }
        self._errors = metrics.errors.labels(name)
        self._terminal_errors = metrics.terminal_errors.labels(name)
        metrics.pending_writes.labels(name).set_function(lambda: len(self.own_writes))

    def add(self, key: str, cause: str, priority: int = 0, version: str = "") -> None:
        """`version` is that of the object whose change is the cause, if one is."""
        self._causes.setdefault(key, cause)
        # In this order: a turn leaves its streak before it ends.
        if self.tracks_writes and (key in self.under_way or self._self_triggers.has_streak(key)):
            self._self_triggers.note_event(key, version)
        self.queue.add(key, priority)

    def take(self, timeout: float | None = None) -> Turn:
        """Waits for a key that may run now. Raises as the queue's `get` does."""
        while True:
            key = self.queue.get(timeout=timeout)
            if self.own_writes.hold_back(key):
                self.queue.done(key)
                continue
            now, cause = self._clock.monotonic(), self._causes.pop(key, "")
            if is_timer_due := self._timers.get(key, math.inf) <= now:
                del self._timers[key]
            if (delay := self._self_triggers.delay(key)) and not is_timer_due:
                self.queue.add_after(key, delay)
                self.queue.done(key)
                continue
            cause = cause or ("retry" if self.queue.num_requeues(key) else "timer")
            turn = self.under_way[key] = Turn(self, key, cause, now, self._context.copy())
            turn.context.run(_enter, turn)
            objects = self.reconciler.informer.untyped
            turn.read = objects.get(key) if objects else None
            return turn

    def end(self, turn: Turn, outcome: Callable[[Turn], timedelta | None]) -> None:
        """Gets the outcome, which may be to run the reconcile, and schedules the next turn."""
        try:
            self._results[turn.context.run(self._schedule, turn, outcome)].inc()
            # Nothing is kept for an object that is gone, since its key may never come again.
            if turn.results and self.reconciler.informer.version_of(turn.key):
                turn.context.run(self._self_triggers.note_turn, turn.key, turn.results)
            else:
                self._self_triggers.end_streak(turn.key)
            self._duration.observe(self._clock.monotonic() - turn.started)
        finally:
            del self.under_way[turn.key]
            self.queue.done(turn.key)

    def supervise(self) -> None:
        """The manager calls this many times a second."""
        for key in self.own_writes.released():
            self.queue.add(key)
        now = self._clock.monotonic()
        for turn in self.under_way.copy().values():
            if self._timeout and turn.timed_out_at is None and now - turn.started >= self._timeout:
                turn.timed_out_at = now
                self._log.error(
                    f"reconcile did not end within {self._timeout:g} s; cancelling it",
                    key=turn.key,
                    cause=turn.cause,
                    stack=turn.stack(),
                )
                turn.cancellation.cancel()

    def stuck(self) -> list[str]:
        """The keys whose reconcile has ignored its cancellation."""
        since = self._clock.monotonic() - min(self._timeout or 0, _GRACE_SECONDS)
        turns = self.under_way.copy().values()
        return [t.key for t in turns if t.timed_out_at is not None and t.timed_out_at <= since]

    def _schedule(self, turn: Turn, outcome: Callable[[Turn], timedelta | None]) -> str:
        """Returns the metric's label."""
        key, again = turn.key, None
        try:
            again = outcome(turn)
        except TerminalError as error:
            self._log.error(
                "reconcile failed; not retrying", key=key, cause=turn.cause, error=str(error)
            )
            self.queue.forget(key)
            self._errors.inc()
            self._terminal_errors.inc()
            return "terminal_error"
        except SystemExit:
            raise
        except BaseException as error:  # Such as asyncio's CancelledError.
            self._report(turn, error)
            self.queue.add_rate_limited(key)
            self._errors.inc()
            return "error"
        finally:
            delay = self._delay(key, again)
        self.queue.forget(key)
        if delay is None:
            return "success"
        self._timers[key] = min(self._timers.get(key, math.inf), self._clock.monotonic() + delay)
        self.queue.add_after(key, delay)
        return "requeue_after"

    def _delay(self, key: str, again: timedelta | None) -> float | None:
        seconds = None if again is None else again.total_seconds()
        if seconds is not None and seconds < _REQUEUE_SECONDS[0]:
            return self._spinning.when(key)
        self._spinning.forget(key)
        return seconds

    def _report(self, turn: Turn, error: BaseException) -> None:
        retries = self.queue.num_requeues(turn.key)
        facts = {"key": turn.key, "cause": turn.cause, "error": str(error)}
        entry = self._log.bind(**facts, retries=retries)
        cut_short = isinstance(error, Cancelled) and self._stopping.cancelled
        if cut_short or (isinstance(error, Conflict | NotLeader) and retries < _QUIET_RETRIES):
            # A stale cache, or the end of a term.
            log_routine("reconcile interrupted", controller=self.name, **facts)
        elif isinstance(error, KubeError | NotSynced):
            entry.warning("reconcile failed; retrying")
        else:
            # As text: given the exception, some renderers print local variables, Secrets included.
            entry.error("reconcile failed; retrying", exception=traceback.format_exc())


def _enter(turn: Turn) -> None:
    """For the logs, and for telling whose a write is."""
    bind_contextvars(key=turn.key, cause=turn.cause)
    current_turn.set(turn)

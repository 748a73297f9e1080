"""The order in which a manager's parts start and stop.

One thread does both, so a stop can never interleave with a start. Other threads only ask for the
stop. Each wait on the way up ends when they do, and each wait on the way down has a bound.
"""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from informers import InformerFactory
from kuberuntime._conversion import Conversions
from kuberuntime._election import Elector
from kuberuntime._errors import LeadershipLost, ManagerError
from kuberuntime._events import EventRecorder
from kuberuntime._log import log
from kuberuntime._needs import Need
from kuberuntime._probes import Checks
from kuberuntime._reconciling.controllers import Controllers
from kuberuntime._runtime import Runtime
from kuberuntime._tasks import Task
from kuberuntime._threads import POLL_SECONDS, join_all, spawn
from kuberuntime._webhooks import Webhook

_CLEANUP_SECONDS = 10.0
_PROGRESS_SECONDS = 30.0


@dataclass(frozen=True)
class Parts:
    """What the user has added. Webhooks are by path, and checks by name."""

    controllers: Controllers
    webhooks: dict[str, Webhook] = field(default_factory=dict)
    conversions: Conversions = field(default_factory=Conversions)
    needs: list[Need] = field(default_factory=list)
    tasks: list[Task] = field(default_factory=list)
    ready_checks: dict[str, Callable[[], object]] = field(default_factory=dict)
    stop_callbacks: list[Callable[[], object]] = field(default_factory=list)


class Lifecycle:
    """Takes the parts from synced caches through leadership to workers, and back down."""

    def __init__(
        self,
        name: str,
        parts: Parts,
        runtime: Runtime,
        informers: InformerFactory,
        recorder: EventRecorder,
        elector: Elector | None,
        shutdown_timeout: float,
    ) -> None:
        self.stopping = runtime.stopping
        self.halted = threading.Event()
        self.failure: ManagerError | None = None
        self._abandoned_workers = False
        self._name = name
        self._parts = parts
        self._controllers = parts.controllers
        self._tasks: list[threading.Thread] = []
        self._runtime = runtime
        self._informers = informers
        self._recorder = recorder
        self._elector = elector
        self._shutdown_timeout = shutdown_timeout
        self._log = log.bind(manager=name)

    @property
    def may_still_write(self) -> bool:
        """Whether a worker was given up on. A cancelled coroutine can leave a thread behind."""
        runtime = self._runtime
        return self._abandoned_workers or (runtime.aborting.cancelled and runtime.loop.used)

    def run(self, stop_webhooks: Callable[[], None]) -> None:
        """Returns once everything has stopped, whether on request or after a failure."""
        # Unwound in reverse. A step that raises does not keep the later ones from running.
        try:
            with ExitStack() as down:
                down.callback(self._close_loop)
                down.callback(self._bounded, "informers", self._informers.stop)
                # Late, because the last writes of the workers may have to pass them.
                down.callback(stop_webhooks)
                down.callback(self._stop_elector)
                # A standby waits for the release, which waits for this.
                down.callback(self._recorder.stop, 5.0 if self._elector is None else 1.0)
                down.callback(self._run_stop_callbacks)
                down.callback(self._stop_workers)
                try:
                    self._serve()
                except ManagerError as error:
                    self._fail(error)
        except Exception as error:
            self._log.error("unexpected error", exception=traceback.format_exc())
            self._fail(ManagerError(f"the manager {self._name} failed: {error!r}"))
        finally:
            self.halted.set()
            self._log.info("stopped")

    def liveness(self) -> Checks:
        """What only a restart can mend. An unreachable API server is not among it."""
        dead_informers = [
            each.name for each in self._informers.informers if not each.health().alive
        ]
        dead_workers = [name for each in self._controllers for name in each.workers.dead()]
        stuck = [key for each in self._controllers for key in each.turns.stuck()]
        # Read after the threads: they end on purpose only once this is set.
        if self.stopping.cancelled:
            dead_informers = dead_workers = []
        return {
            "manager": None if self.failure is None else str(self.failure),
            "informers": f"died: {', '.join(dead_informers)}" if dead_informers else None,
            "workers": f"died: {', '.join(dead_workers)}" if dead_workers else None,
            "reconciles": f"stuck past the timeout: {', '.join(stuck)}" if stuck else None,
        }

    def _serve(self) -> None:
        self._recorder.start()
        # Only a process that could work may campaign, or it would keep out one that can.
        if not self._wait_for_caches("synced", lambda informer: informer.has_synced):
            return
        self._start_tasks(needing_leadership=False)
        if self._elector is not None and not self._become_leader(self._elector):
            return
        # With workers running, the replay would reconcile an owner again for each of its children.
        handlers = self._controllers.subscribe()
        while not all(handler.has_synced for handler in handlers):
            if not self._pause():
                return
        for controller in self._controllers:
            if not self.stopping.cancelled:
                controller.workers.start()
        self._start_tasks(needing_leadership=True)
        while self._pause():
            self._controllers.supervise()

    def _start_tasks(self, *, needing_leadership: bool) -> None:
        for task in self._parts.tasks:
            if task.needs_leadership == needing_leadership and not self.stopping.cancelled:
                self._tasks.append(task.start(self._runtime, self._fail))

    def _become_leader(self, elector: Elector) -> bool:
        elector.start()
        while not elector.elected.is_set():
            if not self._pause():
                return False
        # A warm cache may still lack the last writes of the previous leader.
        caught_up = {id(each): each.catch_up() for each in self._informers.informers}
        return self._wait_for_caches(
            "caught up", lambda each: id(each) not in caught_up or caught_up[id(each)].is_set()
        )

    def _wait_for_caches(self, state: str, reached: Callable[[Any], bool]) -> bool:
        report_at = time.monotonic() + _PROGRESS_SECONDS
        while behind := [each for each in self._informers.informers if not reached(each)]:
            for health in (each.health() for each in behind):
                if health.no_such_kind:
                    raise ManagerError(health.last_error)
            if not self._pause():
                return False
            if time.monotonic() >= report_at:
                kinds = [each.name for each in behind]
                self._log.warning(f"waiting until the caches have {state}", kinds=kinds)
                report_at += _PROGRESS_SECONDS
        self._log.info(f"caches {state}")
        return not self.stopping.cancelled

    def _pause(self) -> bool:
        """Lets a moment pass. False means stop, and a lost Lease raises."""
        if self.stopping.wait(POLL_SECONDS):
            return False
        if (elector := self._elector) is not None and elector.threads:
            campaigning = elector.threads[0].is_alive()
            if elector.elected.is_set():
                elector.check()
            if not campaigning:
                raise LeadershipLost("the leader election thread died")
        return True

    def _stop_workers(self) -> None:
        self._log.info("stopping")
        self.stopping.cancel()
        for controller in self._controllers:
            controller.turns.queue.shut_down()
        threads = [*(t for each in self._controllers for t in each.workers.threads), *self._tasks]
        if stuck := join_all(threads, self._shutdown_timeout):
            self._abandoned_workers = True
            keys = [key for each in self._controllers for key in each.turns.queue.in_progress()]
            busy = f", while reconciling {', '.join(keys)}" if keys else ""
            late = f"{', '.join(stuck)} did not stop within {self._shutdown_timeout:g} s"
            self._fail(ManagerError(late + busy))
            self._runtime.aborting.cancel()

    def _run_stop_callbacks(self) -> None:
        def call(callback: Callable[[], object]) -> None:
            self._runtime.loop.finish(callback())

        for callback in reversed(self._parts.stop_callbacks):
            self._bounded("callback", partial(call, callback))

    def _close_loop(self) -> None:
        if not self._runtime.loop.close():
            self._fail(ManagerError("a coroutine did not end when it was cancelled"))

    def _stop_elector(self) -> None:
        if self._elector is not None:
            # After a failure a write may be under way. Leaving the Lease to expire gives it time.
            self._elector.stop(release=self.failure is None)

    def _bounded(self, what: str, step: Callable[[], object]) -> None:
        if stuck := join_all([spawn(f"{self._name}-stop-{what}", step)], _CLEANUP_SECONDS):
            self._fail(ManagerError(f"{stuck[0]} did not end within {_CLEANUP_SECONDS:g} s"))

    def _fail(self, error: ManagerError) -> None:
        self._log.error("manager failed", error=str(error))
        self.failure = self.failure or error
        self.stopping.cancel()
        if isinstance(error, LeadershipLost):  # Another process may be at the same keys by now.
            self._runtime.aborting.cancel()

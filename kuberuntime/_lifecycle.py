"""The order in which a manager's parts start and stop.

One thread does both, so a stop can never interleave with a start. Other threads only ask for the
stop. Each wait on the way up ends when they do, and each wait on the way down has a bound.
"""

import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

from informers import InformerFactory
from kubeclient import Cancellation
from kuberuntime._controller import Workers
from kuberuntime._election import Elector
from kuberuntime._errors import LeadershipLost, ManagerError
from kuberuntime._events import EventRecorder
from kuberuntime._log import log
from kuberuntime._probes import Checks
from kuberuntime._threads import POLL_SECONDS, join_all, spawn

_CLEANUP_SECONDS = 10.0
_PROGRESS_SECONDS = 30.0


class Lifecycle:
    """Takes the parts from synced caches through leadership to workers, and back down."""

    def __init__(
        self,
        name: str,
        informers: InformerFactory,
        recorder: EventRecorder,
        elector: Elector | None,
        shutdown_timeout: float,
    ) -> None:
        self.controllers: list[Workers[Any]] = []
        self.stop_callbacks: list[Callable[[], object]] = []
        self.stopping = Cancellation()
        self.halted = threading.Event()
        self.failure: ManagerError | None = None
        self.abandoned_workers = False
        self._name = name
        self._informers = informers
        self._recorder = recorder
        self._elector = elector
        self._shutdown_timeout = shutdown_timeout
        self._log = log.bind(manager=name)

    def run(self) -> None:
        """Returns once everything has stopped, whether on request or after a failure."""
        # Unwound in reverse. A step that raises does not keep the later ones from running.
        try:
            with ExitStack() as down:
                down.callback(self._bounded, "informers", self._informers.stop)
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
        dead_workers = [thread.name for thread in self._workers() if not thread.is_alive()]
        # Read after the threads: they end on purpose only once this is set.
        if self.stopping.cancelled:
            dead_informers = dead_workers = []
        return {
            "manager": None if self.failure is None else str(self.failure),
            "informers": f"died: {', '.join(dead_informers)}" if dead_informers else None,
            "workers": f"died: {', '.join(dead_workers)}" if dead_workers else None,
        }

    def _serve(self) -> None:
        self._recorder.start()
        # Only a process that could work may campaign, or it would keep out one that can.
        if not self._wait_for_caches("synced", lambda informer: informer.has_synced):
            return
        if self._elector is not None and not self._become_leader(self._elector):
            return
        # With workers running, the replay would reconcile an owner again for each of its children.
        handlers = [handler for each in self.controllers for handler in each.subscribe()]
        while not all(handler.has_synced for handler in handlers):
            if not self._pause():
                return
        for controller in self.controllers:
            if not self.stopping.cancelled:
                controller.start()
        while self._pause():
            pass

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

    def _workers(self) -> list[threading.Thread]:
        return [thread for controller in self.controllers for thread in controller.threads]

    def _stop_workers(self) -> None:
        self._log.info("stopping")
        self.stopping.cancel()
        for controller in self.controllers:
            controller.queue.shut_down()
        if stuck := join_all(self._workers(), self._shutdown_timeout):
            self.abandoned_workers = True
            keys = [key for each in self.controllers for key in each.queue.in_progress()]
            self._fail(
                ManagerError(
                    f"{', '.join(stuck)} did not stop within {self._shutdown_timeout:g} s, "
                    f"while reconciling {', '.join(keys)}"
                )
            )

    def _run_stop_callbacks(self) -> None:
        for callback in reversed(self.stop_callbacks):
            self._bounded("callback", callback)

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

"""Notices a watch that has gone silent, by a version that it should have shown."""

import threading
from collections.abc import Callable
from typing import Any

from informers._faults import OwnedThread
from informers._reflector import Reflector, precedes
from workqueue import Clock

_PATIENCE_SECONDS = 3.0


class Watchdog:
    """Calls `on_silence` once if the watch stands still while it is behind an expected version."""

    def __init__(
        self, name: str, reflector: Reflector[Any], clock: Clock, on_silence: Callable[[], None]
    ) -> None:
        self.thread = OwnedThread(f"informer-{name}-watchdog", self._run)
        self._reflector, self._clock, self._on_silence = reflector, clock, on_silence
        self._changed = threading.Condition()
        self._expected = ""
        self._stopped = False

    def expect(self, version: str) -> None:
        with self._changed:
            if not self._expected:
                self._expected = version
                self._changed.notify()
            elif precedes(self._expected, version):
                self._expected = version

    def stop(self) -> None:
        with self._changed:
            self._stopped = True
            self._changed.notify()

    def _run(self) -> None:
        while self._wait_for_silence():
            self._on_silence()

    def _wait_for_silence(self) -> bool:
        with self._changed:
            while not self._stopped:
                reached = self._reflector.version
                if not precedes(reached, self._expected):
                    self._expected = ""
                    self._changed.wait()
                    continue
                self._clock.wait_until(self._changed, self._clock.monotonic() + _PATIENCE_SECONDS)
                if self._reflector.version == reached and not self._stopped:
                    # Only once: no watch ever shows an object that its selector leaves out.
                    self._expected = ""
                    return True
            return False

"""The controller of one trial: restarted as a kubelet would, and watched until it is quiet."""

import time
from collections.abc import Callable

from kubeclient import Client

from ._cleanup import expire_leases
from ._process import Process
from ._proxy import TrialProxy

_TICK = 0.02
_MOST_EXITS = 4
_FIRST_BACKOFF = 0.05
# Time in which the controller computes or awaits an answer counts for little. It counts for
# something, so that one which polls without a pause still goes quiet.
_BUSY_WEIGHT = 0.1
# These three are in units of `quiet`.
_PAUSE = 0.2
_LATEST_RESYNC = 4
_LONGEST_HOLD = 12


class CrashLoop(Exception):
    """The command keeps exiting. The message is a sentence that says so."""


class Controller:
    """Nothing happens to it between calls of `tick`, except that the proxy may `kill` it."""

    def __init__(
        self, start: Callable[[], Process], proxy: TrialProxy, client: Client, quiet: float
    ) -> None:
        self._start = start
        self._proxy = proxy
        self._client = client
        self._quiet = quiet
        self._process: Process | None = None
        self._start_at = 0.0
        self._killed = False
        self._exits = 0  # In a row, with no write and no quiet time between them.
        self._writes_at_exit = 0
        self._idle = 0.0
        self._activity = 0
        self._ticked_at = time.monotonic()
        self._held_since: float | None = None
        self._resynced = False

    def has_started(self) -> bool:
        return self._is_idle_for(_PAUSE * self._quiet)

    def is_quiet(self) -> bool:
        return self._is_idle_for(self._quiet) and not self._proxy.holding

    def expect_work(self) -> None:
        """Starts the quiet time anew."""
        self._idle = 0.0

    def kill(self) -> None:
        self._killed = True
        if process := self._process:
            process.kill()

    def close(self) -> None:
        if self._process:
            self._process.kill()

    def tick(self) -> None:
        time.sleep(_TICK)
        now = time.monotonic()
        # While this thread was kept from the CPU, the controller may have been too.
        elapsed, self._ticked_at = min(now - self._ticked_at, 3 * _TICK), now
        if self._process is None:
            # A write of the dead process must not be overtaken by the reads of the next.
            if now >= self._start_at and not self._proxy.in_flight:
                expire_leases(self._client, self._proxy.forget_process())
                self._killed = False
                self._process = self._start()
        elif (status := self._process.exit_status()) is not None:
            self._process.kill()
            self._process = None
            self._after_exit(status)
        elif self._activity != (activity := self._proxy.activity):
            self._activity, self._idle = activity, 0.0
        else:
            is_busy = self._proxy.in_flight or self._process.is_busy()
            self._idle += elapsed * _BUSY_WEIGHT if is_busy else elapsed
        if self._is_idle_for(self._quiet):
            self._exits = 0
        if self._proxy.holding:
            self._advance_hold(now)

    def _is_idle_for(self, seconds: float) -> bool:
        is_up = self._process is not None and not self._killed and self._proxy.is_in_use
        return is_up and self._activity == self._proxy.activity and self._idle >= seconds

    def _after_exit(self, status: int) -> None:
        self._idle = 0.0
        if self._killed:
            return
        ending = f"with status {status}" if status >= 0 else f"on signal {-status}"
        self._proxy.history.note(f"the command exits {ending}")
        if not self._proxy.requests:
            raise CrashLoop(f"The command exited {ending} before it had asked for any resource.")
        writes = len(self._proxy.writes.stored)
        self._exits = self._exits + 1 if writes == self._writes_at_exit else 1
        self._writes_at_exit = writes
        if self._exits == _MOST_EXITS:
            raise CrashLoop(
                f"The command exited {_MOST_EXITS} times in a row, the last time {ending}. "
                "A controller must keep running."
            )
        self._start_at = time.monotonic() + _FIRST_BACKOFF * 2**self._exits

    def _advance_hold(self, now: float) -> None:
        """The resync waits for the reconcile that wrote, and the release for those that follow."""
        self._held_since = self._held_since or now
        held = (now - self._held_since) / self._quiet
        if not self._resynced:
            if self._is_idle_for(_PAUSE * self._quiet) or held > _LATEST_RESYNC:
                self._proxy.resync()
                self._resynced = True
                self.expect_work()
        elif self._is_idle_for(self._quiet) or held > _LONGEST_HOLD:
            self._proxy.release()
            self.expect_work()

"""What happens when code that the informer calls, or a thread that it owns, fails."""

import math
import sys
import threading
import traceback
from collections.abc import Callable
from typing import TYPE_CHECKING

from workqueue import Clock

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger

_QUIET_SECONDS = 10.0


def logger() -> "FilteringBoundLogger":
    """structlog is slow to import, so that waits until an informer starts."""
    import structlog

    log: FilteringBoundLogger = structlog.get_logger("informers")
    return log


class FaultLog:
    """Logs the exceptions of one callback, but not 20,000 times when it fails on every object."""

    def __init__(self, clock: Clock, event: str, **context: str) -> None:
        self._clock = clock
        self._event = event
        self._context = context
        self._quiet_until = -math.inf
        self._suppressed = 0

    def record(self, key: str) -> None:
        """Call it under `except BaseException`. Threads that race may log an extra line.

        That is for the likes of asyncio's CancelledError. A request to exit is raised again.
        """
        if isinstance(error := sys.exception(), SystemExit | KeyboardInterrupt):
            raise error
        now = self._clock.monotonic()
        if now < self._quiet_until:
            self._suppressed += 1
            return
        log_exception(self._event, key=key, suppressed=self._suppressed, **self._context)
        self._quiet_until = now + _QUIET_SECONDS
        self._suppressed = 0


def log_routine(event: str, **context: object) -> None:
    import structlog

    # Left unconfigured, structlog prints every level into the host program's standard output.
    if structlog.is_configured():
        logger().debug(event, **context)


def log_exception(event: str, **context: object) -> None:
    # As text: given `exc_info`, structlog's default renderer prints local variables, and here
    # those can be the contents of a Secret.
    logger().error(event, exception=traceback.format_exc(), **context)


class OwnedThread(threading.Thread):
    """A thread whose death is recorded, for the liveness probe."""

    def __init__(self, name: str, work: Callable[[], None]) -> None:
        # A daemon, because a handler that never returns must not keep the process from exiting.
        super().__init__(name=name, daemon=True)
        self._work = work
        self.died = False

    def run(self) -> None:
        try:
            self._work()
        except BaseException:
            self.died = True
            log_exception("informer thread died", thread=self.name)

    def finish(self, timeout: float) -> bool:
        """Waits for the end, unless the caller is this very thread. False if time ran out."""
        if self is threading.current_thread() or not self.is_alive():
            return True
        self.join(max(timeout, 0.0))
        return not self.is_alive()

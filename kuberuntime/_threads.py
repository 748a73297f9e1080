"""Starting threads, and waiting for them without ever hanging."""

import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable

from kuberuntime._log import log

# How often a wait that has several reasons to end looks at them. This and the shutdown bounds are
# in real time: a fake clock that nobody advances must not be able to hang a shutdown.
POLL_SECONDS = 0.05
# For a thread that was interrupted and runs only our own code, and so is about to end.
_EXIT_SECONDS = 5.0


def spawn(name: str, target: Callable[[], object]) -> threading.Thread:
    """Starts a daemon thread, so that one that is stuck cannot keep the process alive."""

    def run() -> None:
        try:
            target()
        except BaseException:
            log.error("thread died", thread=name, exception=traceback.format_exc())

    thread = threading.Thread(target=run, name=name, daemon=True)
    thread.start()
    return thread


def join_all(threads: Iterable[threading.Thread], timeout: float = _EXIT_SECONDS) -> list[str]:
    """Waits `timeout` seconds in all. Logs where the remaining threads are, and names them."""
    deadline = time.monotonic() + timeout
    stuck = []
    for thread in threads:
        # Short waits, because only a main thread that wakes up runs signal handlers.
        while thread.is_alive() and time.monotonic() < deadline:
            thread.join(POLL_SECONDS)
        if thread.is_alive():
            stuck.append(thread.name)
            frame = sys._current_frames().get(thread.ident or 0)
            stack = "".join(traceback.format_stack(frame)) if frame else ""
            log.error("thread did not stop in time", thread=thread.name, stack=stack)
    return stuck

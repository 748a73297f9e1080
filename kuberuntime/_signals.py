"""Turning SIGTERM and SIGINT into a flag.

Python runs a handler on the main thread, between any two bytecodes. So the handler takes no lock:
the code it interrupts may hold that very lock. And the kernel may deliver the signal to another
thread, which does not wake the main one, so whoever reads the flag must poll it.
"""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType


class StopSignal:
    """Holds the first signal. A second one ends the process at once."""

    received: int | None = None

    def handle(self, number: int, _frame: FrameType | None) -> None:
        if self.received is not None:
            # Not the default action: the kernel ignores that for a container's first process.
            os._exit(128 + number)
        self.received = number


@contextmanager
def catch_stop_signals() -> Iterator[StopSignal]:
    """Catches the signals for the length of the block. Off the main thread, catches nothing."""
    stop = StopSignal()
    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGTERM, signal.SIGINT) if on_main else ()
    previous = {number: signal.signal(number, stop.handle) for number in numbers}
    try:
        yield stop
    finally:
        for number, handler in previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

"""SIGTERM and SIGINT.

It is in this package because a command must catch them before its slow imports.
"""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FrameType


@contextmanager
def on_stop_signal(handler: Callable[[int], object]) -> Iterator[None]:
    """In the block, the first signal calls `handler(number)`, and a second ends the process.

    The handler runs on the main thread, between any two bytecodes. So it must take no lock, not
    even by setting an Event: the code it interrupts may hold that very lock. And the kernel may
    deliver the signal to another thread, which does not wake the main one, so that must poll
    rather than block. Off the main thread, nothing is caught.
    """
    first = True

    def handle(number: int, _frame: FrameType | None) -> None:
        nonlocal first
        if not first:
            # Not the default action: the kernel ignores that for a container's first process.
            os._exit(128 + number)
        first = False
        handler(number)

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    previous = {number: signal.signal(number, handle) for number in numbers}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)

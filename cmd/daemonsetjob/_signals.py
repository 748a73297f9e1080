"""Ctrl-C and SIGTERM.

A handler runs between any two bytecodes of the main thread, so none here takes a lock. And the
kernel may hand the signal to another thread, so the main thread polls rather than blocks.
"""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import typer

_POLL_SECONDS = 0.05


class Interruption:
    """Remembers the first signal, for the command to act on. A second ends the process at once."""

    def __init__(self) -> None:
        self.received: int | None = None
        self._at_once = False

    def check(self) -> None:
        """Ends the command, with the code that a shell expects, if a signal has come."""
        if self.received is not None:
            raise typer.Exit(128 + self.received)

    def wait(self) -> None:
        """Returns once a signal has come."""
        while self.received is None:
            time.sleep(_POLL_SECONDS)

    @contextmanager
    def at_once(self) -> Iterator[None]:
        """For a long call that cannot poll, and that cleans up after a KeyboardInterrupt."""
        try:
            self._at_once = True
            self.check()
            yield
        except BaseException:
            # Code that was cut off at an arbitrary point may turn the interrupt into any error.
            if self.received is None:
                raise
        finally:
            self._at_once = False
        self.check()

    def handle(self, number: int) -> None:
        if self.received is not None:
            os._exit(128 + number)
        self.received = number
        if self._at_once:
            raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[Interruption]:
    interruption = Interruption()
    with on_stop_signal(interruption.handle):
        yield interruption


@contextmanager
def on_stop_signal(handler: Callable[[int], object]) -> Iterator[None]:
    on_main = threading.current_thread() is threading.main_thread()
    previous = {
        number: signal.signal(number, lambda received, _frame: handler(received))
        for number in ((signal.SIGINT, signal.SIGTERM) if on_main else ())
    }
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)

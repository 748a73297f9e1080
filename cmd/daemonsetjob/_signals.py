"""What a command does about Ctrl-C and SIGTERM, by the rules of `on_stop_signal`."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from workqueue import on_stop_signal as on_stop_signal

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
        self.received = number
        if self._at_once:
            raise KeyboardInterrupt


@contextmanager
def interruptible() -> Iterator[Interruption]:
    interruption = Interruption()
    with on_stop_signal(interruption.handle):
        yield interruption

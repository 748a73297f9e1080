"""What the steps of one operation share: its deadline, its threads and its way to stop."""

import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Self, TypeVar

from kubeclient import Cancellation, Cancelled, Client
from kubeinstall._errors import InstallError, WaitTimeout
from kubeinstall._model import Outcome, Progress, Status

T = TypeVar("T")
R = TypeVar("R")

# No wait blocks for longer, since a signal that reaches another thread does not wake the main one.
TICK = 0.1


class Operation:
    """Leaving the block ends every request and thread that the operation started."""

    def __init__(
        self,
        client: Client,
        timeout: float | None,
        progress: Progress | None,
        cancel: Cancellation | None,
        concurrency: int = 1,
    ) -> None:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be None or at least 0, got {timeout}")
        self.client = client
        self.cancel = Cancellation()
        self.outcomes: list[Outcome] = []
        self.callbacks = threading.Lock()
        """Held around the user's hooks and progress callback, so that those need no locks."""
        self._timeout = timeout
        self._started = time.monotonic()
        self._progress = progress
        self._concurrency = concurrency
        self._threads: list[threading.Thread] = []
        self._withdraw = cancel.on_cancel(self.cancel.cancel) if cancel else lambda: None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._withdraw()
        self.cancel.cancel()
        for thread in self._threads:
            while thread.is_alive():
                thread.join(TICK)
        if isinstance(error, InstallError):
            error.outcomes = tuple(self.outcomes)

    def spawn(self, name: str, target: Callable[[], None]) -> None:
        """`target` must return soon after `cancel` fires."""
        thread = threading.Thread(target=target, name=f"kubeinstall-{name}", daemon=True)
        self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
        thread.start()

    def report(self, event: Outcome | Status) -> None:
        with self.callbacks:
            if isinstance(event, Outcome):
                self.outcomes.append(event)
            if self._progress is not None:
                self._progress(event)

    def check(self, pending: Sequence[Status]) -> None:
        """Raises if there is to be no more waiting for `pending`."""
        if self.cancel.cancelled:
            raise Cancelled("the operation was cancelled")
        if self._timeout is not None and time.monotonic() - self._started >= self._timeout:
            raise WaitTimeout(self._timeout, pending)

    def each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Runs concurrently. After an error nothing more starts, and what has started ends."""
        errors: list[Exception] = []
        results: dict[int, R] = {}

        def attempt(index: int) -> None:
            try:
                if not errors:
                    results[index] = action(items[index])
            except Exception as error:
                errors.append(error)

        with ThreadPoolExecutor(self._concurrency, "kubeinstall-worker") as pool:
            try:
                futures = [pool.submit(attempt, index) for index in range(len(items))]
                while wait(futures, TICK).not_done:
                    pass
            except BaseException:
                self.cancel.cancel()
                raise
        if errors:
            raise errors[0]
        for future in futures:
            future.result()  # A hook may have raised SystemExit.
        return [results[index] for index in range(len(items))]

"""How any cache of Pods is measured."""

import ctypes
import gc
import os
import time
from abc import ABC, abstractmethod

from benchmarks.memory import peak_mb, resident_mb

_POLL_SECONDS = 0.02


class Cache(ABC):
    """A subclass's constructor connects and reads one Pod, so that lazy imports are over."""

    def __init__(self) -> None:
        self.added = 0
        self.updated = 0
        self.import_mb = 0.0
        self.failure: object = None

    @abstractmethod
    def start(self) -> None:
        """Begins to list and watch in the background, calling `on_add` and `on_update`."""

    @abstractmethod
    def size(self) -> int: ...

    def on_add(self, *_: object) -> None:
        self.added += 1

    def on_update(self, *_: object) -> None:
        self.updated += 1

    def on_failure(self, failure: object) -> None:
        self.failure = failure

    def fill(self, pods: int, limit: float) -> dict[str, float]:
        import_cpu, self.import_mb = time.process_time(), _held_mb()
        cpu, began = time.process_time(), time.monotonic()
        self.start()
        while self.added < pods and time.monotonic() - began < limit:
            self._pause()
        cpu, wall, objects = time.process_time() - cpu, time.monotonic() - began, self.size()
        held = _held_mb()
        return {
            "objects": objects,
            "cpu": cpu,
            "wall": wall,
            "held_mb": held - self.import_mb,
            "peak_mb": peak_mb(os.getpid()) - self.import_mb,
            "import_cpu": import_cpu,
            "import_mb": self.import_mb,
        }

    def await_updates(self, count: int) -> tuple[int, float]:
        """Returns the updates handled, and the CPU used, since the process began."""
        while self.updated < count:
            self._pause()
        return self.updated, time.process_time()

    def _pause(self) -> None:
        if self.failure is not None:
            raise RuntimeError(f"the cache failed: {self.failure!r}")
        time.sleep(_POLL_SECONDS)


def _held_mb() -> float:
    """Nobody is charged for garbage, or for free pages that glibc can give back."""
    gc.collect()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
    return resident_mb(os.getpid())

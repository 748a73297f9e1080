"""Imports the classes of the built-in kinds."""

import os
import time
from importlib import import_module

from benchmarks.memory import resident_mb


class Importer:
    def __init__(self) -> None:
        import_module("kubeclient")

    def measure(self) -> tuple[float, float]:
        """Returns the seconds and the megabytes that it adds."""
        memory, began = resident_mb(os.getpid()), time.perf_counter()
        import_module("kubetypes.core.v1")
        import_module("kubetypes.apps.v1")
        return time.perf_counter() - began, resident_mb(os.getpid()) - memory

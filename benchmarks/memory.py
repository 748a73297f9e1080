"""Resident memory, as Linux counts it."""

import re
from pathlib import Path


def resident_mb(pid: int) -> float:
    return _status_mb(pid, "VmRSS")


def peak_mb(pid: int) -> float:
    """Not `ru_maxrss`, which starts at the size of the parent process."""
    return _status_mb(pid, "VmHWM")


def reset_peak() -> None:
    """This process's peak becomes its present size."""
    Path("/proc/self/clear_refs").write_text("5")


def _status_mb(pid: int, field: str) -> float:
    (kib,) = re.findall(rf"^{field}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text(), re.M)
    return int(kib) * 1024 / 1e6

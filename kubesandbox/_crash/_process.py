"""One run of the command, with every process that it starts."""

import os
import signal
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, NamedTuple

from .._errors import SandboxError

# It leads the process group, and kills it when its input closes: even if we get SIGKILL.
_GUARD = ["/bin/sh", "-c", "trap '' HUP INT TERM; read line; kill -s KILL 0"]
_PROC = Path("/proc")
_DEATH_TIMEOUT = 10.0


class _Stat(NamedTuple):
    state: str
    parent: int
    group: int


class Process:
    """Without Linux's /proc it knows only the process group, and is never found busy."""

    def __init__(
        self,
        command: Sequence[str | os.PathLike[str]],
        env: Mapping[str, str],
        cwd: str | os.PathLike[str] | None,
        output: IO[bytes],
    ) -> None:
        self._lock = threading.Lock()
        self._members: set[int] = set()
        self._strangers: set[int] = set()
        self._killed = False
        self._guard = subprocess.Popen(_GUARD, stdin=subprocess.PIPE, process_group=0)
        try:
            self._main = subprocess.Popen(
                command,
                env=env,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
            )
        except BaseException as error:
            self._guard.communicate()
            if isinstance(error, OSError):
                raise SandboxError(f"cannot run {command[0]}: {error}") from error
            raise
        self._members.add(self._main.pid)

    def exit_status(self) -> int | None:
        return self._main.poll()

    def is_busy(self) -> bool:
        """Whether any thread computes or waits for a CPU, as it does on a loaded machine."""
        with self._lock:
            members = self._scan()
        for pid in members:
            with suppress(OSError):
                for thread in (_PROC / str(pid) / "task").iterdir():
                    if (stat := _stat(thread)) and stat.state in "RD":
                        return True
        return False

    def kill(self) -> None:
        """Returns when all of them are dead. Any thread may call it, any number of times."""
        with self._lock:
            if self._killed:
                return
            members = self._scan()  # Before the kill, which parts children from their parents.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            self._main.kill()
            deadline = time.monotonic() + _DEATH_TIMEOUT
            while members and time.monotonic() < deadline:
                for pid in members:
                    with suppress(ProcessLookupError, PermissionError):
                        os.kill(pid, signal.SIGKILL)
                time.sleep(0.002)
                members = [pid for pid in self._scan() if _is_alive(pid)]
            self._main.wait()
            self._guard.communicate()
            self._killed = True

    def _scan(self) -> list[int]:
        """Returns the group's processes and their descendants, which may have left the group."""
        names = (each.name for each in _PROC.iterdir()) if _PROC.is_dir() else ()
        present = {int(name) for name in names if name.isdigit()}
        self._members &= present
        self._strangers &= present
        for pid in sorted(present - self._members - self._strangers):
            if stat := _stat(_PROC / str(pid)):
                is_ours = stat.group == self._guard.pid or stat.parent in self._members
                (self._members if is_ours else self._strangers).add(pid)
        return list(self._members)


def _is_alive(pid: int) -> bool:
    stat = _stat(_PROC / str(pid))
    return stat is not None and stat.state not in "ZX"


def _stat(folder: Path) -> _Stat | None:
    try:
        state, parent, group, *_ = (folder / "stat").read_bytes().rpartition(b")")[2].split()
    except (OSError, ValueError):
        return None
    return _Stat(state.decode(), int(parent), int(group))

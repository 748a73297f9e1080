"""Owns the sandbox's folder and processes, and removes them when its parent is gone.

It reads one JSON request a line and answers each with one line. Being a process apart, it also
cleans up after a parent that got SIGKILL. It imports only the standard library.
"""

import contextlib
import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

_PR_SET_PDEATHSIG = 1


def _die_with_supervisor() -> None:
    # The signal follows the spawning thread, which is safe here: this process has only one.
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


class _Children:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def handle(self, request: dict[str, Any]) -> dict[str, Any]:
        self.kill(request.get("kill", []))
        for name, command in request.get("spawn", {}).items():
            try:
                self._spawn(name, command)
            except OSError as error:
                return {"error": f"cannot run {command[0]}: {error.strerror}"}
        statuses = {name: process.poll() for name, process in self._processes.items()}
        return {"exited": {name: code for name, code in statuses.items() if code is not None}}

    def _spawn(self, name: str, command: list[str]) -> None:
        with (self._folder / f"{name}.log").open("ab") as log:
            self._processes[name] = subprocess.Popen(
                command,
                cwd=self._folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                preexec_fn=_die_with_supervisor,
            )

    def kill(self, names: list[str] | None = None) -> None:
        # Nothing here is worth a graceful shutdown, which takes the API server up to a minute.
        chosen = list(self._processes) if names is None else names
        doomed = [self._processes.pop(name) for name in chosen if name in self._processes]
        for process in doomed:
            process.kill()
        for process in doomed:
            process.wait()


def _answer(message: dict[str, Any]) -> None:
    os.write(sys.stdout.fileno(), json.dumps(message).encode() + b"\n")


def main() -> None:
    parent, root = int(sys.argv[1]), sys.argv[2]
    wake, waker = os.pipe()
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # The parent's mask is inherited.

    try:
        folder = Path(tempfile.mkdtemp(prefix="kubesandbox-", dir=root))
    except OSError as error:
        _answer({"error": f"cannot make a folder in {root}: {error.strerror}"})
        return
    children = _Children(folder)
    try:
        with contextlib.suppress(BrokenPipeError):
            _answer({"folder": str(folder)})
            # A fork of the parent keeps the pipe open, so its end alone is not enough.
            while os.getppid() == parent:
                ready, _, _ = select.select([sys.stdin.fileno(), wake], [], [], 0.5)
                if wake in ready:
                    break
                if ready:
                    if not (line := sys.stdin.readline()).endswith("\n"):
                        break
                    _answer(children.handle(json.loads(line)))
    finally:
        children.kill()
        shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    main()

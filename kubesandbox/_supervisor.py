"""The parent's handle on the supervisor process."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import threading
from pathlib import Path
from typing import Any

from ._errors import SandboxError

_SHARED_MEMORY = Path("/dev/shm")
_ROOMY = 4 << 30


class Supervisor:
    """A private folder and named processes that all end with `close`, or with this program."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        script = Path(__file__).with_name("_supervisor_main.py")
        # Its own session keeps Ctrl-C away, so the parent can still use the cluster to wind down.
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(os.getpid()), _scratch()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=_environment(),
            start_new_session=True,
        )
        self._made: Path | None = None
        try:
            self.folder = self._made = Path(self._exchange(None)["folder"])
        except BaseException:
            self.close()
            raise

    def spawn(self, name: str, command: list[str]) -> None:
        """Starts a process, in place of any earlier one of that name."""
        self._exchange({"kill": [name], "spawn": {name: command}})

    def kill(self, *names: str) -> None:
        self._exchange({"kill": names})

    def check(self) -> None:
        """Raises, with the end of its log, if a process has exited."""
        for name, status in self._exchange({})["exited"].items():
            raise SandboxError(f"{name} exited with status {status}: {self.log_tail(name)}")

    def log_tail(self, name: str) -> str:
        lines = (self.folder / f"{name}.log").read_text(errors="replace").strip().splitlines()
        return "\n".join(line[:400] for line in lines[-5:])

    def close(self) -> None:
        self._process.terminate()
        self._process.wait()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with contextlib.suppress(BrokenPipeError):
                pipe.close()
        if self._made is not None:  # Only a supervisor that was killed leaves it.
            shutil.rmtree(self._made, ignore_errors=True)

    def _exchange(self, request: dict[str, Any] | None) -> dict[str, Any]:
        requests, answers = self._process.stdin, self._process.stdout
        assert requests is not None
        assert answers is not None
        with self._lock:
            try:
                if request is not None:
                    requests.write(json.dumps(request).encode() + b"\n")
                    requests.flush()
                answer: dict[str, Any] = json.loads(answers.readline())
            except (OSError, ValueError) as error:
                raise SandboxError("the sandbox's processes have been stopped") from error
        if "error" in answer:
            raise SandboxError(answer["error"])
        return answer


def _scratch() -> str:
    """Prefers memory, which spares etcd the disk, unless the user has chosen a place."""
    if (
        "TMPDIR" not in os.environ
        and os.access(_SHARED_MEMORY, os.W_OK)
        and shutil.disk_usage(_SHARED_MEMORY).free >= _ROOMY
    ):
        return str(_SHARED_MEMORY)
    return tempfile.gettempdir()


def _environment() -> dict[str, str]:
    """Leaves out what would point the programs at a proxy, another cluster or other settings."""
    return {
        name: value
        for name, value in os.environ.items()
        if not name.lower().endswith("_proxy") and not name.startswith(("KUBE", "ETCD_"))
    }

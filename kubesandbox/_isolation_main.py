"""Holds the user, network, mount and PID namespaces that all real nodes live in.

Standard input is a socket. A request is one JSON message, with the socket for its answer and
perhaps a file. The first process only watches the parent. The second is PID 1 and serves, so when
it ends, the kernel ends every node and frees their disks.

Once it has changed ids it may be unable to read Python's own files: nothing is imported later.
"""

import array  # noqa: F401  (socket.send_fds imports it at its first call.)
import contextlib
import errno
import json
import os
import select
import shutil
import signal
import socket
import subprocess
import sys
import time
import warnings  # noqa: F401  (As does os.get_exec_path.)
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from . import _boot, _linux
from ._boot import STORE, disk

_POLL_SECONDS = 0.1

Answer = tuple[Any, int | None]  # A value, and a file descriptor to give away.


class _Server:
    """Each public method is a request."""

    def __init__(self) -> None:
        self._running: dict[int, int] = {}  # From a node's number to its first process.
        self._file = -1  # Of the present request.

    def new_socket(self, number: int | None) -> Answer:
        if number is None:
            return None, socket.socket().detach()
        if number not in self._running:
            raise OSError(errno.EHOSTDOWN, "the node is down")
        with _linux.visiting(self._running[number], "net"):
            return None, socket.socket().detach()

    def store(self, path: str) -> Answer:
        partial_copy = STORE / "partial"
        with open(self._file, "rb", closefd=False) as source, partial_copy.open("wb") as copy:
            shutil.copyfileobj(source, copy)
        partial_copy.chmod(0o755)
        (STORE / path).parent.mkdir(exist_ok=True)
        partial_copy.rename(STORE / path)
        return None, None

    def prepare(self) -> Answer:
        _boot.prepare()
        return None, None

    def write(self, number: int, files: dict[str, str]) -> Answer:
        for path, text in files.items():
            (disk(number) / path).parent.mkdir(parents=True, exist_ok=True)
            (disk(number) / path).write_bytes(text.encode())
        return None, None

    def destroy(self, number: int) -> Answer:
        self.power_off(number)
        shutil.rmtree(disk(number), ignore_errors=True)
        return None, None

    def power_on(self, number: int) -> Answer:
        if number not in self._running:
            self._running[number] = _boot.boot(number)
        return None, None

    def power_off(self, number: int) -> Answer:
        if (pid := self._running.pop(number, None)) is not None:
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
        return None, None

    def is_on(self, number: int) -> Answer:
        return number in self._running, None

    def read(self, number: int, path: str) -> Answer:
        self._enter(number)
        return None, os.open(path, os.O_RDONLY | os.O_NONBLOCK)

    def run(self, number: int, command: list[str]) -> Answer:
        self._enter(number)
        result = subprocess.run(command, capture_output=True, env=_boot.ENVIRONMENT)
        return [result.returncode, result.stderr[-2000:].decode(errors="replace")], None

    def _enter(self, number: int) -> None:
        if number in self._running:
            _linux.enter(self._running[number], "pid", "net", "uts", "ipc", "mnt")
        else:
            os.chroot(disk(number))
        os.chdir("/")

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                for number in [n for n, pid in self._running.items() if pid == ended[0]]:
                    del self._running[number]
                    # This is how the kernel reports a reboot from inside a PID namespace.
                    if os.waitstatus_to_exitcode(ended[1]) == -signal.SIGHUP:
                        self.power_on(number)

    def _serve(self, requests: socket.socket) -> None:
        while True:
            self._reap()
            if not select.select([requests], [], [], _POLL_SECONDS)[0]:
                continue
            message, files, _, _ = socket.recv_fds(requests, 1 << 17, 2)
            if not message:
                return
            for file in files:
                os.set_inheritable(file, False)
            name, *args = json.loads(message)
            self._file = files[-1]
            action = partial(getattr(self, name), *args)
            if name not in ("read", "run"):
                _answer(files[0], action)
            elif os.fork() == 0:  # These enter a node, and may take long.
                try:
                    _answer(files[0], action)
                finally:
                    os._exit(0)
            for file in files:
                os.close(file)


def _answer(to: int, action: Callable[[], Answer]) -> None:
    file = None
    try:
        value, file = action()
        message = {"value": value}
    except (OSError, subprocess.SubprocessError) as error:
        message = {"error": getattr(error, "strerror", None) or str(error)}
        message["errno"] = getattr(error, "errno", None)
    with socket.socket(fileno=os.dup(to)) as peer, contextlib.suppress(OSError):
        socket.send_fds(peer, [json.dumps(message).encode()], [] if file is None else [file])
    if file is not None:
        os.close(file)


def _become_init(requests: socket.socket) -> None:
    _linux.become_root()
    os.umask(0o022)
    os.chdir("/")
    _linux.set_propagation(_linux.MS_PRIVATE)
    _linux.mount("proc", "/proc")
    _linux.mount("tmpfs", STORE, "mode=755")
    requests.send(b"ready")
    _Server()._serve(requests)


def main() -> None:
    parent = int(sys.argv[1])
    requests = socket.socket(fileno=os.dup(0))
    with Path(os.devnull).open("rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])  # The parent's mask is inherited.
    try:
        _linux.unshare(
            _linux.CLONE_NEWUSER | _linux.CLONE_NEWNS | _linux.CLONE_NEWNET | _linux.CLONE_NEWPID
        )
        requests.send(b"unshared")
        if not requests.recv(16):  # The parent has mapped the ids.
            return
        if (init := os.fork()) == 0:
            _become_init(requests)
            return
    except OSError as error:
        requests.send(str(error.strerror).encode())
        return
    requests.close()
    # A fork of the parent keeps the socket open, so its end alone is not enough.
    while os.getppid() == parent:
        if os.waitpid(init, os.WNOHANG)[0]:
            return
        time.sleep(_POLL_SECONDS)
    os.kill(init, signal.SIGKILL)


if __name__ == "__main__":
    main()

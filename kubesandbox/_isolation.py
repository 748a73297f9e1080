"""The parent's handle on the namespaces that real nodes live in."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import IO, Any

from ._errors import SandboxError
from ._images import busybox_archive
from ._net import LOOPBACK, Listener, relay

_IDS = 65536
# For root, who needs no grant: above the ranges that useradd and systemd hand out.
_FIRST_ID_FOR_ROOT = 0x7000_0000
_MOST_NODES = 250
_ID_FILES = {"uid": Path("/etc/subuid"), "gid": Path("/etc/subgid")}


class Isolation:
    """Its root is an id that owns nothing on the host, and its network has no way out."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise SandboxError("real nodes need Linux: use a cluster from kind or minikube instead")
        self._lock = threading.Lock()
        self._numbers: set[int] = set()
        self._requests, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-S", "-P", "-m", f"{__name__}_main", str(os.getpid())],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": str(Path(__file__).parent.parent)},
                start_new_session=True,
            )
        try:
            self._expect(b"unshared")
            for kind in _ID_FILES:
                _map_ids(self._process.pid, kind)
            self._requests.send(b"mapped")
            self._expect(b"ready")
        except BaseException:
            self.close()
            raise

    def _expect(self, word: bytes) -> None:
        if (said := self._requests.recv(4096)) != word:
            raise SandboxError(
                f"real nodes need user namespaces, which this machine refuses ({said.decode()}): "
                "set the sysctl user.max_user_namespaces above 0 and, on Ubuntu, "
                "kernel.apparmor_restrict_unprivileged_userns to 0; a container must be privileged"
            )

    def install(self, programs: Mapping[str, Path]) -> None:
        """Copies the programs in, since the nodes' root may not read the user's folders."""
        for name, path in programs.items():
            with path.open("rb") as file:
                self.call("store", f"bin/{name}", file=file)
        self.call("prepare")
        with tempfile.TemporaryFile() as file:
            file.write(busybox_archive(programs["busybox"]))
            file.seek(0)
            self.call("store", "images/busybox.tar", file=file)

    def serve_api(self, port: int) -> Listener:
        """Leads the nodes' addresses of the API server to this port of the host's loopback."""
        inside = self.new_socket()
        inside.bind(("", 443))  # Both of its addresses. This network has no way out.
        inside.listen(512)
        return Listener("api-relay", partial(relay, socket.socket, (LOOPBACK, port)), inside)

    def close(self) -> None:
        """Returns when no process of any node is left."""
        with contextlib.suppress(OSError):
            self._requests.shutdown(socket.SHUT_RDWR)
        self._requests.close()
        self._process.wait()

    def take_number(self) -> int:
        """A node's number gives it a disk and addresses."""
        with self._lock:
            if len(self._numbers) == _MOST_NODES:
                raise SandboxError(f"a sandbox holds at most {_MOST_NODES} real nodes")
            number = min(set(range(_MOST_NODES)) - self._numbers)
            self._numbers.add(number)
        return number

    def numbers(self) -> list[int]:
        with self._lock:
            return sorted(self._numbers)

    def destroy(self, number: int) -> None:
        self.call("destroy", number)
        with self._lock:
            self._numbers.discard(number)

    def new_socket(self, number: int | None = None) -> socket.socket:
        """Returns a TCP socket of the network between the nodes, or of this node's own."""
        return socket.socket(fileno=self._exchange(["new_socket", number])[1][0])

    def read(self, number: int, path: str) -> bytes:
        [descriptor] = self._exchange(["read", number, path])[1]
        try:
            with open(descriptor, "rb", closefd=False) as file:
                return file.read() or b""
        finally:
            os.close(descriptor)

    def call(self, *request: object, file: IO[bytes] | None = None) -> Any:
        try:
            return self._exchange(list(request), file)[0]
        except OSError as error:
            raise SandboxError(f"the real nodes failed at {request[0]}: {error}") from error

    def _exchange(
        self, request: list[object], file: IO[bytes] | None = None
    ) -> tuple[Any, list[int]]:
        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        with ours:
            with theirs:
                files = [each.fileno() for each in (theirs, file) if each is not None]
                socket.send_fds(self._requests, [json.dumps(request).encode()], files)
            message, received, _, _ = socket.recv_fds(ours, 1 << 16, 1)
        if not message:
            raise ConnectionError("their processes have been stopped")
        answer = json.loads(message)
        if "error" in answer:
            number = answer["errno"]
            raise OSError(number, answer["error"]) if number else OSError(answer["error"])
        return answer["value"], received


def _map_ids(pid: int, kind: str) -> None:
    needed = f"real nodes need a range of {_IDS} spare ids"
    if os.geteuid() == 0:
        try:
            Path(f"/proc/{pid}/{kind}_map").write_text(f"0 {_FIRST_ID_FOR_ROOT} {_IDS}")
        except OSError as error:
            raise SandboxError(
                f"{needed}, which root cannot map here ({error.strerror}): "
                "run outside this container, or in one that has no user namespace of its own"
            ) from error
        return
    if (first := _granted(_ID_FILES[kind])) is None:
        raise SandboxError(
            f"{needed}, and {_ID_FILES[kind]} grants you none: add one with "
            "`sudo usermod --add-subuids 200000-265535 --add-subgids 200000-265535 $USER`"
        )
    if (program := shutil.which(f"new{kind}map")) is None:
        raise SandboxError(f"{needed}, and new{kind}map to map it: install the package uidmap")
    argv = [program, str(pid), "0", str(first), str(_IDS)]
    if (result := subprocess.run(argv, capture_output=True, text=True)).returncode != 0:
        raise SandboxError(f"{needed}: {result.stderr.strip()}")


def _granted(path: Path) -> int | None:
    import pwd  # Not at the top: Windows must get as far as the platform check.

    names = {str(os.geteuid())}
    with contextlib.suppress(KeyError):
        names.add(pwd.getpwuid(os.geteuid()).pw_name)
    for line in path.read_text().splitlines() if path.exists() else ():
        match line.strip().split(":"):
            case [name, first, count] if name in names and int(count) >= _IDS:
                return int(first)
    return None

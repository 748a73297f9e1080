"""The system calls for namespaces that Python 3.11 lacks. It imports only the standard library."""

import ctypes
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

CLONE_NEWNS = 0x0002_0000
CLONE_NEWUTS = 0x0400_0000
CLONE_NEWIPC = 0x0800_0000
CLONE_NEWUSER = 0x1000_0000
CLONE_NEWPID = 0x2000_0000
CLONE_NEWNET = 0x4000_0000

MS_RDONLY = 0x1
MS_REMOUNT = 0x20
MS_BIND = 0x1000
MS_REC = 0x4000
MS_PRIVATE = 0x4_0000
MS_SHARED = 0x10_0000

_MNT_DETACH = 2
_PR_SET_PDEATHSIG = 1
_PR_SET_DUMPABLE = 4
_SIGKILL = 9


def _call(name: str, *args: int | str | Path | None) -> None:
    plain = [os.fsencode(arg) if isinstance(arg, str | Path) else arg for arg in args]
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*plain) != 0:
        number = ctypes.get_errno()
        paths = [str(arg) for arg in args if isinstance(arg, str | Path)]
        raise OSError(number, f"{' '.join([name, *paths])}: {os.strerror(number)}")


def unshare(flags: int) -> None:
    _call("unshare", flags)


def enter(pid: int | str, *kinds: str) -> None:
    """Joins these namespaces of a process. Only later children are in its PID namespace."""
    files = [Path(f"/proc/{pid}/ns/{kind}").open("rb") for kind in kinds]  # noqa: SIM115
    for file in files:
        with file:
            _call("setns", file.fileno(), 0)


@contextmanager
def visiting(pid: int, kind: str) -> Iterator[None]:
    """Joins one namespace of a process for the length of the block."""
    with Path(f"/proc/self/ns/{kind}").open("rb") as own:
        enter(pid, kind)
        try:
            yield
        finally:
            _call("setns", own.fileno(), 0)


def mount(kind: str, target: str | Path, options: str = "") -> None:
    Path(target).mkdir(parents=True, exist_ok=True)
    _call("mount", kind, target, kind, 0, options)


def bind(source: str | Path, target: str | Path, *, read_only: bool = False) -> None:
    if Path(source).is_dir():
        Path(target).mkdir(parents=True, exist_ok=True)
    elif not Path(target).exists():
        Path(target).touch()
    _call("mount", source, target, None, MS_BIND | MS_REC, None)
    if read_only:
        # A user namespace may not clear these, and ST_* and MS_* agree on their numbers.
        kept = os.statvfs(target).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
        _call("mount", None, target, None, MS_REMOUNT | MS_BIND | MS_RDONLY | kept, None)


def set_propagation(kind: int) -> None:
    _call("mount", None, "/", None, MS_REC | kind, None)


def switch_root(folder: Path) -> None:
    """Makes a mount point the root, and leaves no path to the old one."""
    os.chdir(folder)
    _call("pivot_root", ".", ".")
    _call("umount2", ".", _MNT_DETACH)
    os.chdir("/")


def become_root() -> None:
    """Takes the user namespace's id 0, and from then on dies with the parent."""
    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    # A change of ids clears the first, and closes /proc/PID to the process's own user.
    _call("prctl", _PR_SET_PDEATHSIG, _SIGKILL)
    _call("prctl", _PR_SET_DUMPABLE, 1)

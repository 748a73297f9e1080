"""Finds Kubernetes' programs, and fetches them into the user's cache on first use."""

import importlib.util
import os
import platform
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ._errors import SandboxError

DEFAULT_KUBERNETES = "1.34.3"
VERSION_VARIABLE = "DAEMONSETJOB_SANDBOX_KUBERNETES"
BIN_VARIABLE = "DAEMONSETJOB_SANDBOX_BIN"

CONTROL_PLANE = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler")

_FETCH_ATTEMPTS = 3
_FETCH_TIMEOUT = 1800.0
_OTHER_CLUSTER = "use a cluster from kind or minikube instead (--kubeconfig)"


def kubernetes_version(requested: str | None) -> str:
    version = requested or os.environ.get(VERSION_VARIABLE) or DEFAULT_KUBERNETES
    if not re.fullmatch(r"v?\d+\.\d+\.\d+", version):
        source = "" if requested else f"{VERSION_VARIABLE}: "
        raise SandboxError(
            f"{source}{version!r} is not a Kubernetes version such as {DEFAULT_KUBERNETES}"
        )
    return version.removeprefix("v")


def provided(name: str) -> Path | None:
    """The program in the user's own folder, if there is one."""
    if folder := os.environ.get(BIN_VARIABLE):
        path = Path(folder).absolute() / name
        if path.is_file() and os.access(path, os.X_OK):
            return path
    return None


def find_program(name: str, kubernetes: str, *, fetch_rest: bool = False) -> Path:
    """With `fetch_rest`, the user's own folder need not hold every program."""
    folder, specs = _packages(name, kubernetes)
    if (path := provided(name)) is not None:
        return path
    if (override := os.environ.get(BIN_VARIABLE)) and not fetch_rest:
        raise SandboxError(f"{BIN_VARIABLE} is {override!r}, which has no executable {name}")

    return fetched(name, folder, specs)


def fetched(name: str, folder: str, specs: list[str]) -> Path:
    """Returns a program of these conda-forge packages, from that folder of the cache."""
    _check_platform()
    prefix = cache() / folder
    path = prefix / "bin" / name
    if not path.exists():
        if importlib.util.find_spec("rattler") is None:
            raise SandboxError(
                f"fetching {name} needs py-rattler: install the extra `sandbox`, "
                f"or set {BIN_VARIABLE} to a folder that holds the program"
            )
        try:
            prefix.parent.mkdir(parents=True, exist_ok=True)
            with locked(prefix.with_name(f"{folder}.lock")) as lock:
                if not path.exists():
                    _install(prefix, specs, lock)
        except OSError as error:
            raise SandboxError(f"cannot fill the cache {prefix.parent}: {error}") from error
    return path


def _packages(name: str, kubernetes: str) -> tuple[str, list[str]]:
    """Returns the cache folder of a program, and the packages that fill it."""
    if name in (*CONTROL_PLANE, "kubelet", "kube-proxy"):
        return f"control-plane-{kubernetes}", [f"kubernetes-server=={kubernetes}", "etcd==3.4.16"]
    if name == "kubectl":
        return f"kubectl-{kubernetes}", [f"kubernetes-client=={kubernetes}"]
    if name == "helm":
        return "helm-4", ["kubernetes-helm 4.*"]
    known = ", ".join([*CONTROL_PLANE, "kubectl", "helm"])
    raise SandboxError(f"the sandbox has no program {name!r}, only {known}")


def _check_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if (system, machine) != ("Linux", "x86_64"):
        raise SandboxError(
            f"the sandbox fetches its programs for Linux on x86_64 only, not {system} on "
            f"{machine}: {_OTHER_CLUSTER}, or set {BIN_VARIABLE} to a folder of your own builds"
        )


def cache() -> Path:
    root = os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache"
    return Path(root).absolute() / "daemonsetjob"


@contextmanager
def locked(path: Path) -> Iterator[int]:
    import fcntl  # Not at the top: Windows must get as far as the platform check.

    with path.open("w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            print(f"Waiting for another process to fetch {path.stem}", file=sys.stderr)
            fcntl.flock(file, fcntl.LOCK_EX)
        yield file.fileno()


def _install(prefix: Path, specs: list[str], lock: int) -> None:
    """Builds `prefix` aside and renames it into place, so it is complete or absent."""
    staging = prefix.with_name(f"{prefix.name}.partial")
    wanted = " and ".join(spec.replace("==", " ") for spec in specs)
    print(f"Fetching {wanted} from conda-forge, once, into {prefix}", file=sys.stderr, flush=True)
    try:
        for _ in range(_FETCH_ATTEMPTS):
            shutil.rmtree(staging, ignore_errors=True)
            failure = _fetch(staging, specs, lock)
            if failure is None:
                shutil.rmtree(prefix, ignore_errors=True)
                (staging / "prefix").rename(prefix)
                return
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    raise SandboxError(
        f"cannot fetch {wanted} from conda-forge: {failure} "
        f"(set {BIN_VARIABLE} to a folder that holds the programs, or {_OTHER_CLUSTER})"
    )


def _fetch(staging: Path, specs: list[str], lock: int) -> str | None:
    """Returns why the download failed, or None."""
    script = Path(__file__).with_name("_fetch_main.py")
    # The child shares the lock, so nobody reuses `staging` while an orphan still writes to it.
    with subprocess.Popen(
        [sys.executable, "-P", script, staging, *specs],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
        pass_fds=[lock],
        start_new_session=True,
    ) as child:
        try:
            status = child.wait(_FETCH_TIMEOUT)
        except subprocess.TimeoutExpired:
            return f"not done after {_FETCH_TIMEOUT:.0f} s"
        finally:
            child.kill()
            child.wait()
        assert child.stdout is not None
        return None if status == 0 else child.stdout.read().strip() or f"exit status {status}"

"""Finds the programs of a real node. What is not installed is unpacked from Debian's packages."""

import os
import re
import subprocess
import sys
import tempfile
from os import get_exec_path
from pathlib import Path

from ._errors import SandboxError
from ._programs import BIN_VARIABLE, cache, find_program, locked, provided

_PACKAGES = {
    "containerd": "containerd",
    "containerd-shim-runc-v2": "containerd",
    "ctr": "containerd",
    "runc": "runc",
    "ptp": "containernetworking-plugins",
    "host-local": "containernetworking-plugins",
    "loopback": "containernetworking-plugins",
    "busybox": "busybox-static",
    "nft": "nftables",
}
_FOLDERS = ("usr/bin", "usr/sbin", "bin", "usr/lib/cni", "usr/libexec/cni", "opt/cni/bin")
_SYSTEM = Path("/")
_APT_GET = "apt-get"
_FETCH_TIMEOUT = 600.0


def find_node_programs(kubernetes: str) -> dict[str, Path]:
    programs = {}
    for name, package in _PACKAGES.items():
        unpacked = cache() / f"debian-{package}"
        if (path := _find(name, unpacked)) is None:
            failure = _unpack(package, unpacked)
            if (path := _find(name, unpacked)) is None:
                packages = " ".join(dict.fromkeys(_PACKAGES.values()))
                raise SandboxError(
                    f"real nodes need {name}, which is not installed and could not be fetched "
                    f"({failure}): install the packages {packages}, or put it in {BIN_VARIABLE}"
                )
        programs[name] = path
        if path.is_relative_to(unpacked):
            programs |= {each.name: each for each in unpacked.glob("**/lib/*/lib*.so.*")}
    own = ("kubelet", "kube-proxy")
    return programs | {name: find_program(name, kubernetes, fetch_rest=True) for name in own}


def _find(name: str, unpacked: Path) -> Path | None:
    known = [root / folder / name for root in (_SYSTEM, unpacked) for folder in _FOLDERS]
    paths = [provided(name), *(Path(folder, name) for folder in get_exec_path()), *known]
    return next((path.absolute() for path in paths if path and _is_usable(path)), None)


def _is_usable(path: Path) -> bool:
    if not (path.is_file() and os.access(path, os.R_OK | os.X_OK)):
        return False
    with path.open("rb") as file:
        # busybox is all that its image holds, so it must name no dynamic loader.
        return path.name != "busybox" or b"/ld-" not in file.read(4096)


def _unpack(package: str, target: Path) -> str:
    """Fetches a package and the libraries that it lacks, with no root. Returns why it failed."""
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with (
            locked(target.with_name(f"{target.name}.lock")),
            tempfile.TemporaryDirectory(dir=target.parent) as staging,
        ):
            if not target.exists():
                print(f"Fetching {package} with apt-get, once, into {target}", file=sys.stderr)
                plan = _run(staging, _APT_GET, "install", "-s", "--no-install-recommends", package)
                libraries = re.findall(r"^Inst (lib\S+) \(", plan, re.MULTILINE)
                _run(staging, _APT_GET, "download", package, *libraries)
                for archive in Path(staging).glob("*.deb"):
                    _run(staging, "dpkg-deb", "--extract", archive, "files")
                Path(staging, "files").rename(target)
    except subprocess.CalledProcessError as error:
        return str(error.stderr).strip().rpartition("\n")[2]
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return f"{package} does not hold it"


def _run(folder: str, *argv: str | Path) -> str:
    return subprocess.run(
        argv, cwd=folder, capture_output=True, text=True, check=True, timeout=_FETCH_TIMEOUT
    ).stdout

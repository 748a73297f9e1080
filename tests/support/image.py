"""Builds the real Dockerfile with buildah, with no registry.

The base image is a stand-in: conda-forge's Python under /usr/local, this machine's C library, and
busybox. pip finds in a folder the wheels that this machine's pip has fetched.
"""

import re
import shutil
import subprocess
import sys
import tomllib

from packaging.utils import canonicalize_name

from kubesandbox._programs import fetched
from tests.support.docs import ROOT
from tests.support.real_pods import busybox

PYTHON = re.search(r"^ARG PYTHON_VERSION=(.+)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
BASE = f"docker.io/library/python:{PYTHON}-slim"
_C_LIBRARY = ("c.so.6", "m.so.6", "dl.so.2", "pthread.so.0", "rt.so.1", "util.so.1", "resolv.so.2")


def pins():
    lines = (ROOT / "requirements-image.txt").read_text().splitlines()
    pairs = [re.fullmatch(r"([\w.-]+)==([\w.]+)", line).groups() for line in lines]
    return {canonicalize_name(name): version for name, version in pairs}


def output_of(*argv):
    result = subprocess.run(argv, capture_output=True, text=True, timeout=360)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def build_image(folder, name, context=ROOT):
    """Returns the path of its archive."""

    def buildah(*args):
        storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=vfs"]
        return output_of("buildah", *storage, *args).strip()

    assert shutil.which("buildah"), "these tests need buildah: install the package of that name"
    container = buildah("from", "scratch")
    try:
        buildah("copy", container, _stand_in(folder / "base"), "/")
        buildah("config", "--env=PATH=/usr/local/bin:/bin", container)
        buildah("commit", "--rm", container, BASE)
        wheels = f"--volume={_wheels(folder / 'wheels')}:/wheels:ro"
        buildah("build", "--isolation=chroot", "--pull-never", wheels, "--tag=built", context)
        archive = folder / "image.tar"
        buildah("push", "built", f"docker-archive:{archive}:{name}")
    finally:
        buildah("rm", "--all")
        buildah("rmi", "--all", "--force")
    return archive


def _stand_in(root):
    python = fetched("python", f"python-{PYTHON}", [f"python {PYTHON}.*", "pip"])
    unneeded = shutil.ignore_patterns("__pycache__", "*.a", "include", "share", "lib?san.so*")
    shutil.copytree(python.parents[1], root / "usr/local", symlinks=True, ignore=unneeded)
    for name in ("bin", "etc", "lib64", "tmp"):
        (root / name).mkdir()
    (root / "tmp").chmod(0o1777)
    shutil.copy(busybox(), root / "bin/busybox")
    for name in ("sh", "touch"):
        (root / "bin" / name).symlink_to("busybox")
    shutil.copy("/lib64/ld-linux-x86-64.so.2", root / "lib64")
    libraries = re.search(r"=> (/\S*)/libc\.so\.6", output_of("ldd", python))[1]
    (root / libraries[1:]).mkdir(parents=True, exist_ok=True)
    for name in _C_LIBRARY:
        shutil.copy(f"{libraries}/lib{name}", root / libraries[1:])
    (root / "etc/pip.conf").write_text("[global]\nno-index = true\nfind-links = /wheels\n")
    return root


def _wheels(folder):
    download = [sys.executable, "-m", "pip", "download", f"--dest={folder}", "--only-binary=:all:"]
    download.append(f"--python-version={PYTHON}")
    output_of(*download, "--no-deps", "-r", ROOT / "requirements-image.txt")
    output_of(*download, *PROJECT["build-system"]["requires"])
    return folder

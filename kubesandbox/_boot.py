"""One boot of a real node: its namespaces, its network and its file system.

This runs inside the isolation, and imports only the standard library.
"""

import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from . import _linux

API_ADDRESS = "10.97.255.1"
# The `kubernetes` Service's. It leads to the API server even on a node whose kube-proxy has failed.
_API_SERVICE_ADDRESS = "10.96.0.1"
POD_NETWORK = "10.98.0.0/16"
STORE = Path("/tmp")  # A file system in memory, which only the isolation sees.
PROGRAMS, IMAGES = "/opt/kubernetes/bin", "/opt/kubernetes/images"  # On a node.
ENVIRONMENT = {"PATH": f"{PROGRAMS}:/usr/sbin:/usr/bin:/sbin:/bin:{PROGRAMS}/applets"}

_BOOT_ID = "proc/sys/kernel/random/boot_id"
_FROM_HOST = ("usr", "bin", "sbin", "lib", "lib64")
_DEVICES = ("null", "zero", "full", "random", "urandom", "tty")


def node_address(number: int) -> str:
    return f"10.97.{number}.2"


def pod_subnet(number: int) -> str:
    return f"10.98.{number}.0/24"


def disk(number: int) -> Path:
    return STORE / f"node-{number}"


def prepare() -> None:
    """Sets up what all nodes share, once the programs are stored."""
    (STORE / "bin/applets").mkdir()
    subprocess.run([STORE / "bin/busybox", "--install", STORE / "bin/applets"], check=True)
    _route_packets()
    _ip(*(f"address add {each}/32 dev lo" for each in (API_ADDRESS, _API_SERVICE_ADDRESS)))

    # A container mounts a /proc of its own, which would show it the host's boot id.
    spec = json.loads(subprocess.check_output([STORE / "bin/ctr", "oci", "spec"]))
    spec["process"].pop("rlimits", None)  # ctr's are far below what a kubelet's containers get.
    command = ["mount", "-o", "bind", "/run/boot_id", _BOOT_ID]
    spec["hooks"] = {"createContainer": [{"path": f"{PROGRAMS}/busybox", "args": command}]}
    (STORE / "bin/container.json").write_text(json.dumps(spec))


def _ip(*commands: str, check: bool = True) -> None:
    for command in commands:
        argv = [str(STORE / "bin/busybox"), "ip", *command.split()]
        result = subprocess.run(argv, capture_output=True)
        if check and result.returncode != 0:
            raise OSError(f"ip {command}: {result.stderr.decode(errors='replace').strip()}")


def _route_packets() -> None:
    _ip("link set lo up")
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")


def boot(number: int) -> int:
    """Returns the id of the node's first process. When that ends, all its others do."""
    link, gateway = f"node{number}", f"10.97.{number}.1"
    # The kernel takes a moment to remove the last boot's link by itself.
    _ip(f"link delete {link}", check=False)
    ours, theirs = socket.socketpair()
    _linux.unshare(_linux.CLONE_NEWPID)
    if (pid := os.fork()) == 0:
        _init(number, gateway, theirs)
    _linux.enter("self", "pid")
    theirs.close()
    try:
        ours.recv(1)
        _ip(
            f"link add {link} type veth",
            f"link set veth0 netns {pid}",
            f"address add {gateway}/24 dev {link}",
            f"link set {link} up",
            f"route add {pod_subnet(number)} via {node_address(number)}",
        )
        ours.send(b".")
        ours.recv(1)  # Its end closes when it has left the host's files behind.
    except OSError:
        os.kill(pid, signal.SIGKILL)
        raise
    finally:
        ours.close()
    return pid


def _init(number: int, gateway: str, parent: socket.socket) -> NoReturn:
    root = disk(number)
    try:
        log = os.open(root / "var/log/boot.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o644)
        os.dup2(log, 1)
        os.dup2(log, 2)
        _linux.unshare(
            _linux.CLONE_NEWNS | _linux.CLONE_NEWNET | _linux.CLONE_NEWUTS | _linux.CLONE_NEWIPC
        )
        # Between these two, the parent hands us our end of the link.
        parent.send(b".")
        parent.recv(1)
        _ip(
            "link set veth0 name eth0",
            f"address add {node_address(number)}/24 dev eth0",
            "link set eth0 up",
            f"route add default via {gateway}",
        )
        _route_packets()
        _mount_file_systems(root)
        socket.sethostname(Path("/etc/hostname").read_bytes().decode().strip()[:64])
        os.setsid()
        os.execve("/bin/sh", ["sh", "/etc/rc"], ENVIRONMENT)
    except BaseException as error:
        print(error, file=sys.stderr, flush=True)
    os._exit(1)


def _mount_file_systems(root: Path) -> None:
    _linux.bind(root, root)
    for name in _FROM_HOST:
        if Path("/", name).exists():
            _linux.bind(Path("/", name), root / name, read_only=True)
    _linux.bind(STORE / "bin", f"{root}{PROGRAMS}", read_only=True)
    _linux.bind(STORE / "images", f"{root}{IMAGES}", read_only=True)
    _linux.mount("proc", root / "proc")
    _linux.mount("sysfs", root / "sys")
    _linux.bind("/sys/fs/cgroup", root / "sys/fs/cgroup")  # The host's, which it can only read.
    _linux.mount("tmpfs", root / "run", "mode=755")
    _linux.mount("tmpfs", root / "tmp")
    _linux.mount("tmpfs", root / "dev", "mode=755")
    _linux.mount("tmpfs", root / "dev/shm")
    _linux.mount("devpts", root / "dev/pts", "newinstance,ptmxmode=666")
    (root / "dev/ptmx").symlink_to("pts/ptmx")
    for name in _DEVICES:
        _linux.bind(f"/dev/{name}", root / "dev" / name)
    (root / "run/boot_id").write_bytes(Path("/proc/sys/kernel/random/uuid").read_bytes())
    _linux.bind(root / "run/boot_id", root / _BOOT_ID)
    _linux.switch_root(root)
    _linux.set_propagation(_linux.MS_SHARED)

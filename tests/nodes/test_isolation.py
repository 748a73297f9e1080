"""Real nodes change nothing on the host, and do not outlive their parent."""

import contextlib
import re
import signal
import socket
import sys
from pathlib import Path

import psutil
import pytest

from kubesandbox import RealNodes, Sandbox
from tests.support.commands import background
from tests.support.real_pods import on_the_node
from tests.support.simulated_pods import Pods
from tests.support.waiting import eventually

# What a kubelet or a network plugin sets on a machine of its own.
SYSCTLS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/hostname",
    "kernel/random/boot_id",
    "net/ipv4/ip_forward",
)

PARENT = """
import os, time
from kubesandbox import RealNodes, Sandbox

sandbox = Sandbox(real_nodes=True)
sandbox.start()
RealNodes(sandbox).add(1)
sandbox.kubectl("run", "nap", "--image=busybox:1.37", "--", "sleep", "612")
if (fork := os.fork()) != 0:  # It holds every pipe and socket open.
    print(f"fork {fork}.", flush=True)
time.sleep(300)
"""


def host_state():
    packages = Path("/var/lib/dpkg/status")
    return {
        "packages": packages.exists() and packages.read_bytes(),
        "mounts": Path("/proc/self/mountinfo").read_text(),
        "interfaces": socket.if_nameindex(),
        "routes": Path("/proc/net/route").read_text(),
        **{name: Path("/proc/sys", name).read_text() for name in SYSCTLS},
    }


def family_with(process, command):
    """Its descendants, once one of them runs this command."""

    def find():
        family = process.children(recursive=True)
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(each.cmdline() == command for each in family) and family

    return eventually(find)


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_running_nodes_change_no_package_mount_interface_sysctl_or_cgroup():
    before, others = host_state(), psutil.Process().children(recursive=True)
    with Sandbox(real_nodes=True) as sandbox, sandbox.client() as client:
        [node] = RealNodes(sandbox).add(1)
        Pods(client, "default").create("nap", node, **on_the_node("exec sleep 611"))
        family = set(family_with(psutil.Process(), ["sleep", "611"])) - set(others)
        assert host_state() == before
        for process in family:
            with contextlib.suppress(FileNotFoundError, ProcessLookupError, psutil.NoSuchProcess):
                if process.name() in ("kubelet", "containerd", "sleep"):
                    cgroups = Path(f"/proc/{process.pid}/cgroup").read_text()
                    assert cgroups == Path("/proc/self/cgroup").read_text()
                    assert process.uids().real not in (0, psutil.Process().uids().real)
    assert all(map(is_gone, family))
    assert host_state() == before


def test_privileged_pod_cannot_write_the_hosts_files(fleet, pods, tmp_path):
    [node] = fleet.nodes.add(1)
    tmp_path.chmod(0o777)
    (shared := tmp_path / "shared").write_text("the host's")
    shared.chmod(0o666)
    write = f'mkdir -p /node{tmp_path} && printf "the node\'s" > /node{shared}'
    read_only = "grep -q ' /node/usr [^ ]* ro,' /proc/mounts"  # The host's programs.
    pods.create("write", node, **on_the_node(f"{write} && {read_only}"))
    pods.wait("write", "Succeeded")
    assert fleet.nodes.read_file(node, str(shared)) == b"the node's"
    assert shared.read_text() == "the host's"


@pytest.mark.parametrize("victim", ["parent", "isolation"])
def test_sigkill_leaves_no_process(victim):
    with background("-c", PARENT, command=sys.executable) as started:
        said = started.until(lambda: re.search(r"fork (\d+)\.", started.stdout), timeout=240)
        fork = psutil.Process(int(said[1]))
        try:
            doomed = psutil.Process(started.pid)
            if victim == "isolation":
                [doomed] = [p for p in doomed.children() if "_isolation" in " ".join(p.cmdline())]
            family = set(family_with(doomed, ["sleep", "612"])) - {fork}
            doomed.send_signal(signal.SIGKILL)
            eventually(lambda: all(map(is_gone, family)))
        finally:
            fork.kill()

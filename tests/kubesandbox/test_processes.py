"""Starting and dying. Stand-ins that never become ready keep these cheap, and hold the start."""

import os
import signal
import socket
import subprocess
import sys

import psutil
import pytest

from kubesandbox import Sandbox, SandboxError
from kubesandbox._net import Port
from tests.support.waiting import eventually

HOST_PROGRAM = """
import signal
from kubesandbox import Sandbox

signal.signal(signal.SIGINT, signal.default_int_handler)
Sandbox().start()
"""


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr("tempfile.tempdir", str(folder))
    return folder


@pytest.fixture
def stand_in(tmp_path, monkeypatch):
    """Returns a function that replaces one of the real programs with a shell script."""
    folder = tmp_path / "bin"
    folder.mkdir()
    for name in ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"):
        (folder / name).symlink_to(Sandbox().program(name))
    monkeypatch.setenv("DAEMONSETJOB_SANDBOX_BIN", str(folder))

    def replace(name, script):
        (folder / name).unlink()
        (folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (folder / name).chmod(0o755)

    return replace


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("victim", "number"),
    [
        ("host", signal.SIGINT),
        ("host", signal.SIGTERM),
        ("host", signal.SIGKILL),
        ("supervisor", signal.SIGKILL),
    ],
)
def test_signal_leaves_no_process_or_folder(scratch, stand_in, tmp_path, victim, number):
    stand_in("kube-apiserver", f"touch '{tmp_path}/reached'; exec sleep 600")
    with subprocess.Popen([sys.executable, "-c", HOST_PROGRAM], start_new_session=True) as host:
        try:
            eventually((tmp_path / "reached").exists)
            [supervisor] = psutil.Process(host.pid).children()
            family = [supervisor, *supervisor.children()]
            assert len(family) == 3
            assert list(scratch.iterdir())

            # To the whole group, as a terminal sends it.
            os.killpg(host.pid, number) if victim == "host" else supervisor.send_signal(number)
            eventually(lambda: host.poll() is not None)
        finally:
            host.kill()

    eventually(lambda: all(map(is_gone, family)))
    assert list(scratch.iterdir()) == []


def test_program_that_exits_is_named_with_its_last_words(scratch):
    with pytest.raises(SandboxError, match=r"(?s)kube-apiserver exited.*unknown flag: --nonsense"):
        Sandbox(apiserver_flags=["--nonsense"]).start()
    assert list(scratch.iterdir()) == []


def test_start_is_tried_again_with_other_ports_when_one_is_taken(scratch, stand_in, tmp_path):
    tries = tmp_path / "tries"
    stand_in("etcd", f"echo \"$*\" >> '{tries}'; echo 'bind: address already in use'; exit 1")

    with pytest.raises(SandboxError, match="already in use"):
        Sandbox().start()
    assert len(set(tries.read_text().splitlines())) == 3
    assert list(scratch.iterdir()) == []


def test_port_is_held_against_other_sandboxes_between_two_servers():
    port = Port()
    address = ("127.0.0.1", port.number)
    try:
        for _ in range(2):
            with socket.socket() as rival, pytest.raises(OSError, match="in use"):
                rival.bind(address)
            socket.create_server(address).close()
    finally:
        port.release()

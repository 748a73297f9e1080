"""Where the programs come from, and what a machine is told that cannot have real nodes."""

import os
import sys

import pytest

from kubesandbox import RealNodes, Sandbox, SandboxError, _isolation, _node_programs
from tests.support.commands import run
from tests.support.real_pods import script
from tests.support.simulated_pods import Pods


@pytest.fixture
def bare(tmp_path, monkeypatch):
    """A machine with nothing installed, and an empty cache."""
    monkeypatch.setattr(_node_programs, "_SYSTEM", tmp_path)
    monkeypatch.setattr(_node_programs, "cache", lambda: tmp_path / "cache")
    monkeypatch.setattr(_node_programs, "get_exec_path", list)
    monkeypatch.delenv("DAEMONSETJOB_SANDBOX_BIN", raising=False)


def refusal():
    with pytest.raises(SandboxError) as caught:
        Sandbox(real_nodes=True).start()
    assert "\n" not in str(caught.value)
    return str(caught.value)


def within_a_user_namespace(setup):
    """The limits that it sets hold for that namespace alone."""
    shell = (
        f'{setup}; exec "$0" -c "import kubesandbox; kubesandbox.Sandbox(real_nodes=True).start()"'
    )
    result = run("--user", "--map-root-user", "sh", "-c", shell, sys.executable, command="unshare")
    return result.stderr.splitlines()[-1]


def test_machine_without_user_namespaces_is_told_the_sysctl():
    said = within_a_user_namespace("echo 0 > /proc/sys/user/max_user_namespaces")
    assert "SandboxError: real nodes need user namespaces" in said
    assert "user.max_user_namespaces" in said


def test_root_without_spare_ids_is_told_so():
    assert "SandboxError: real nodes need a range of 65536" in within_a_user_namespace("true")


@pytest.mark.parametrize(
    ("granted", "advice"),
    [
        ("other:100000:65536\n4321:200000:10\n", "usermod --add-subuids"),
        ("4321:100000:65536\n", "install the package uidmap"),
    ],
)
def test_user_is_told_how_to_get_an_id_range(tmp_path, monkeypatch, granted, advice):
    (tmp_path / "subuid").write_text(granted)
    monkeypatch.setitem(_isolation._ID_FILES, "uid", tmp_path / "subuid")
    monkeypatch.setattr(os, "geteuid", lambda: 4321)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert advice in refusal()


def test_machine_without_containerd_or_apt_is_told_the_packages(bare, tmp_path, monkeypatch):
    monkeypatch.setattr(_node_programs, "_APT_GET", "no-apt-get")
    said = refusal()
    assert "real nodes need containerd" in said
    assert "install the packages containerd runc containernetworking-plugins" in said
    assert "busybox-static nftables" in said


def test_programs_that_are_not_installed_are_fetched_and_run_a_pod(bare, tmp_path):
    with Sandbox(real_nodes=True) as sandbox, sandbox.client() as client:
        pods = Pods(client, "default")
        pods.create("hello", RealNodes(sandbox).add(1)[0], containers=[script("true")])
        pods.wait("hello", "Succeeded")
    assert (tmp_path / "cache/debian-nftables/usr/sbin/nft").exists()
    assert (tmp_path / "cache/debian-containerd/usr/bin/containerd").exists()


def test_own_folder_gives_what_it_holds_and_the_rest_is_found(tmp_path, monkeypatch):
    own = tmp_path / "own"
    own.mkdir()
    (own / "kubelet").write_text("#!/bin/sh\necho my own kubelet gives up; exit 1\n")
    (own / "kubelet").chmod(0o700)
    monkeypatch.setenv("DAEMONSETJOB_SANDBOX_BIN", str(own))
    with (
        Sandbox(real_nodes=True) as sandbox,
        pytest.raises(SandboxError, match="real-0000 did not boot: my own kubelet gives up"),
    ):
        RealNodes(sandbox).add(1)

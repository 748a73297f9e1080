import subprocess
import sys

import pytest

from kubesandbox import Sandbox, SandboxError
from tests.support.waiting import eventually

# A download that can be held, counted and broken. The real one fills the cache of every other test.
STAND_IN_RATTLER = """
import time
from pathlib import Path

HERE = Path(__file__).parent

class Gateway:
    def __init__(self, cache_dir): ...

class VirtualPackage:
    detect = list

async def solve(channels, specs, **options):
    if (HERE / "offline").exists():
        raise OSError("no route\\nto host")

async def install(records, prefix, **options):
    (prefix / "bin").mkdir(parents=True)
    (prefix / "bin" / "helm").write_text("half")
    with (HERE / "downloads").open("a") as downloads:
        downloads.write("x")
    while (HERE / "stalled").exists():
        time.sleep(0.02)
    (prefix / "bin" / "helm").write_text("whole")
"""
READ_HELM = (
    "from kubesandbox._programs import find_program;"
    "print(find_program('helm', '1.34.3').read_text())"
)


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    (tmp_path / "rattler.py").write_text(STAND_IN_RATTLER)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.delenv("DAEMONSETJOB_SANDBOX_BIN", raising=False)


def test_killed_fetch_is_redone_once_for_all_who_wait(tmp_path):
    def reader():
        command = [sys.executable, "-c", READ_HELM]
        return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    downloads, stalled = tmp_path / "downloads", tmp_path / "stalled"
    downloads.touch()
    stalled.touch()
    try:
        with reader() as killed:
            try:
                eventually(lambda: downloads.read_text() == "x")
            finally:
                killed.kill()
        first = reader()
        eventually(lambda: downloads.read_text() == "xx")
        second = reader()
        assert "Waiting for another process" in second.stderr.readline()
    finally:
        stalled.unlink()

    assert [process.communicate()[0] for process in (first, second)] == ["whole\n", "whole\n"]
    assert downloads.read_text() == "xx"
    assert not list(tmp_path.glob("cache/*/*.partial"))


def test_failed_download_is_one_line_and_caches_nothing(tmp_path):
    (tmp_path / "offline").touch()
    with pytest.raises(SandboxError, match=r"^cannot fetch kubernetes-helm.*no route to host.*$"):
        Sandbox().program("helm")

    (tmp_path / "offline").unlink()
    assert Sandbox().program("helm").read_text() == "whole"


def test_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "rattler", None)
    with pytest.raises(SandboxError, match="install the extra `sandbox`"):
        Sandbox().start()


def test_unsupported_platform_points_to_another_cluster(monkeypatch):
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    with pytest.raises(SandboxError, match=r"not Darwin.*kind or minikube.*--kubeconfig"):
        Sandbox().start()


def test_folder_without_the_programs_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("DAEMONSETJOB_SANDBOX_BIN", str(tmp_path))
    with pytest.raises(SandboxError, match=r"DAEMONSETJOB_SANDBOX_BIN.*no executable etcd"):
        Sandbox().start()


def test_cache_that_cannot_be_written_is_named(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(SandboxError, match="cannot fill the cache"):
        Sandbox().start()


def test_version_comes_from_the_argument_then_the_environment(monkeypatch):
    monkeypatch.setenv("DAEMONSETJOB_SANDBOX_KUBERNETES", "v1.30.3")
    assert (Sandbox().kubernetes, Sandbox("1.33.0").kubernetes) == ("1.30.3", "1.33.0")
    with pytest.raises(SandboxError, match="not a Kubernetes version"):
        Sandbox("../latest")

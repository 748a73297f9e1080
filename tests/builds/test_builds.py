"""Installs each build into an empty environment, in three ways. `make test-builds` runs this."""

import itertools
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tomllib
import venv
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.docs import ROOT, code_blocks

LIBRARY = {
    "informers",
    "kubeclient",
    "kubeinstall",
    "kuberuntime",
    "kubesandbox",
    "kubetypes",
    "workqueue",
}
FOLDERS = {"everything": ".", "library": "packaging/library", "workqueue": "packaging/workqueue"}
PACKAGES = {
    "everything": LIBRARY | {"api", "controller", "daemonsetjob"},
    "library": LIBRARY,
    "workqueue": {"workqueue"},
}
CASES = list(itertools.product(FOLDERS, ["wheel", "sdist", "git"]))


def run(*command, cwd, **variables):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    result = subprocess.run(
        command, cwd=cwd, env=environment | variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def project(build):
    return tomllib.loads((ROOT / FOLDERS[build] / "pyproject.toml").read_text())["project"]


class Builds:
    """A repository with the working tree's files, what is built from it, and its dependencies."""

    def __init__(self, folder, pool):
        self.folder = folder
        self.wheels = folder / "wheels"
        needed = ["hatchling", *project("everything")["dependencies"]]
        self._download = pool.submit(self.pip, "wheel", f"--wheel-dir={self.wheels}", *needed)
        self.repository = folder / "repository"
        shutil.copytree(ROOT, self.repository, ignore=shutil.ignore_patterns(".*", "__pycache__"))
        git = ["git", "-c", "user.name=tests", "-c", "user.email=tests@example.com"]
        for arguments in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message=All"]):
            run(*git, *arguments, cwd=self.repository)
        for build, path in FOLDERS.items():
            hatchling = [sys.executable, "-m", "hatchling", "build"]
            run(*hatchling, f"--directory={folder / build}", cwd=self.repository / path)
        self.installed = {case: pool.submit(self.install, *case) for case in CASES}

    def pip(self, *arguments, **variables):
        return run(sys.executable, "-m", "pip", *arguments, cwd=self.folder, **variables)

    def source(self, build, way):
        if way == "git":
            subdirectory = "" if build == "everything" else f"#subdirectory={FOLDERS[build]}"
            return f"git+{self.repository.as_uri()}{subdirectory}"
        [archive] = (self.folder / build).glob("*.whl" if way == "wheel" else "*.tar.gz")
        return archive

    def install(self, build, way):
        self._download.result()
        home = self.folder / f"{build}-from-{way}"
        venv.create(home, symlinks=True)
        # Variables, unlike flags, also reach the pip that installs the build backend.
        options = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(self.wheels), "PIP_COMPILE": "0"}
        self.pip("--python", home, "install", "--no-cache-dir", self.source(build, way), **options)
        return home


@pytest.fixture(scope="session")
def builds(tmp_path_factory):
    """The download and the installs go on behind the tests."""
    with ThreadPoolExecutor(2) as pool:
        yield Builds(tmp_path_factory.mktemp("builds"), pool)


def test_workqueue_sdist_passes_its_own_tests(builds, tmp_path):
    with tarfile.open(builds.source("workqueue", "sdist")) as archive:
        archive.extractall(tmp_path, filter="data")
    [unpacked] = tmp_path.iterdir()
    output = run(sys.executable, "-m", "pytest", cwd=unpacked, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert "tests/workqueue/test_queue.py" in output


@pytest.mark.parametrize(("build", "way"), CASES)
def test_build_installs_its_packages_and_runs_an_example(builds, kube_sandbox, build, way):
    home = builds.installed[build, way].result()
    [site] = home.glob("lib/*/site-packages")
    [record] = site.glob("daemonsetjob*.dist-info/RECORD")
    files = {line.partition(",")[0] for line in record.read_text().splitlines()}
    assert set(re.findall(r"^(\w+)/", "\n".join(files), re.MULTILINE)) == PACKAGES[build]
    assert {f"{package}/py.typed" for package in PACKAGES[build]} <= files
    assert (len(list(site.glob("*.dist-info"))) == 1) == (build == "workqueue")
    assert (home / "bin/daemonsetjob").exists() == (build == "everything")

    page = "workqueue" if build == "workqueue" else "library"
    [example] = code_blocks(f"packaging/{page}/README.md", "python")
    program = f"import {', '.join(PACKAGES[build])}\n{example}"
    if build == "everything":
        program = f"import daemonsetjob.main\n{program}"
    kubeconfig = str(kube_sandbox.kubeconfig)
    output = run(home / "bin/python", "-c", program, cwd=home, KUBECONFIG=kubeconfig)
    assert output.splitlines() == re.findall(r"print\(.*\)  # (.*)", example)


def test_builds_agree_on_versions():
    whole, library, workqueue = map(project, FOLDERS)
    for key in ("version", "requires-python"):
        assert whole[key] == library[key] == workqueue[key]
    assert set(library["dependencies"]) < set(whole["dependencies"])
    assert library["optional-dependencies"]["sandbox"] == whole["optional-dependencies"]["sandbox"]

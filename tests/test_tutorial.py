"""The tutorial, followed in an empty folder. Its files are those of examples/website."""

import os
import subprocess
import sys

import pytest

from tests.support.docs import ROOT, code_blocks

# Runs among the tutorial's own tests, whose sandbox has the CRD. Their operator logs to this
# process's output, so the script gets its own.
TEST_OF_THE_LAST_STEP = """
def test_manifests_are_valid(kube_sandbox, monkeypatch):
    import shutil, subprocess, sys

    shutil.copy(kube_sandbox.ca_file, "ca.crt")
    monkeypatch.setenv("KUBECONFIG", str(kube_sandbox.kubeconfig))
    for which, count in (("crd", 1), ("webhooks", 2)):
        printed = subprocess.check_output([sys.executable, "manifests.py", which], text=True)
        applied = kube_sandbox.kubectl("apply", "--dry-run=server", "-f-", input=printed)
        assert len(applied.stdout.splitlines()) == count
"""


@pytest.fixture
def folder(tmp_path):
    for language in ("python", "yaml"):
        for block in code_blocks("docs/tutorial.md", language):
            heading, _, code = block.partition("\n")
            with (tmp_path / heading.removeprefix("# ").partition(",")[0]).open("a") as file:
                file.write(f"\n\n{code}" if heading.endswith("continued") else code)
    return tmp_path


@pytest.mark.parametrize("name", ["website.py", "test_website.py", "rbac.yaml"])
def test_tutorial_builds_the_example(folder, name):
    assert (folder / name).read_text() == (ROOT / "examples/website" / name).read_text()


def test_operator_passes_its_tests_under_its_own_service_account(folder):
    with (folder / "test_website.py").open("a") as file:
        file.write(TEST_OF_THE_LAST_STEP)
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"],
        cwd=folder,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "5 passed" in result.stdout

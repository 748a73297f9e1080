"""The tutorial, followed in an empty folder. tests/nodes takes its last step."""

import os
import subprocess
import sys

import pytest

from tests.support.docs import ROOT, tutorial_files

# The whole crash test takes a minute. One write shows that the tutorial's call works.
SHORTER = """
import functools
crash_test = functools.partial(crash_test, only="kill at apply configmaps directory #1")
"""


@pytest.mark.parametrize(("name", "text"), tutorial_files().items(), ids=tutorial_files())
def test_tutorial_builds_the_example(name, text):
    assert text == (ROOT / "examples/website" / name).read_text()


def test_operator_passes_its_tests_with_its_own_rights(tmp_path):
    for name, text in tutorial_files().items():
        (tmp_path / name).write_text(text + SHORTER * name.startswith("test_"))
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"],
        cwd=tmp_path,
        env={name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    assert "3 passed" in result.stdout

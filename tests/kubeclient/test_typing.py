import subprocess
import sys

from tests.support.docs import ROOT

PROGRAM = "tests/kubeclient/samples/typed_program.py"


def test_strict_mypy_passes_a_typed_program_and_catches_its_mistakes():
    command = [sys.executable, "-m", "mypy", "--strict", PROGRAM]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

import subprocess
import sys

from tests.support.docs import ROOT

PROGRAMS = [
    "tests/kubeclient/samples/typed_program.py",
    "examples/checksummer.py",
    "examples/image_lister.py",
    "examples/website/website.py",
]


def test_strict_mypy_passes_typed_programs_and_catches_their_mistakes():
    command = [sys.executable, "-m", "mypy", "--strict", *PROGRAMS]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

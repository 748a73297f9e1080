import os
import subprocess
import sys

from tests.support.docs import code_blocks

UNUSED = """
import sys

def test_plugin_is_loaded_and_nothing_else(request):
    assert request.getfixturevalue("kube_sandbox_options") == {}
    ours = {name for name in sys.modules if name.startswith("kubesandbox")}
    assert ours == {"kubesandbox", "kubesandbox.pytest_plugin"}
    assert not {"kubernetes", "rattler", "kubeclient", "msgspec"} & set(sys.modules)
"""


def run_pytest(folder):
    """Runs as an author would whose own modules are called `controller` and `api`."""
    for name in ("controller", "api"):
        (folder / f"{name}.py").write_text(f"raise SystemExit('the plugin imported {name}')")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PYTEST_")}
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest"],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def test_plugin_imports_nothing_heavy_until_a_fixture_is_used(tmp_path):
    (tmp_path / "test_unused.py").write_text(UNUSED)
    assert "1 passed" in run_pytest(tmp_path)


def test_examples_of_the_manual_pass(tmp_path):
    blocks = code_blocks("docs/authors/testing.md", "python")
    for block in blocks:
        with (tmp_path / block.splitlines()[0].removeprefix("# ").partition(",")[0]).open("a") as f:
            f.write(block)
    (tmp_path / "crd.yaml").write_text(code_blocks("docs/authors/testing.md", "yaml")[0])

    assert f"{''.join(blocks).count('def test_')} passed" in run_pytest(tmp_path)

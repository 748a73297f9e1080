import os
import re
import sys

from tests.support.commands import background, invoke, run
from tests.support.docs import code_blocks
from tests.support.real_pods import busybox_named


def test_example_of_the_manual_runs():
    [program] = code_blocks("docs/authors/testing.md", "py")
    result = run("-c", program, command=sys.executable)
    assert result.returncode == 0, result.stderr


def test_demo_drains_and_reboots_with_no_failed_request_and_shows_the_scripts_output():
    result = run("demo", "--real-nodes=2")
    assert result.returncode == 0, result.stdout + result.stderr
    for node in ("real-0000", "real-0001"):
        kernel = re.escape(os.uname().release)
        assert re.search(rf"\[{node}\] demo-\S+ runs on Linux {kernel}\n", result.stdout)
        assert f"{node}: Reboot" in result.stdout
        assert f"[{node}/Verify] is back with boot id" in result.stdout
    assert re.search(r"Drain: Pod default/slow-\S+ waits for its replacement", result.stdout)
    counts = re.findall(
        r"Requests: web (\d+) served, 0 failed; slow (\d+) served, 0 failed", result.stdout
    )
    assert len(counts) == result.stdout.count("Requests:") > 2, result.stdout


def test_sandbox_runs_the_given_image_beside_simulated_nodes(tmp_path):
    archive = busybox_named("localhost/own:1", tmp_path / "own.tar")
    with background("sandbox", "--real-nodes=1", "--nodes=1", "--image-archive", archive) as up:
        up.expect("Ctrl-C stops it", timeout=240)
        kubeconfig = re.search(r"export KUBECONFIG=(.+)", up.stdout)[1]
        create = ["create", "sum", "--image=localhost/own:1", "--wait", "--", "expr", 40, "+", 2]
        assert invoke(*create, kubeconfig=kubeconfig).returncode == 0
        assert invoke("logs", "sum", kubeconfig=kubeconfig).stdout.splitlines() == [
            "[node-0000] simulated on node-0000: no container was executed",
            "[real-0000] 42",
        ]
        assert up.stop() == 0

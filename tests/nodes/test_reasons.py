"""What a user is told when a real kubelet cannot run the script to a good end."""

import pytest

from tests.support.commands import invoke
from tests.support.real_pods import on_the_node, script
from tests.support.waiting import eventually


def run(fleet, pod, **spec):
    fleet.start_controller()
    fleet.create(jobTemplate={"spec": {"template": {"spec": pod}}}, **spec)


def assert_told(fleet, reasons, words):
    fleet.wait(phase="Failed")
    [failure] = fleet.settle()["failedNodes"]
    assert failure["reason"] in reasons
    assert words in failure["message"]
    shown = invoke("status", "task", "-n", fleet.namespace, kubeconfig=fleet.sandbox.kubeconfig)
    assert failure["reason"] in shown.stdout


FAILURES = {
    "exit": ({"containers": [script("exit 255")]}, "Error", "main exited with code 255"),
    "missing command": (
        {"containers": [script("", command=["patch-it"])]},
        "StartError",
        'main could not start: exec: "patch-it": executable file not found',
    ),
    "init container": (
        {"initContainers": [script("exit 4", "init")], "containers": [script("true")]},
        "Error",
        "init exited with code 4",
    ),
    "beside a sidecar": (
        {
            "initContainers": [script("sleep 600", "sidecar", restartPolicy="Always")],
            "containers": [script("exit 3")],
            "terminationGracePeriodSeconds": 1,
        },
        "Error",
        "main exited with code 3",
    ),
    "refused": (
        {
            "containers": [script("true")],
            "securityContext": {"sysctls": [{"name": "net.core.somaxconn", "value": "1024"}]},
        },
        "SysctlForbidden",
        "net.core.somaxconn",
    ),
}


@pytest.mark.parametrize("case", FAILURES)
def test_failure_has_the_kubelets_reason(fleet, case):
    pod, reason, words = FAILURES[case]
    fleet.nodes.add(1)
    run(fleet, pod)
    assert_told(fleet, [reason], words)


def test_report_has_the_last_lines_of_a_script_that_failed_and_the_status_has_none(fleet):
    fleet.nodes.add(1)
    run(fleet, {"containers": [script("seq 100001 100500 | xargs -n 10; echo disk full; exit 3")]})
    fleet.wait(phase="Failed")

    def reported():
        [node] = fleet.reports()[0].nodes
        return node.output and node

    node = eventually(reported)
    assert (node.exit_code, len(node.output), node.output[:5]) == (3, 2048, "[...]")
    assert {"disk", "full", "100500"} <= set(node.output.split())
    assert "disk full" not in str(
        [fleet.status(), *(e["message"] for e in fleet.events("NodeFailed"))]
    )


def test_missing_image_is_named(fleet):
    fleet.nodes.add(1)
    run(fleet, {"containers": [script("true", image="localhost/missing:1")]})
    eventually(lambda: "ImagePull" in str([pod["status"] for pod in fleet.pods()]))
    fleet.catch_up()
    fleet.edit(stuckTimeoutSeconds=1)
    assert_told(fleet, ["ErrImagePull", "ImagePullBackOff"], "localhost/missing:1")


def test_node_that_stays_down_is_unreachable(fleet):
    [node] = fleet.nodes.add(1)
    run(fleet, {"containers": [script("sleep 600")]})
    fleet.running_pods(1)
    fleet.catch_up()
    fleet.nodes.power_off(node)
    fleet.edit(stuckTimeoutSeconds=1)
    assert_told(fleet, ["NodeUnreachable"], "stopped reporting")


def test_script_that_a_reboot_cuts_off_is_said_to_be_and_is_not_run_again(fleet):
    [node] = fleet.nodes.add(1)
    patch = "echo patched >> /node/runs; until [ -e /tmp/go ]; do sleep 0.1; done; reboot -f"
    # In a namespace, `reboot` exits with 0 a moment before the node goes.
    run(fleet, on_the_node(f"{patch}; sleep 600"))
    [pod] = fleet.running_pods(1)
    fleet.kubectl("exec", pod.name, "--", "touch", "/tmp/go", check=False)  # It is cut off too.
    assert_told(fleet, ["NodeRebooted"], "cut off by a reboot")
    assert fleet.nodes.read_file(node, "/runs") == b"patched\n"

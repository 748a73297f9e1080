"""What only a real kubelet can show of maintenance, with the controller in this process."""

import pytest

from tests.support import maintained
from tests.support.commands import invoke
from tests.support.maintained import claim_on, is_cordoned
from tests.support.real_pods import NOTE_BOOT, on_the_node, shell
from tests.support.waiting import eventually


def begin(fleet, script, **settings):
    maintained.start(fleet)
    template = {"spec": {"template": {"spec": on_the_node(script)}}}
    maintained.create(fleet, settings=settings, jobTemplate=template, maxRetries=1)


def lines(fleet, node, path):
    return fleet.nodes.read_file(node, path).decode().splitlines()


def test_node_that_never_returns_stops_the_run_and_is_taken_up_once_it_is_back(fleet):
    first, second = fleet.nodes.add(2)
    reboot = shell("echo down >> /node/reboots; poweroff -f") | {"timeoutSeconds": 10}
    begin(fleet, "echo patched >> /node/runs", reboot=reboot)
    [failure] = fleet.wait(phase="Failed", pending=1)["failedNodes"]
    assert (failure["name"], failure["reason"]) == (first, "RebootTimedOut")
    assert (claim_on(fleet, first).reason, is_cordoned(fleet, first)) == ("RebootTimedOut", True)
    eventually(
        lambda: "RebootTimedOut" in maintained.node_events(fleet, first).get("LeftOutOfService", "")
    )
    with pytest.raises(FileNotFoundError):
        fleet.nodes.read_file(second, "/runs")

    fleet.nodes.power_on(first)
    fleet.catch_up()
    fleet.edit(rerun={"id": "again", "failedOnly": True, "nodes": [first]})
    fleet.wait(phase="Failed", run=2, succeeded=1)
    assert (lines(fleet, first, "/runs"), lines(fleet, first, "/reboots")) == (
        ["patched"],
        ["down"],
    )
    assert (claim_on(fleet, first), is_cordoned(fleet, first)) == (None, False)


def test_script_that_reboots_runs_once_and_a_failing_verify_leaves_the_node_cordoned(fleet):
    [node] = fleet.nodes.add(1)
    script = 'echo "$DSJ_BOOT_ID" >> /node/runs; reboot -f; sleep 600'
    begin(
        fleet, script, reboot={"byJob": True}, verify=shell(f"{NOTE_BOOT}; echo no driver; exit 3")
    )
    [failure] = fleet.wait(phase="Failed")["failedNodes"]
    assert (failure["reason"], failure["message"]) == (
        "VerifyFailed",
        "Verify: container main exited with code 3",
    )
    claim = claim_on(fleet, node)
    assert (claim.step, is_cordoned(fleet, node)) == ("Verify", True)
    assert lines(fleet, node, "/runs") == [claim.boot_id] != lines(fleet, node, "/boots")
    logs = invoke(
        "logs", "task", "--failed", "-n", fleet.namespace, kubeconfig=fleet.sandbox.kubeconfig
    )
    assert f"[{node}/Verify] no driver" in logs.stdout


def test_reboots_pod_does_nothing_on_a_later_boot(fleet, pods):
    [node] = fleet.nodes.add(1)
    begin(fleet, "true", reboot=shell("echo down >> /node/reboots"))
    eventually(lambda: maintained.wait_for_step(fleet, "Reboot")["message"])
    eventually(lambda: [pod["status"]["phase"] for pod in fleet.pods()] == ["Succeeded"] * 2)
    [reboot] = [pod for pod in fleet.pods() if "DSJ_BOOT_ID" in str(pod["spec"])]
    fleet.nodes.reboot(node)
    fleet.wait(phase="Complete")

    # A kubelet does this only if it has lost its state, so the same Pod is made by hand.
    pods.create("again", node, **{key: reboot["spec"][key] for key in ("containers", "volumes")})
    pods.wait("again", "Succeeded")
    assert lines(fleet, node, "/reboots") == ["down"]

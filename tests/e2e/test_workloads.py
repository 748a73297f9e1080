"""The controller's wiring to the drain, the new steps and their commands, on the API server."""

import json

import pytest

from api.claim import EXCLUDE_LABEL
from kubesandbox import Outcome
from tests.support import maintained
from tests.support.commands import invoke
from tests.support.maintained import claim_on, command, is_in_service, node_events
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web, is_ready, web_pods

AROUND = {"prepare": command("Prepare"), "cleanup": command("Cleanup")}


@pytest.fixture
def node(fleet):
    maintained.simulate(fleet)
    return fleet.nodes.add(1)[0]


def break_new_servers(fleet):
    behaviour = fleet.nodes.behaviour
    fleet.nodes.behaviour = lambda pod: (
        Outcome(waiting="ImagePullBackOff") if pod.labels.get("app") == "web" else behaviour(pod)
    )


def test_every_step_runs_and_the_report_names_what_moved(fleet, node):
    deploy_web(fleet, 1)
    [other] = fleet.nodes.add(1, labels={EXCLUDE_LABEL: ""})
    maintained.simulate(fleet, RebootCheck=Outcome(exit_code=1))
    steps = maintained.note_steps(fleet)
    maintained.start(fleet)
    reboot = command("Reboot") | {"onlyIf": command("RebootCheck")}
    maintained.create(fleet, settings=maintained.EVERY_STEP | AROUND | {"reboot": reboot})
    fleet.wait(phase="Complete", succeeded=2)
    # `-f` is the last word of the server's command.
    assert steps == ["Check", "Prepare", "-f", "Run", "RebootCheck", "Verify", "Cleanup"] * 2
    [report] = fleet.reports()
    assert [list(each.moved) for each in report.nodes] == [
        [f"Deployment {fleet.namespace}/web"]
    ] * 2
    assert (
        f"moved Deployment {fleet.namespace}/web"
        in run(fleet, "history", "task", "--node", node).stdout
    )
    labels = [fleet.node_api.get(name).labels.get(EXCLUDE_LABEL) for name in (node, other)]
    assert labels == [None, ""]


@pytest.mark.parametrize("how", ["abort", "delete", "release"])
def test_detached_pod_is_put_back_even_if_the_controller_was_down(fleet, node, how):
    deploy_web(fleet, 1)
    [old], _ = web_pods(fleet), fleet.nodes.add(1)
    break_new_servers(fleet)
    manager = maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}} | AROUND)
    eventually(lambda: "ImagePullBackOff" in maintained.wait_for_step(fleet, "Drain")["message"])
    assert fleet.node_api.get(node).labels[EXCLUDE_LABEL] == "true"
    manager.stop()
    assert fleet.command(how, "task") == 0
    if how != "release":
        maintained.start(fleet)
    eventually(lambda: is_in_service(fleet, node))
    assert fleet.pod_api.get(old.name, old.namespace).labels == old.labels
    assert EXCLUDE_LABEL not in fleet.node_api.get(node).labels
    eventually(lambda: [(pod.uid, is_ready(pod)) for pod in web_pods(fleet)] == [(old.uid, True)])
    if how == "abort":
        assert (node, "Cleanup") in maintained.steps_taken(fleet)
    else:
        assert "has not run" in node_events(fleet, node)["CleanupSkipped"]


def test_workload_that_fails_on_the_patched_node_stops_the_run(fleet, node):
    deploy_web(fleet, 1, spec=RECREATE, affinity=maintained.only_on(node))
    fleet.nodes.add(1)
    break_new_servers(fleet)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}, "recoverTimeoutSeconds": 3})
    [failure] = fleet.wait(phase="Failed", pending=1)["failedNodes"]
    assert (failure["name"], failure["reason"]) == (node, "WorkloadsNotRecovered")
    assert failure["message"].startswith(f"Settle: Deployment {fleet.namespace}/web has 0 of 1 ")
    assert claim_on(fleet, node).reason == "WorkloadsNotRecovered"
    assert fleet.command("release", "task") == 0


def run(fleet, *args):
    return invoke(*args, "-n", fleet.namespace, kubeconfig=fleet.sandbox.kubeconfig)


def test_skip_leaves_out_only_a_node_that_has_not_begun(fleet, node):
    [second] = fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1)
    [pod] = fleet.running_pods(1)
    for name, words in {node: "has begun", "missing": "missing"}.items():
        result = run(fleet, "skip", "task", name)
        assert result.returncode == 1
        assert words in result.stderr
    assert f"node {second} skipped in run 1" in run(fleet, "skip", "task", second).stdout
    fleet.nodes.finish(pod)
    fleet.wait(phase="Complete", succeeded=1, skipped=1)
    assert fleet.job_nodes() == [node]
    assert "has none under way" in run(fleet, "skip", "task", second).stderr


def test_plan_says_what_each_drain_would_do_to_the_workloads(fleet, node, tmp_path):
    deploy_web(fleet, 1, min_available=1)
    manifest = fleet.manifest(maxParallel=1, maintenance={"drain": {}})
    (path := tmp_path / "task.json").write_text(json.dumps(manifest))
    result = run(fleet, "plan", "-f", path)
    assert result.returncode == 0
    assert (
        result.stdout.split()[-5:]
        == f"{node} Replaced first Deployment {fleet.namespace}/web".split()
    )
    manifest["spec"]["maintenance"]["drain"]["surge"] = False
    path.write_text(json.dumps(manifest))
    [row, *_] = json.loads(run(fleet, "plan", "-f", path, "-o", "json").stdout)["items"][0]["nodes"]
    assert (row["reason"], row["replacedFirst"]) == ("DrainBlocked", [])
    assert row["unavailable"] == [f"Deployment {fleet.namespace}/web (surge is off)"]

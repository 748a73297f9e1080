import shlex

import pytest
import yaml

from daemonsetjob.client import steer
from daemonsetjob.client.lookup import find
from kubeclient import ApiError
from tests.support.docs import ROOT, code_blocks


def test_the_manuals_rollout_stops_explains_and_reruns_only_the_failures(dsj):
    fleet = dsj.fleet
    nodes = fleet.nodes.add(4)
    fleet.fail_on(*nodes[:3])
    fleet.start_controller()
    _, block = code_blocks("docs/operators/running.md", "sh")
    create, wait, status, logs, rerun = (shlex.split(line)[1:] for line in block.splitlines())

    dsj(*create[:2], "-l", dsj.selector, *create[2:])
    assert "FailureBudgetExceeded" in dsj(*wait, code=3).stderr
    assert dsj(*status).stdout.count("exited with code 3") == 3
    dsj(*logs)
    fleet.fail_on()
    assert "4/4 succeeded" in dsj(*rerun).stdout
    assert [fleet.nodes.run_counts()[node] for node in nodes] == [2, 2, 2, 1]

    nothing = dsj("rerun", "patch", "--failed")
    assert nothing.stdout.endswith(" unchanged\n")
    assert "no node has failed" in nothing.stderr


def test_rerun_forgets_the_previous_reruns_choice_of_nodes(dsj):
    fleet = dsj.fleet
    one, other = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create(schedule="17 4 29 2 *")
    assert dsj.json("rerun", "task", "--wait")["succeeded"] == 2
    dsj("rerun", "task", "--node", one, "--wait")
    assert fleet.nodes.run_counts() == {one: 2, other: 1}
    dsj("rerun", "task", "--wait")
    assert fleet.nodes.run_counts() == {one: 3, other: 2}


def test_rerun_of_one_node_before_the_first_tick_runs_it_alone_and_reports_on_it(dsj):
    fleet = dsj.fleet
    good, bad, _ = fleet.nodes.add(3)
    fleet.fail_on(bad)
    fleet.start_controller()
    fleet.create(schedule="17 4 29 2 *")
    assert dsj.json("rerun", "task", "--node", good, "--wait")["succeeded"] == 1
    dsj("rerun", "task", "--node", bad, "--wait", code=3)
    fleet.wait(phase="Scheduled", succeeded=1, failed=1, pending=1)
    assert fleet.nodes.run_counts() == {good: 1, bad: 1}
    assert "still Scheduled" in dsj("wait", "task", "--timeout=1s", code=4).stderr


def test_rerun_refuses_what_it_cannot_do_and_changes_nothing(dsj, monkeypatch):
    fleet = dsj.fleet
    [tainted] = fleet.nodes.add(1, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    fleet.create()
    monkeypatch.setattr(steer, "FIRST_SIGHT_SECONDS", 0)
    assert "no controller has seen" in dsj.error("rerun", "task")
    fleet.start_controller()
    fleet.wait(phase="Failed")
    assert dsj.error("rerun", "task", "--node=absent") == "error: no node 'absent' in the cluster"
    assert "untolerated taint" in dsj.error("rerun", "task", "--node", tainted)
    assert "either" in dsj.error("rerun", "task", "--failed", "--node", tainted, code=2)
    assert "workflow.k8s.io/rerun" not in fleet.api.get("task", fleet.namespace).annotations


def test_suspend_resume_and_abort_steer_a_run_and_rerun_lifts_the_abort(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.create(maxParallel=1)
    assert dsj("suspend", "task").stdout.endswith("/task suspended\n")
    assert dsj("suspend", "task").stdout.endswith("/task unchanged\n")
    fleet.start_controller()
    fleet.wait(phase="Suspended", pending=2)
    dsj("resume", "task")
    fleet.running_pods(1)
    dsj("abort", "task")
    assert "Aborted" in dsj("wait", "task", code=3).stderr
    reasons = [row["reason"] for row in dsj.json("status", "task")["nodes"]]
    assert reasons == ["Aborted", "NeverStarted"]

    fleet.fail_on()
    assert dsj.json("rerun", "task", "--failed", "--wait")["succeeded"] == 2


def test_edit_never_lands_on_a_later_object_of_the_same_name(dsj):
    fleet = dsj.fleet
    fleet.create()
    earlier = find(fleet.client, "task", fleet.namespace)
    fleet.api.delete("task", fleet.namespace)
    fleet.create()
    with pytest.raises(ApiError, match=r"(?i)uid"):
        steer.abort(fleet.client, earlier)
    assert "abort" not in fleet.api.get("task", fleet.namespace)["spec"]


def test_examples_pass_the_plan_and_run_to_completion(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(2)
    fleet.start_controller()
    names = ("pre-pull", "sysctl", "nightly-cleanup")
    for name in names:
        path = ROOT / "examples" / f"{name}.yaml"
        assert dsj("plan", "-f", path).stderr == ""
        manifest = yaml.safe_load(path.read_text())
        manifest["spec"]["nodeSelector"]["matchLabels"] |= fleet.nodes.labels
        fleet.api.create(manifest, fleet.namespace, field_validation="Strict")
    dsj("rerun", "nightly-cleanup")
    for name in names:
        assert dsj.json("wait", name)["succeeded"] == 2

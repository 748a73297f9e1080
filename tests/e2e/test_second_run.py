"""No node runs or reboots again unless someone has asked for that."""

import json
from contextlib import ExitStack

import pytest

from kubeclient import Client
from kubesandbox import Outcome, Sandbox, SimulatedNodes
from tests.support import maintained
from tests.support.fleet import (
    Fleet,
    ShiftedClock,
    condition,
    failed_nodes,
    job_template,
    node_of,
    outcome,
)
from tests.support.maintained import claim_on, command, is_cordoned, is_in_service
from tests.support.versions import skip_before
from tests.support.waiting import eventually

HOUR = 3600
RESTART_ON_42 = {
    "restartPolicy": "Never",
    "restartPolicyRules": [{"action": "Restart", "exitCodes": {"operator": "In", "values": [42]}}],
}


def back_up(fleet):
    return fleet.api.get("task", fleet.namespace).to_dict()


def delete(fleet, propagation="Background"):
    fleet.api.delete("task", fleet.namespace, propagation=propagation)
    eventually(lambda: not fleet.api.list(fleet.namespace))
    if propagation != "Orphan":
        fleet.remove_jobs()


def restore(fleet, backup):
    """As restore tools do, this leaves the status to a second request."""
    metadata = {key: backup["metadata"].get(key) for key in ("name", "namespace", "annotations")}
    fleet.api.create({"metadata": metadata, "spec": backup["spec"]})
    fleet.catch_up()


def restore_status(fleet, backup):
    patch = [{"op": "add", "path": "/status", "value": backup["status"]}]
    fleet.api.patch("task", patch, fleet.namespace, strategy="json", subresource="status")


def assert_status_is_lost(fleet):
    status = fleet.held("StatusLost", phase="Pending")
    assert "StatusLost" in [each["reason"] for each in status["conditions"]]


def wait_for_events_of_jobs(fleet):
    events = fleet.client.resource("v1", "Event")
    for job in fleet.jobs():
        selector = f"involvedObject.uid={job.uid}"
        eventually(lambda selector=selector: events.list(fleet.namespace, field_selector=selector))


def template_with(**container):
    template = job_template()
    template["spec"]["template"]["spec"]["containers"][0] |= container
    return template


def test_rerun_command_leaves_the_spec_to_the_manifest(fleet):
    one, other = fleet.nodes.add(2)
    fleet.start_controller()

    def send(verb, rerun_id):
        fleet.kubectl(verb, "-f", "-", input=json.dumps(fleet.manifest(rerun={"id": rerun_id})))

    send("apply", "first")
    fleet.wait(phase="Complete", run=1)
    assert fleet.rerun("--node", one) == 0
    stored = fleet.api.get("task", fleet.namespace)
    assert (stored.generation, "workflow.k8s.io/rerun" in stored.annotations) == (1, True)

    for verb in ("apply", "replace"):
        send(verb, "first")
        assert fleet.settle()["run"] == 2
    assert fleet.nodes.run_counts() == {one: 2, other: 1}

    send("apply", "second")
    assert fleet.ended(run=3)["succeeded"] == 2
    assert fleet.nodes.run_counts() == {one: 3, other: 2}


def test_restored_object_starts_nothing_whether_its_status_comes_soon_or_late(fleet):
    nodes = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    backup = back_up(fleet)
    assert "workflow.k8s.io/seen" in backup["metadata"].get("annotations", {})

    for is_late in (False, True):
        delete(fleet)
        restore(fleet, backup)
        if is_late:
            assert_status_is_lost(fleet)
        restore_status(fleet, backup)
        status = fleet.settle()
        assert (status["phase"], status["succeeded"], status.get("waiting")) == (
            "Complete",
            2,
            None,
        )
        assert (fleet.jobs(), fleet.nodes.run_counts()) == ([], dict.fromkeys(nodes, 1))


def test_copy_without_a_status_touches_no_node_until_a_rerun(fleet):
    [node] = fleet.nodes.add(1)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    fleet.wait(phase="Complete")
    backup, before = back_up(fleet), fleet.node_api.get(node).resource_version
    delete(fleet)
    restore(fleet, backup)

    assert_status_is_lost(fleet)
    assert (fleet.jobs(), fleet.node_api.get(node).resource_version) == ([], before)
    assert fleet.rerun() == 0
    assert fleet.nodes.run_counts() == {node: 2}


@pytest.mark.parametrize("is_stale", [False, True], ids=["current", "stale"])
def test_restored_run_goes_on_only_if_the_original_got_no_further(fleet, is_stale):
    nodes = fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1)
    fleet.running_pods(1)
    fleet.edit(suspend=True)
    fleet.wait(phase="Suspended")
    fleet.fail_on()
    fleet.nodes.finish()
    fleet.wait(phase="Suspended", succeeded=1, pending=1)
    backup = back_up(fleet)
    if is_stale:
        fleet.edit(suspend=False)
        fleet.wait(phase="Complete")
    wait_for_events_of_jobs(fleet)

    delete(fleet)
    restore(fleet, backup)
    restore_status(fleet, backup)
    fleet.edit(suspend=False)
    if is_stale:
        assert_status_is_lost(fleet)
    else:
        assert outcome(fleet.ended()) == ("Complete", "AllNodesSucceeded")
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


def test_replacement_lets_the_claimed_node_finish_and_begins_no_other_until_a_new_run_id(fleet):
    done, claimed, untouched = fleet.nodes.add(3)
    fleet.nodes.behaviour = lambda pod: Outcome(seconds=None if node_of(pod) == claimed else 0)
    maintained.start(fleet)
    maintained.create(fleet, settings={})
    fleet.running_pods(1)
    delete(fleet, "Orphan")
    maintained.create(fleet, settings={})
    fleet.wait()
    fleet.fail_on()
    fleet.nodes.finish()

    eventually(lambda: is_in_service(fleet, claimed))
    assert_status_is_lost(fleet)
    assert fleet.nodes.run_counts() == {done: 1, claimed: 1}

    fleet.edit(runId="again", maxParallel=3)
    fleet.wait(phase="Complete", succeeded=3)
    assert fleet.nodes.run_counts() == {done: 2, claimed: 2, untouched: 1}


def test_node_that_is_down_for_its_reboot_when_the_object_is_replaced_resumes_once_back(fleet):
    [node] = fleet.nodes.add(1)
    maintained.simulate(fleet, Reboot=Outcome(seconds=None))
    steps, settings = (
        maintained.note_steps(fleet),
        {
            "reboot": command("Reboot"),
            "verify": command("Verify"),
        },
    )
    maintained.start(fleet)
    maintained.create(fleet, settings=settings)
    eventually(lambda: "Reboot" in steps)
    fleet.running_pods(1)
    fleet.nodes.set_ready(node, False)
    delete(fleet, "Orphan")
    maintained.create(fleet, settings=settings)
    assert fleet.settle()["phase"] != "Failed"

    fleet.nodes.reboot(node)
    fleet.nodes.finish(exit_code=255)
    fleet.nodes.set_ready(node, True)
    eventually(lambda: is_in_service(fleet, node))
    assert steps == ["Run", "Reboot", "Verify"]


def test_crash_after_a_create_never_repeats_the_job_and_one_before_it_costs_nothing(
    fleet, kube_proxy
):
    nodes = fleet.nodes.add(2)
    client = fleet.enter_context(Client.from_config(kube_proxy.kubeconfig))

    def cut_off_after_the_first_job(verb, *_):
        if verb == "create" and fleet.jobs():
            kube_proxy.refuse()

    client.add_observer(cut_off_after_the_first_job)
    first = fleet.start_controller(client=client)
    fleet.create(maxRetries=1)
    eventually(lambda: [job for job in fleet.jobs() if condition(job["status"], "Complete")])
    first.stop()
    [created] = fleet.job_nodes()
    wait_for_events_of_jobs(fleet)
    fleet.remove_jobs()

    fleet.start_controller()
    status = fleet.ended()
    assert (failed_nodes(status), status["succeeded"]) == ({created: "ResultUnknown"}, 1)
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


@pytest.fixture
def settling(fleet):
    """A node that has an hour of `Settle` ahead, and a function that lets the hour pass."""
    [node] = fleet.nodes.add(1)
    manager = maintained.start(fleet)
    maintained.create(fleet, settings={"settleSeconds": HOUR}, stuckTimeoutSeconds=0)
    maintained.wait_for_step(fleet, "Settle")
    eventually(lambda: claim_on(fleet, node).step == "Settle")

    def let_the_hour_pass():
        manager.stop()
        maintained.start(fleet, clock=ShiftedClock(hours=2))

    return node, let_the_hour_pass


def test_abort_lets_a_verified_node_settle_and_succeed(fleet, settling):
    node, let_the_hour_pass = settling
    fleet.edit(abort=True)
    assert failed_nodes(fleet.settle()) == {}
    assert claim_on(fleet, node).step == "Settle"

    let_the_hour_pass()
    fleet.wait(succeeded=1, failed=0)
    eventually(lambda: is_in_service(fleet, node))
    assert fleet.nodes.run_counts() == {node: 1}


def test_object_that_replaces_a_deleted_one_goes_on_from_settle(fleet, settling):
    node, let_the_hour_pass = settling
    delete(fleet)
    fleet.catch_up()
    assert (claim_on(fleet, node) is not None, is_cordoned(fleet, node)) == (True, False)
    maintained.create(fleet, settings={"settleSeconds": HOUR}, stuckTimeoutSeconds=0)
    maintained.wait_for_step(fleet, "Settle")

    let_the_hour_pass()
    fleet.wait(succeeded=1, failed=0)
    assert fleet.nodes.run_counts() == {node: 1}


def test_claim_of_a_deleted_object_goes_when_the_node_has_settled(fleet, settling):
    node, let_the_hour_pass = settling
    delete(fleet)
    fleet.catch_up()
    assert claim_on(fleet, node)
    let_the_hour_pass()
    eventually(lambda: is_in_service(fleet, node))


def test_pod_that_restarts_on_failure_keeps_the_backoff_limit_of_kubernetes(fleet):
    fleet.nodes.add(1)
    fleet.start_controller()
    fleet.create(jobTemplate=job_template(restartPolicy="OnFailure"))
    [job] = eventually(fleet.jobs)
    assert job["spec"]["backoffLimit"] == 6


@pytest.mark.parametrize(
    "container", [{"restartPolicy": "OnFailure"}, RESTART_ON_42], ids=["policy", "rules"]
)
def test_container_that_restarts_by_itself_is_invalid_where_a_script_must_run_once(
    fleet, container
):
    maintained.start(fleet)
    template = template_with(**container)
    by_job = {"reboot": {"byJob": True}, "verify": command("Verify")}
    maintained.create(fleet, "by-job", settings=by_job, jobTemplate=template)
    fleet.create("gang", gang={}, jobTemplate=template)
    for name in ("by-job", "gang"):
        status = fleet.ended(name, run=0)
        assert outcome(status) == ("Failed", "InvalidSpec")
        assert "restartPolicy" in condition(status, "Failed")["message"]


@pytest.fixture
def fleet_with_restart_rules(kube_sandbox, kube_sandbox_options):
    """On a control plane of its own, since Kubernetes 1.34 has them behind a feature gate."""
    skip_before("1.34", kube_sandbox, "restart rules for containers")
    flags = ["--feature-gates=ContainerRestartRules=true"]
    with ExitStack() as stack:
        sandbox = stack.enter_context(Sandbox(**kube_sandbox_options, apiserver_flags=flags))
        client = stack.enter_context(sandbox.client())
        nodes = stack.enter_context(SimulatedNodes(sandbox))
        sandbox.create_namespace("rules")
        yield stack.enter_context(Fleet(sandbox, client, "rules", nodes))


def test_restart_rules_of_the_scripts_container_stay_out_of_the_other_steps(
    fleet_with_restart_rules,
):
    fleet = fleet_with_restart_rules
    fleet.nodes.add(1)
    maintained.start(fleet)
    template = template_with(**RESTART_ON_42)
    maintained.create(fleet, settings={"needed": command("Check")}, jobTemplate=template)

    eventually(lambda: len(fleet.jobs()) == 2)
    pods = [job["spec"]["template"] for job in fleet.jobs()]
    fields = {
        maintained.step_of(pod): pod["spec"]["containers"][0].keys() & RESTART_ON_42.keys()
        for pod in pods
    }
    assert fields == {"Check": set(), "Run": RESTART_ON_42.keys()}

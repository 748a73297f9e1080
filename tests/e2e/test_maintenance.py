"""Maintenance against the real API server. tests/nodes has what needs a kubelet."""

import pytest

from informers import InformerFactory
from kubeclient import Invalid
from kubesandbox import Outcome
from tests.support import maintained
from tests.support.fleet import condition, job_template
from tests.support.maintained import EVERY_STEP, claim_on, is_cordoned, node_events
from tests.support.simulated_pods import Pods
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web, web_pods


@pytest.fixture
def node(fleet):
    maintained.simulate(fleet)
    return fleet.nodes.add(1)[0]


def sample(manager, metric, **labels):
    return manager.registry.get_sample_value(f"daemonsetjob_{metric}", labels)


def test_node_is_drained_patched_rebooted_and_put_back_as_it_was(fleet, node):
    deploy_web(fleet, 1, spec=RECREATE)
    [evicted], before = web_pods(fleet), fleet.node_api.get(node)
    maintained.simulate(fleet, Verify=Outcome(seconds=None))
    manager = maintained.start(fleet)
    maintained.create(fleet, onSuccess={"labels": {"example.com/kernel": "6.12"}})

    maintained.wait_for_step(fleet, "Verify")
    [verify] = eventually(
        lambda: [pod for pod in fleet.pods() if pod["status"]["phase"] == "Running"]
    )
    during = fleet.node_api.get(node)
    assert evicted.uid not in {pod.uid for pod in fleet.pods()}
    assert during["spec"]["unschedulable"]
    assert during.annotations["cluster-autoscaler.kubernetes.io/scale-down-disabled"] == "true"
    assert claim_on(fleet, node).boot_id == before["status"]["nodeInfo"]["bootID"]
    fleet.catch_up()
    assert sample(manager, "step_nodes", namespace=fleet.namespace, name="task", step="Verify") == 1
    fleet.nodes.finish(verify)

    assert "activeNodes" not in fleet.wait(phase="Complete", succeeded=1)
    after = fleet.node_api.get(node)
    assert after.labels == before.labels | {"example.com/kernel": "6.12"}
    assert (after.annotations, is_cordoned(fleet, node)) == (before.annotations, False)
    assert {(node, step) for step in ("Check", "Run", "Verify")} <= {*maintained.steps_taken(fleet)}
    assert after["status"]["nodeInfo"]["bootID"] != before["status"]["nodeInfo"]["bootID"]
    assert sample(manager, "step_duration_seconds_count", step="Drain") == 1
    eventually(lambda: {"Cordoned", "BackInService"} <= node_events(fleet, node).keys())


def test_blocked_drain_names_the_pod_and_the_budget_and_stops_the_run(fleet, node):
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    fleet.nodes.add(1)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {"timeoutSeconds": 1}})
    [failure] = fleet.wait(phase="Failed", pending=1)["failedNodes"]
    assert (failure["name"], failure["reason"]) == (node, "DrainBlocked")
    assert (
        f"{web_pods(fleet)[0].key} cannot be evicted: The disruption budget web"
        in failure["message"]
    )
    assert (claim_on(fleet, node), is_cordoned(fleet, node), fleet.jobs()) == (None, False, [])


@pytest.mark.parametrize("step", ["Drain", "Run"])
def test_deleted_owners_node_is_put_back_or_says_why_not_even_after_a_restart(fleet, node, step):
    deploy_web(fleet, 1, min_available=int(step == "Drain"), spec=RECREATE)
    maintained.simulate(fleet, Run=Outcome(seconds=None))
    manager = maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    eventually(lambda: (claim := claim_on(fleet, node)) and claim.step == step)
    manager.stop()
    fleet.api.delete("task", fleet.namespace)
    manager = maintained.start(fleet)
    if step == "Drain":
        eventually(lambda: not (claim_on(fleet, node) or is_cordoned(fleet, node)))
        return
    eventually(
        lambda: f"{fleet.namespace}/task" in node_events(fleet, node).get("LeftOutOfService", "")
    )
    assert (claim_on(fleet, node).reason, is_cordoned(fleet, node)) == ("OwnerDeleted", True)
    labels = {"namespace": fleet.namespace, "name": "task", "node": node, "reason": "OwnerDeleted"}
    eventually(lambda: sample(manager, "node_out_of_service", **labels) == 1)


def test_owners_of_two_controllers_never_have_claims_at_once(fleet):
    maintained.simulate(fleet)
    names, claimed, overlaps = fleet.nodes.add(2), {}, []

    def note(_, node):
        claimed[node.name] = "workflow.k8s.io/maintenance" in node.annotations
        overlaps.append(sum(claimed.values()))

    factory = fleet.enter_context(InformerFactory(fleet.client))
    factory.informer("v1", "Node").add_handler(on_update=note)
    factory.start()
    factory.wait_for_sync()
    for shard in "ab":
        maintained.start(fleet, selector=f"shard={shard}")
        manifest = fleet.manifest(shard, maxParallel=1, maintenance={"lock": fleet.namespace})
        manifest["metadata"]["labels"] = {"shard": shard}
        fleet.api.create(manifest)
    for shard in "ab":
        fleet.wait(shard, phase="Complete", succeeded=2)
    assert (max(overlaps), fleet.nodes.run_counts()) == (1, dict.fromkeys(names, 2))


def test_blocking_pod_holds_its_node_until_it_ends(fleet, node):
    pods = Pods(fleet.client, fleet.namespace)
    pods.create("backup", node, restartPolicy="Always")
    pods.api.patch("backup", {"metadata": {"labels": {"backup": fleet.namespace}}}, fleet.namespace)
    maintained.start(fleet)
    maintained.create(fleet, settings={"blockedBy": {"matchLabels": {"backup": fleet.namespace}}})
    assert (
        f"{fleet.namespace}/backup" in eventually(lambda: fleet.status().get("waiting"))["message"]
    )
    pods.delete("backup")
    assert "waiting" not in fleet.wait(phase="Complete")


def test_steps_run_with_a_template_that_only_suits_its_own_job(fleet, node):
    job = {"completionMode": "Indexed", "completions": 2, "backoffLimitPerIndex": 1}
    template = job_template(job=job, initContainers=[{"name": "fetch", "image": "busybox:1.37"}])
    maintained.start(fleet)
    maintained.create(fleet, settings={"verify": EVERY_STEP["verify"]}, jobTemplate=template)
    fleet.wait(phase="Complete")
    assert fleet.nodes.run_counts() == {node: 3}


def test_namespace_that_is_not_listed_is_refused_and_not_removed(fleet, node):
    fleet.start_controller(remove_invalid=True)
    maintained.create(fleet)
    failed = condition(fleet.wait(phase="Failed"), "Failed")
    assert failed["reason"] == "MaintenanceNotAllowed"
    assert "--maintenance-namespace" in failed["message"]
    fleet.settle()
    assert (fleet.jobs(), claim_on(fleet, node)) == ([], None)


def test_crd_refuses_the_status_of_a_controller_that_would_ignore_maintenance(fleet):
    def write_version_1(generation):
        status = {"observedGeneration": generation, "record": {"version": 1}}
        fleet.api.patch_status("task", status, fleet.namespace)

    fleet.create()
    write_version_1(1)
    fleet.edit(maintenance={}, maxParallel=1)
    with pytest.raises(Invalid, match="too old for maintenance"):
        write_version_1(2)

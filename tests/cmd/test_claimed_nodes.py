"""`nodes`, and the nodes that `delete` names."""

import yaml

from api.claim import Claim, claim_patch
from api.labels import CLAIM_ANNOTATION
from api.steps import Step
from daemonsetjob.client import claimed_nodes
from kubesandbox import Outcome
from tests.support import maintained
from tests.support.maintained import claim_on, is_cordoned
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web


def wait_for_claim(fleet, node, step):
    eventually(lambda: (claim := claim_on(fleet, node)) and claim.step == step)


def claim(fleet, step, reason="", owner="task"):
    """Adds a node with this claim."""
    [node] = fleet.nodes.add(1)
    new = Claim(f"{fleet.namespace}/{owner}", step=step, reason=reason)
    fleet.node_api.patch(node, claim_patch(fleet.node_api.get(node), new))
    return node


def rows(dsj, *flags, **options):
    items = dsj.json("nodes", *flags, **options)["items"]
    return {row["node"]: row for row in items if row["node"] in dsj.fleet.nodes.names}


def test_node_of_an_object_deleted_during_run_is_named_and_listed_until_released(dsj):
    fleet = dsj.fleet
    maintained.simulate(fleet, Run=Outcome(seconds=None))
    node, _ = fleet.nodes.add(2)
    maintained.start(fleet)
    maintained.create(fleet, settings={})
    wait_for_claim(fleet, node, "Run")
    owner = f"{fleet.namespace}/task"
    known = {"node": node, "cordoned": True, "owner": owner, "ownerExists": True, "step": "Run"}
    assert rows(dsj) == {node: known | {"reason": "", "message": ""}}

    [warning] = dsj("delete", "task").stderr.splitlines()
    assert f"the node {node} stays cordoned, in the step Run, until you run" in warning
    eventually(lambda: rows(dsj)[node]["reason"] == "OwnerDeleted")
    header, row = dsj("nodes", "-n", fleet.namespace).stdout.splitlines()
    assert header.split() == ["NODE", "CORDONED", "OWNER", "STEP", "REASON"]
    assert row.split()[:6] == [node, "yes", owner, "(deleted)", "Run", "OwnerDeleted:"]

    dsj(*warning.partition(": daemonsetjob ")[2].split(), "--force")
    assert "no node is claimed" in dsj("nodes", "-n", fleet.namespace).stderr
    assert yaml.safe_load(dsj("nodes", "-n", fleet.namespace, "-oyaml").stdout) == {"items": []}


def test_delete_does_not_name_a_node_that_the_controller_puts_back(dsj, monkeypatch):
    fleet = dsj.fleet
    monkeypatch.setattr(claimed_nodes, "PUT_BACK_SECONDS", 90)
    maintained.simulate(fleet)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    wait_for_claim(fleet, node, "Drain")
    assert dsj("delete", "task").stderr == ""
    assert not is_cordoned(fleet, node)


def test_delete_names_only_its_own_nodes_that_are_still_cordoned(dsj, monkeypatch):
    fleet = dsj.fleet
    monkeypatch.setattr(claimed_nodes, "PUT_BACK_SECONDS", 0)
    by_step = {step: claim(fleet, step) for step in Step if step is not Step.CHECK}
    fleet.node_api.patch(by_step[Step.SETTLE], {"spec": {"unschedulable": True}})
    fleet.node_api.patch(claim(fleet, Step.RUN, "Error"), {"spec": {"unschedulable": False}})
    claim(fleet, Step.SETTLE, "NodeNotReady")
    claim(fleet, Step.RUN, owner="another")
    fleet.create()
    *warnings, others = dsj("delete", "task").stderr.splitlines()
    cordoned = Step.CORDON, Step.DRAIN, Step.RUN, Step.REBOOT_CHECK, Step.REBOOT, Step.VERIFY
    assert [line.split()[3] for line in warnings] == [by_step[step] for step in cordoned]
    assert "a claim stays on 2 nodes in service" in others


def test_nodes_lists_damaged_claims_and_needs_only_the_right_to_list_nodes(dsj):
    fleet = dsj.fleet
    sound = claim(fleet, Step.SETTLE)
    damaged, odd = fleet.nodes.add(2)
    for node, text in ((damaged, "{"), (odd, '{"owner": "no slash"}')):
        fleet.node_api.patch(node, {"metadata": {"annotations": {CLAIM_ANNOTATION: text}}})
    user = dsj.account("--verb=list", "--resource=nodes")
    listed = eventually(lambda: rows(dsj, kubeconfig=user))
    assert (listed[sound]["ownerExists"], listed[sound]["cordoned"]) == (None, False)
    assert (listed[damaged]["owner"], listed[damaged]["reason"]) == ("", "UnreadableClaim")
    assert rows(dsj)[odd]["owner"] == "no slash"
    assert rows(dsj, "-n", "elsewhere").keys() == {damaged}


def test_delete_says_when_it_may_not_look_for_cordoned_nodes(dsj):
    fleet = dsj.fleet
    fleet.create("plain")
    maintained.create(fleet)
    user = dsj.account("--verb=get,list,delete", "--resource=dsj")
    eventually(lambda: dsj("list", kubeconfig=user))
    assert dsj("delete", "plain", kubeconfig=user).stderr == ""
    assert "cannot tell whether a node" in dsj("delete", "task", kubeconfig=user).stderr

"""What the commands show of a gang."""

from kubesandbox import Outcome
from tests.support.fleet import node_of


def test_plan_shows_the_ranks_that_the_members_then_get(dsj):
    fleet = dsj.fleet
    nodes = fleet.nodes.add(2)
    create = "create", "task", "--gang", "-l", dsj.selector
    manifest = dsj(*create, "--dry-run", "--", "true").stdout
    heading, _, header, *rows = dsj("plan", "-f", "-", input=manifest).stdout.splitlines()
    assert (heading.endswith("all at once"), header.split()[:2]) == (True, ["NODE", "RANK"])
    planned = dict(row.split()[:2] for row in rows[:2])
    assert planned == {nodes[0]: "0", nodes[1]: "1"}

    fleet.start_controller()
    dsj(*create, "--wait", "--", "true")
    variables = {node_of(pod): pod["spec"]["containers"][0]["env"] for pod in fleet.pods()}
    assert {node: each[0]["value"] for node, each in variables.items()} == planned
    assert "together with gang" in dsj.error(*create, "--max-parallel=1", "--", "true", code=2)


def test_status_and_run_tell_the_member_that_failed_from_those_that_were_torn_down(dsj):
    fleet = dsj.fleet
    *others, last = fleet.nodes.add(3)
    failure, endless = Outcome(4, logs="no link\n"), Outcome(seconds=None)
    fleet.nodes.behaviour = lambda pod: failure if node_of(pod) == last else endless
    fleet.start_controller()
    run = dsj("run", "--gang", "--name=task", "--keep", "-l", dsj.selector, "true", code=3)
    assert "(Failed: GangFailed: torn down" in run.stdout.splitlines()[0]
    assert run.stdout.splitlines()[1:] == [f"1 node: {last} (Failed: exit code 4)", "  no link"]

    fleet.settle()
    assert f"The gang failed first on {last} (Error: " in dsj("status", "task").stdout
    rows = [(row["node"], row["reason"]) for row in dsj.json("status", "task")["nodes"]]
    assert rows == [(last, "Error"), *((node, "GangFailed") for node in others)]
    assert "every node runs again" in dsj("rerun", "task", "--node", last).stderr

"""`history`, and what `status` and `logs` take from the reports."""

from api.labels import RUN_LABEL
from kubesandbox import Outcome
from tests.support.fleet import node_of
from tests.support.waiting import eventually


def outcomes(dsj, *expected):
    """Returns the runs once their reports are complete."""

    def reported():
        runs = dsj.json("history", "task")["runs"]
        return [run["outcome"] for run in runs] == list(expected) and runs

    return eventually(reported, interval=0.2)


def fail_with(fleet, logs):
    fleet.nodes.behaviour = lambda pod: (
        Outcome(3, logs=logs[node_of(pod)]) if node_of(pod) in logs else Outcome()
    )


def test_reports_tell_of_each_run_and_stand_in_for_pods_that_are_gone(dsj):
    fleet = dsj.fleet
    once, twice, fine = fleet.nodes.add(3)
    long = "".join(f"line {number}\n" for number in range(8))
    fail_with(fleet, {once: f"{long}\x1b[2Jdisk full\n", twice: "first try\n"})
    fleet.start_controller()
    fleet.create()
    outcomes(dsj, "NodesFailed")
    fail_with(fleet, {twice: "second try\n"})
    dsj("rerun", "task", "--node", twice)
    first, second = outcomes(dsj, "NodesFailed", "NodesFailed")
    assert (first["counts"], second["counts"]) == ({"Failed": 2, "Succeeded": 1}, {"Failed": 1})
    eventually(lambda: "second try" in dsj("history", "task", "--run=2").stdout)

    _, *rows = (line.split() for line in dsj("history", "task").stdout.splitlines())
    assert [row[:2] + row[4:] for row in rows] == [
        ["1", "NodesFailed", "1", "2"],
        ["2", "NodesFailed", "0", "1"],
    ]
    [run] = dsj.json("history", "task", "--run=1")["runs"]
    assert [(n["name"], n["exitCode"]) for n in run["nodes"]] == [(once, 3), (twice, 3), (fine, 0)]
    of_node = dsj("history", "task", "--node", twice).stdout.splitlines()
    assert of_node[2::2] == ["  | first try", "  | second try"]
    assert "is not in run 2" in dsj("history", "task", "--run=2", "--node", fine).stderr
    assert "no node 'absent'" in dsj.error("history", "task", "--node=absent")
    assert "no report on run 7; there are 1, 2" in dsj.error("history", "task", "--run=7")

    def last_lines():
        return [
            line[4:] for line in dsj("status", "task").stdout.splitlines() if line[:4] == "  | "
        ]

    expected = ["[...]", *long.splitlines()[-4:], "\\x1b[2Jdisk full", "second try"]
    assert last_lines() == expected
    fleet.kubectl("delete", "jobs", "--all")
    eventually(lambda: not fleet.pods())
    assert last_lines() == expected
    logs = dsj("logs", "task", "--failed", "--tail=1")
    assert logs.stdout == f"[{once}] \\x1b[2Jdisk full\n[{twice}] second try\n"
    assert logs.stderr.count("showing the last lines from its report") == 2
    [item] = dsj.json("logs", "task", "--node", twice)["items"]
    assert (item["output"], item["fromReport"]) == ("second try\n", True)

    # What a node said in an earlier run is never passed off as its present result.
    fleet.manager.stop()
    fleet.kubectl("delete", "dsjr", "-l", f"{RUN_LABEL}=2")
    assert last_lines() == expected[:-1]
    assert "run 2 has no report" in dsj("history", "task").stderr

    user = dsj.account("--verb=get,list,watch", "--resource=dsj,jobs,pods,nodes")
    eventually(lambda: "right to list the reports" in dsj.error("history", "task", kubeconfig=user))
    assert "exited with code 3" in dsj("status", "task", kubeconfig=user).stdout
    assert "its Pod is gone" in dsj("logs", "task", kubeconfig=user).stderr


def test_missing_reports_are_explained(dsj, monkeypatch):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    fleet.create()
    fleet.create("none", historyLimit=0)
    assert "has not run yet" in dsj("history", "task").stderr
    assert "raise its spec.historyLimit" in dsj.error("history", "none")
    fleet.start_controller()
    outcomes(dsj, "Complete")
    fleet.manager.stop()

    reports = fleet.client.resource("workflow.k8s.io/v1", "DaemonSetJobReport")
    [first] = reports.list(fleet.namespace)
    reports.patch(first.name, {"nodes": None}, fleet.namespace)
    assert "a piece of it is missing" in dsj("history", "task").stderr
    reports.patch(first.name, {"piece": 1}, fleet.namespace)
    gap = dsj("history", "task")
    assert "a piece of it is missing" in gap.stderr
    assert "Unknown" in gap.stdout
    reports.delete(first.name, fleet.namespace)
    assert "they were deleted" in dsj.error("history", "task")

    # As in a cluster that lacks the CRD, which other tests need.
    monkeypatch.setattr("api.report.DaemonSetJobReport.kind", "NotInstalled")
    remedy = "so runs leave no history; run: daemonsetjob crd | kubectl apply --server-side"
    assert remedy in dsj.error("history", "task")
    dsj("logs", "task")

import signal

from kubesandbox import Outcome
from tests.support.fleet import job_template, node_of
from tests.support.waiting import eventually


def test_lines_come_node_by_node_behind_their_prefix(dsj):
    fleet = dsj.fleet
    good, bad, stuck = fleet.nodes.add(3)
    outcomes = {
        good: Outcome(logs="one\n[red]two[/] :smile: é"),
        bad: Outcome(exit_code=1, logs="\x1b[2Jboom\r[forged] ok\n"),
        stuck: Outcome(waiting="ImagePullBackOff"),
    }
    fleet.nodes.behaviour = lambda pod: outcomes[node_of(pod)]
    fleet.start_controller()
    fleet.create(historyLimit=0)
    fleet.wait(succeeded=1, failed=1, active=1)
    [failure] = fleet.failures()
    eventually(lambda: f"{stuck}: has not started; ImagePullBackOff" in dsj("logs", "task").stderr)

    one, two = f"[{good}] one", f"[{good}] [red]two[/] :smile: é"
    boom = f"[{bad}] \\x1b[2Jboom\\r[forged] ok"
    assert dsj("logs", "task").stdout.splitlines() == [one, two, boom]
    assert dsj("logs", "task", "--failed").stdout.splitlines() == [boom]
    assert dsj("logs", "task", "--node", good, "--tail=1").stdout.splitlines() == [two]
    assert dsj.error("logs", "task", "--node=absent") == "error: no node 'absent' in the cluster"
    assert dsj.error("logs", "task", "-c", "absent") == "error: no container 'absent', only main"

    [fine, broken, waiting] = dsj.json("logs", "task")["items"]
    assert (fine["node"], fine["container"], fine["fromReport"]) == (good, "main", False)
    assert broken["output"] == outcomes[bad].logs
    assert (waiting["output"], waiting["warning"][:15]) == ("", "has not started")
    assert "--follow" in dsj.error("logs", "task", "-f", "-o", "json", code=2)

    fleet.kubectl("delete", "job", *(job.name for job in fleet.jobs() if node_of(job) == bad))
    gone = dsj("logs", "task", "--failed")
    assert gone.stdout == ""
    assert f"{bad}: its Pod is gone; {failure['reason']}: {failure['message']}" in gone.stderr


def test_long_log_is_cut_with_a_mark(dsj, monkeypatch):
    monkeypatch.setattr("daemonsetjob.client.logs.LONGEST_LOG", 7)
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    fleet.nodes.behaviour = lambda _: Outcome(logs="one\nfour\nfive\n")
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    assert dsj("logs", "task").stdout.startswith(f"[{node}] one\n[{node}] fou\n[{node}] [cut at ")
    [item] = dsj.json("logs", "task")["items"]
    assert (item["output"], item["truncated"]) == ("one\nfou\n", True)


def test_containers_are_told_apart_and_a_dead_node_spoils_only_its_own_log(dsj):
    fleet = dsj.fleet
    dead, alive = fleet.nodes.add(2)
    fleet.nodes.behaviour = lambda _: Outcome(logs="hello\n")
    template = job_template()
    template["spec"]["template"]["spec"]["containers"].append({"name": "side", "image": "x"})
    fleet.start_controller()
    fleet.create(jobTemplate=template)
    fleet.wait(phase="Complete")
    both = dsj("logs", "task", "--node", alive).stdout
    assert both == f"[{alive}/main] hello\n[{alive}/side] hello\n"

    fleet.nodes.set_ready(dead, False)
    result = dsj("logs", "task", "-c", "side", code=1)
    assert result.stdout == f"[{alive}] hello\n"
    assert f"warning: {dead}: " in result.stderr


def test_follow_streams_new_lines_and_later_pods_until_the_run_ends(dsj):
    fleet = dsj.fleet
    first, second = fleet.nodes.add(2)
    fleet.hold_pods(logs="begun\n")
    fleet.start_controller()
    fleet.create(maxParallel=1)
    with (
        dsj.background("logs", "task", "--follow") as following,
        dsj.background("logs", "task", "--follow") as interrupted,
    ):
        interrupted.expect(f"[{first}] begun")
        assert interrupted.stop(signal.SIGINT) == 130

        following.expect(f"[{first}] begun")
        [pod] = fleet.running_pods(1)
        fleet.nodes.write_log(pod, "more\n")
        following.expect(f"[{first}] more")
        fleet.nodes.behaviour = lambda _: Outcome(logs="brief\n")
        fleet.nodes.finish(pod)
        assert following.wait() == 0
        assert following.stdout == f"[{first}] begun\n[{first}] more\n[{second}] brief\n"

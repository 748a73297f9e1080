import json
import os
import shlex
import signal
import subprocess

import pytest

from daemonsetjob.render.answers import short_names
from kubesandbox import Outcome
from tests.support.commands import COMMAND, environment
from tests.support.docs import code_blocks
from tests.support.fleet import node_of
from tests.support.waiting import eventually

TAINT = {"key": "gpu", "effect": "NoSchedule"}


def answer(fleet, outcomes, default=None):
    fleet.nodes.behaviour = lambda pod: outcomes.get(node_of(pod), default or Outcome(logs="6.8\n"))


def left(fleet):
    return fleet.api.list(fleet.namespace)


def test_equal_answers_are_printed_once_and_rare_ones_and_failures_last(dsj):
    fleet = dsj.fleet
    broken, rare, *_ = nodes = fleet.nodes.add(5)
    answer(fleet, {broken: Outcome(2, logs="6.8\n"), rare: Outcome(logs="\x1b[2J[red]5.4\n1 node")})
    fleet.start_controller()
    result = dsj("run", "-l", dsj.selector, "--", "uname", "-r", code=3)
    assert result.stdout.splitlines() == [
        f"3 nodes: {fleet.nodes.prefix}-[0002-0004]",
        "  6.8",
        f"1 node: {rare} (differs from most)",
        "  \\x1b[2J[red]5.4",
        "  1 node",
        f"1 node: {broken} (Failed: exit code 2)",
        "  6.8",
    ]
    assert "4/5 succeeded, 1 failed" in result.stderr
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)
    assert not left(fleet)
    eventually(lambda: not fleet.pods())


def test_the_manuals_examples_run(dsj, tmp_path, monkeypatch):
    [node] = dsj.fleet.nodes.add(1, labels={"pool": "gpu"})
    dsj.fleet.start_controller()
    monkeypatch.chdir(tmp_path)
    (tmp_path / "check.sh").write_text("true\n")
    for example in code_blocks("docs/operators/running.md", "sh")[0].splitlines():
        assert dsj(*shlex.split(example)[1:]).stdout.startswith(f"1 node: {node}\n")
    assert (tmp_path / "disks" / node).exists()


def test_programs_get_lines_a_document_or_files_cut_with_a_mark(dsj, tmp_path):
    fleet = dsj.fleet
    empty, long = fleet.nodes.add(2)
    answer(fleet, {empty: Outcome(), long: Outcome(logs="12345\n67890\n")})
    fleet.start_controller()
    run = "run", "-l", dsj.selector, "--limit-bytes=8"
    lines = dsj(*run, "--no-group", "true").stdout.splitlines()
    assert lines == [f"[{long}] {text}" for text in ("12345", "67", "[cut at 8 bytes]")]

    seen = json.loads(dsj(*run, "-o", "json", "--output-dir", tmp_path / "new", "true").stdout)
    assert (seen["phase"], seen["succeeded"]) == ("Complete", 2)
    assert [(n["node"], n["exitCode"], n["output"], n["truncated"]) for n in seen["nodes"]] == [
        (empty, 0, "", False),
        (long, 0, "12345\n67", True),
    ]
    files = {path.name: path.read_text() for path in (tmp_path / "new").iterdir()}
    assert files == {empty: "", long: "12345\n67\n[cut at 8 bytes]\n"}


def test_no_node_a_skipped_node_and_an_unread_answer_are_no_success(dsj):
    fleet = dsj.fleet
    fleet.start_controller()
    run = "run", "-l", dsj.selector
    assert "error: no node matches" in dsj(*run, "true", code=3).stderr

    [plain], [tainted] = fleet.nodes.add(1), fleet.nodes.add(1, taints=[TAINT])
    skipped = dsj(*run, "true", code=3)
    assert skipped.stdout.splitlines() == [
        f"1 node: {plain}",
        "  [no output]",
        f"1 node: {tainted} (Skipped: Taint: has the untolerated taint gpu:NoSchedule)",
    ]
    assert "--tolerate-all" in skipped.stderr

    # The API server no longer finds this node's kubelet.
    closed = {"daemonEndpoints": {"kubeletEndpoint": {"Port": 1}}}
    fleet.node_api.patch_status(tainted, closed)
    unread = dsj(*run, "--tolerate-all", "true", code=1)
    assert f"1 node: {tainted} (output not read: " in unread.stdout
    assert not left(fleet)


def test_answer_outlasts_its_node_and_a_node_that_goes_without_one_is_lost(dsj):
    fleet = dsj.fleet
    done, running, waiting = fleet.nodes.add(3)
    answer(fleet, {running: Outcome(seconds=None)})
    fleet.start_controller()

    def log_reads():
        counts = fleet.sandbox.request_counts()
        return sum(n for (_, resource, _), n in counts.items() if resource == "pods/log")

    before = log_reads()
    with dsj.background("run", "-l", dsj.selector, "--max-parallel=1", "-ojson", "true") as run:
        fleet.running_pods(1)
        run.expect("1/3 succeeded, 1 active")
        run.until(lambda: log_reads() > before)
        for node in (done, waiting, running):
            fleet.nodes.remove(node)
        assert run.wait() == 3
        assert [(n["state"], n["output"]) for n in json.loads(run.stdout)["nodes"]] == [
            ("Succeeded", "6.8\n"),
            ("Lost", None),
            ("Lost", None),
        ]


def test_ctrl_c_prints_what_there_is_and_cleans_up_and_a_ttl_covers_a_killed_client(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    run = "run", "--node", node
    with (
        dsj.background(*run, "--name=interrupted", "true") as interrupted,
        dsj.background(*run, "--name=kept", "--keep", "true") as kept,
        dsj.background(*run, "--name=killed", "true") as killed,
    ):
        for each in (interrupted, kept, killed):
            each.expect("1 active")
        assert (interrupted.stop(signal.SIGINT), kept.stop()) == (130, 143)
        assert interrupted.stdout.startswith(f"1 node: {node} (Active")
    specs = {obj.name: obj["spec"] for obj in left(fleet)}
    assert specs.keys() == {"kept", "killed"}
    assert specs["kept"]["abort"]
    assert "ttlSecondsAfterFinished" not in specs["kept"]
    assert specs["killed"]["ttlSecondsAfterFinished"] == 3600
    fleet.running_pods(1)


def test_kept_run_is_not_reopened_by_a_late_node_nor_touched_by_a_namesake(dsj):
    fleet = dsj.fleet
    [first] = fleet.nodes.add(1)
    fleet.start_controller()
    run = "run", "-l", dsj.selector, "--name=task"
    assert "task is kept" in dsj(*run, "--keep", "true").stderr
    assert "already exists" in dsj.error(*run, "true")
    fleet.nodes.add(1)
    assert fleet.settle()["phase"] == "Complete"
    assert fleet.nodes.run_counts() == {first: 1}


def test_closed_pipe_leaves_nothing_behind(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    fleet.start_controller()
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        argv, env = [COMMAND, "run", "--node", node, "true"], environment(dsj.kubeconfig)
        result = subprocess.run(argv, stdout=pipe, stderr=subprocess.PIPE, env=env, text=True)
    assert result.returncode == 1
    assert "Error" not in result.stderr
    assert (fleet.nodes.run_counts(), left(fleet)) == ({node: 1}, [])


def test_without_a_controller_it_gives_up_and_leaves_nothing_to_run_later(dsj, monkeypatch):
    assert "Waiting for the controller" in dsj("run", "--timeout=0", "true", code=4).stderr
    monkeypatch.setattr("daemonsetjob.commands.run.CONTROLLER_SECONDS", 0)
    assert "error: no controller has seen" in dsj("run", "true", code=1).stderr
    assert not left(dsj.fleet)


def test_what_cannot_work_is_refused_before_anything_is_created(dsj, tmp_path):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    (tmp_path / "file").touch()
    assert "give a command" in dsj.error("run", code=2)
    assert "No such file" in dsj.error("run", "--script", tmp_path / "absent")
    assert "no node 'absent'" in dsj.error("run", "--node", node, "--node=absent", "true")
    assert "does not match --selector" in dsj.error("run", "--node", node, "-l", "a=b", "true")
    assert "File exists" in dsj.error("run", "--output-dir", tmp_path / "file", "true")

    level = "pod-security.kubernetes.io/enforce"
    fleet.kubectl("label", "namespace", fleet.namespace, f"{level}=baseline")
    remedy = f"kubectl label --overwrite namespace {fleet.namespace} {level}=privileged"
    eventually(
        lambda: (
            fleet.kubectl(
                "run", "x", "--image=x", "--privileged", "--dry-run=server", check=False
            ).returncode
        )
    )
    assert remedy in dsj.error("run", "--host", "true")

    # This user may neither read logs nor try a Pod out.
    user = dsj.account("--verb=get,list,watch,delete", "--resource=dsj,jobs,pods,nodes,namespaces")
    eventually(lambda: dsj.error("run", "true", kubeconfig=user).endswith("may not get pods/log"))
    assert remedy in dsj.error("create", "task", "--host", "true", kubeconfig=user)
    assert not left(fleet)


@pytest.mark.parametrize(
    ("names", "short"),
    [
        (["n10", "n9", "n11", "n2"], "n[2,9-11]"),
        (["a-01.eu", "a-02.eu", "a-3.eu", "a-03.us", "db"], "a-[3,01-02].eu, a-03.us, db"),
        (["web", "web1", "web2"], "web, web[1-2]"),
        ([f"n{2 * n}" for n in range(500)], "n[0,2,4,6,8,10,12,14,16,18] and 490 more"),
    ],
)
def test_names_are_shortened(names, short):
    assert short_names(names) == short


def test_every_node_is_asked_however_many_fail_unless_a_limit_is_given(dsj):
    fleet = dsj.fleet
    fleet.fail_on(*fleet.nodes.add(14))
    fleet.start_controller()
    run = "run", "-l", dsj.selector, "--max-parallel=4", "-ojson"
    seen = json.loads(dsj(*run, "false", code=3).stdout)
    assert (seen["reason"], seen["failed"]) == ("NodesFailed", 14)
    for flags, sent in (([], "100%"), (["--max-failed=0"], 0)):
        manifest = json.loads(dsj(*run, *flags, "--dry-run", "false").stdout)
        assert manifest["spec"]["maxFailed"] == sent

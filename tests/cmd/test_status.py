import json
import os
import pty
import select
import signal
import subprocess

import pytest

from daemonsetjob.client.progress import Progress
from daemonsetjob.client.snapshot import NodeRow
from daemonsetjob.render import views
from kubesandbox import Outcome
from tests.support.commands import COMMAND, environment
from tests.support.fleet import node_of
from tests.support.waiting import eventually


def test_each_node_has_its_state_and_reason_and_trouble_comes_first(dsj):
    fleet = dsj.fleet
    fine, running, pulling, broken, lost = fleet.nodes.add(5)
    [tainted] = fleet.nodes.add(1, taints=[{"key": "gpu", "effect": "NoSchedule"}])
    outcomes = {
        fine: Outcome(),
        running: Outcome(seconds=None),
        pulling: Outcome(waiting="ImagePullBackOff"),
        broken: Outcome(exit_code=7),
        lost: Outcome(exit_code=8),
    }
    fleet.nodes.behaviour = lambda pod: outcomes[node_of(pod)]
    fleet.start_controller()
    fleet.create()
    fleet.wait(succeeded=1, failed=2, active=2)
    recorded = {each["name"]: each for each in fleet.failures()}
    fleet.nodes.remove(lost)

    def settled():
        snapshot = dsj.json("status", "task")
        rows = [(row["node"], row["state"], row["reason"]) for row in snapshot["nodes"]]
        assert rows == [
            (broken, "Failed", "Error"),
            (lost, "Failed", recorded[lost]["reason"]),
            (pulling, "Active", "ImagePullBackOff"),
            (running, "Active", ""),
            (tainted, "Skipped", "Taint"),
            (fine, "Succeeded", ""),
        ]
        return snapshot

    snapshot = eventually(settled)
    assert [snapshot[key] for key in ("phase", "desired", "failed", "skipped")] == [
        "Running",
        5,
        2,
        1,
    ]
    first, gone, *_, last = snapshot["nodes"]
    assert first["message"] == "container main exited with code 7"
    assert gone["message"] == f"{recorded[lost]['message']} (node is gone)"
    assert last["attempts"] == 1
    assert last["seconds"] >= 0

    lines = dsj("status", "task").stdout.splitlines()
    assert lines[1] == "1/5 succeeded, 2 failed, 2 active, 1 skipped"
    assert lines[3].split() == ["NODE", "STATE", "ATTEMPTS", "DURATION", "REASON"]
    assert lines[4].split()[:3] == [broken, "Failed", "1"]

    fleet.kubectl("create", "role", "reader", "--verb=get", "--resource=daemonsetjobs")
    account = f"--serviceaccount={fleet.namespace}:default"
    fleet.kubectl("create", "rolebinding", "reader", "--role=reader", account)
    token = fleet.sandbox.service_account_token(fleet.namespace, "default")
    reader = fleet.sandbox.write_kubeconfig(token=token, namespace=fleet.namespace)
    limited = eventually(lambda: dsj("status", "task", kubeconfig=reader))
    assert "nodes is forbidden" in limited.stderr
    assert broken in limited.stdout
    assert fine not in limited.stdout


def test_pod_that_cannot_be_scheduled_says_so(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    manifest = fleet.manifest()
    [container] = manifest["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    container["resources"] = {"requests": {"cpu": "100000"}}
    fleet.start_controller()
    fleet.api.create(manifest)
    eventually(lambda: "Insufficient cpu" in dsj("status", "task").stdout, interval=0.3)


def test_unknown_name_gets_one_line_from_every_command(dsj):
    expected = f"error: no DaemonSetJob '[b]\\x1b' in the namespace '{dsj.fleet.namespace}'"
    for command in (
        "status",
        "wait",
        "logs",
        "rerun",
        "suspend",
        "resume",
        "abort",
        "history",
        "delete",
    ):
        assert dsj.error(command, "[b]\x1b") == expected


def test_watch_in_a_pipe_prints_changes_until_the_object_is_deleted(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    fleet.running_pods(1)
    with (
        dsj.background("status", "task", "--watch") as text,
        dsj.background("status", "task", "--watch", "-o", "json") as documents,
    ):
        text.expect("1 active")
        documents.expect('"active": 1')
        fleet.nodes.finish()
        text.expect("Complete (run 1): 1/1 succeeded")
        documents.expect('"phase": "Complete"')
        fleet.api.delete("task", fleet.namespace)
        assert (text.wait(), documents.wait()) == (0, 0)
        assert f"{node}: Succeeded\n" in text.stdout
        assert "\x1b" not in text.stdout
        assert text.stderr.endswith(f"{fleet.namespace}/task was deleted\n")
        first, _ = json.JSONDecoder().raw_decode(documents.stdout)
        assert first["nodes"][0]["state"] == "Active"


def test_watch_in_a_terminal_draws_a_bar_without_colour_and_restores_the_cursor(dsj):
    dsj.fleet.nodes.add(1)
    dsj.fleet.start_controller()
    dsj.fleet.create()
    env = environment(
        dsj.kubeconfig, {"TERM": "xterm", "NO_COLOR": 1, "COLUMNS": 100, "PYTHONUTF8": 1}
    )
    ours, theirs = pty.openpty()
    screen = bytearray()

    def shown(text):
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return text.encode() in screen

    argv = [COMMAND, "status", "task", "-w"]
    with subprocess.Popen(argv, stdin=theirs, stdout=theirs, stderr=theirs, env=env) as process:
        try:
            eventually(lambda: shown("█" * 30 + "  1/1 succeeded"), timeout=120)
            process.send_signal(signal.SIGTERM)
            eventually(lambda: shown("\x1b[?25h") and process.poll() is not None)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)
    assert process.returncode == 143
    assert b"32m" not in screen


def test_five_thousand_nodes_fit_on_a_page_with_the_failures_on_top():
    rows = [NodeRow(f"bad-{n}", "Failed", 1, 3, "Error") for n in range(3)]
    rows += [NodeRow(f"good-{n}", "Succeeded", 1, 3) for n in range(4997)]
    folded = [line.plain for line in views.node_table(rows)]
    assert [line.split()[0] for line in folded[1:5]] == ["bad-0", "bad-1", "bad-2", "good-0"]
    assert folded[9:] == ["... and 4992 more Succeeded (--all lists them)"]
    assert len(views.node_table(rows, whole=True)) == 5001
    assert len(views.node_table(rows, room=20)) == 20

    seen = Progress("a", "b", "Failed", run=1, desired=5000, succeeded=4997, failed=3)
    assert views.summary(seen, width=100)[1].plain.startswith("█" * 29 + "▓  ")


@pytest.mark.parametrize("room", [None, 10])
def test_reason_is_whole_in_eighty_columns_whatever_the_nodes_name(room):
    name, message = "ip-10-120-133-201.eu-central-1.compute.internal", "no space left " * 8
    rows = [NodeRow(f"{name}{n}", "Failed", 1, 3, "Error", message) for n in range(5)]
    lines = [line.plain for line in views.node_table(rows, room=room, width=80)]
    assert max(map(len, lines)) <= 80
    assert " ".join(lines[2:4]).split() == f"Error: {message}".split()
    assert len(lines) == (8 if room else 16)
    assert lines[-1].startswith("... and 3 more Failed") == bool(room)


def test_terminal_of_eighty_columns_gets_the_reason_under_the_row(dsj):
    fleet = dsj.fleet
    fleet.fail_on(*fleet.nodes.add([f"{fleet.nodes.prefix}.eu-central-1.compute.internal"]))
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Failed")
    fleet.failures()
    terminal = {"TTY_COMPATIBLE": 1, "TERM": "xterm", "NO_COLOR": 1, "COLUMNS": 80}
    with dsj.background("status", "task", "--watch", env=terminal) as watching:
        watching.expect("\x1b[?25l")  # The display that redraws has begun.
        watching.expect("  Error: container main exited with code 3")
        assert "…" not in watching.stdout

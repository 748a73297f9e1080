"""`list`, `delete`, and the shell's completion of names."""

import os

from tests.support.commands import BIN, run
from tests.support.waiting import eventually


def test_list_shows_progress_and_delete_takes_the_jobs_along(dsj):
    fleet = dsj.fleet
    assert "no DaemonSetJobs in the namespace" in dsj("list").stderr
    fleet.fail_on(fleet.nodes.add(2)[0])
    fleet.start_controller()
    fleet.create()
    fleet.create("nightly", schedule="@yearly")
    fleet.wait(phase="Failed")
    fleet.wait("nightly", phase="Scheduled")

    header, nightly, task = (line.split() for line in dsj("list").stdout.splitlines())
    assert header[:5] == ["NAME", "PHASE", "RUN", "SUCCEEDED", "FAILED"]
    assert (nightly[:3], task[:5]) == (
        ["nightly", "Scheduled", "-"],
        ["task", "Failed", "1", "1/2", "1"],
    )
    assert [each["name"] for each in dsj.json("list")["items"]] == ["nightly", "task"]
    assert fleet.namespace not in dsj("list", "-n", "kube-system").stdout
    everywhere = dsj("list", "-A", "-n", "kube-system").stdout.splitlines()
    assert [fleet.namespace, "task"] in [line.split()[:2] for line in everywhere]

    assert "no DaemonSetJob 'tusk'" in dsj.error("delete", "nightly", "tusk")
    assert dsj("delete", "nightly", "dsj/task", "task").stdout.count(" deleted\n") == 2
    assert not fleet.api.list(fleet.namespace)
    eventually(lambda: not fleet.jobs() and not fleet.pods())


def test_bash_completes_names_and_is_silent_without_a_cluster(dsj):
    fleet = dsj.fleet
    [node] = fleet.nodes.add(1)
    for name in ("patch", "pull", "task"):
        fleet.create(name)
    script = """
        eval "$(daemonsetjob --show-completion)"
        offer() {
            COMP_WORDS=(daemonsetjob "$@") COMP_CWORD=$#
            _daemonsetjob_completion daemonsetjob
            echo "${COMPREPLY[*]}"
        }
        offer -n "$1" status p
        offer run --node "$2"
        offer delete --kubeconfig /nonexistent ""
    """
    result = run(
        *("-c", script, "bash", fleet.namespace, node[:-1]),
        command="bash",
        kubeconfig=fleet.sandbox.kubeconfig,
        env={"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"},
    )
    assert (result.stdout.splitlines(), result.stderr) == (["patch pull", node, ""], "")

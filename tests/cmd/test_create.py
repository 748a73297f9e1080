import json
import os

import pytest
import yaml

from tests.support.commands import BIN, invoke, run

NSENTER = ["nsenter", "-t", "1", "-m", "-u", "-i", "--"]


def test_dry_run_prints_the_manifest_without_a_cluster():
    result = invoke(
        *("create", "patch", "--image=tools:1", "-n", "ops", "--dry-run", "--tolerate-all"),
        *("-l", "pool=gpu,zone in (a,b)", "--max-parallel=10%", "--max-failed=0"),
        *("--max-retries=2", "--start-interval=1m", "--deadline=2h", "--ttl=0", "--env=A=b=c"),
        *("--", "sh", "-c", "echo --wait\n12:30:45", "-n", "2026-01-02"),
    )
    container = {
        "name": "main",
        "image": "tools:1",
        "command": ["sh", "-c", "echo --wait\n12:30:45", "-n", "2026-01-02"],
        "env": [{"name": "A", "value": "b=c"}],
    }
    pod = {"containers": [container], "tolerations": [{"operator": "Exists"}]}
    assert yaml.safe_load(result.stdout) == {
        "apiVersion": "workflow.k8s.io/v1",
        "kind": "DaemonSetJob",
        "metadata": {"name": "patch", "namespace": "ops"},
        "spec": {
            "nodeSelector": {
                "matchLabels": {"pool": "gpu"},
                "matchExpressions": [{"key": "zone", "operator": "In", "values": ["a", "b"]}],
            },
            "maxParallel": "10%",
            "maxFailed": 0,
            "maxRetries": 2,
            "startIntervalSeconds": 60,
            "activeDeadlineSeconds": 7200,
            "ttlSecondsAfterFinished": 0,
            "jobTemplate": {"spec": {"template": {"spec": pod}}},
        },
    }


def test_connection_flags_may_come_before_the_command():
    result = invoke("-n", "ops", "--context=x", "create", "a", "--image=x", "--dry-run", "-ojson")
    assert json.loads(result.stdout)["metadata"] == {"name": "a", "namespace": "ops"}


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["a", "--max-parallel=150%"], "spec.maxParallel"),
        (["a", "--max-parallel=0"], "spec.maxParallel"),
        (["a", "--max-failed=-1"], "spec.maxFailed"),
        (["a", "--max-retries=-1"], "spec.maxRetries"),
        (["a", "--schedule=61 * * * *"], "spec.schedule"),
        (["a", "--schedule=@daily", "--time-zone=Mars/Olympus"], "spec.timeZone"),
        (["a", "--schedule=@daily", "--ttl=1h"], "spec.ttlSecondsAfterFinished"),
        (["a", "-l", "zone in ("], "selector"),
        (["a", "-l", "cores>4"], "spec.nodeSelector"),
        (["a", "--env=NOVALUE"], "NAME=VALUE"),
        (["a", "--image=a b"], "image"),
        (["Not_A_Name\x1b[2J"], "metadata.name"),
        (["a", "--timeout=5s"], "--wait"),
        (["a", "--wait", "--dry-run"], "--dry-run"),
    ],
)
def test_bad_value_is_refused_in_one_line_before_any_request(args, named):
    result = invoke("create", "--image=x", *args)
    assert (result.returncode, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert named in line
    assert "\x1b" not in line


def test_creates_in_the_contexts_namespace_and_never_overwrites(dsj):
    created = dsj("create", "task", "--image=first")
    assert created.stdout == "daemonsetjob.workflow.k8s.io/task created\n"
    assert "already exists" in dsj.error("create", "task", "--image=second")
    stored = dsj.fleet.api.get("task", dsj.fleet.namespace)["spec"]
    assert stored["jobTemplate"]["spec"]["template"]["spec"]["containers"][0]["image"] == "first"


def test_wait_sees_the_outcome_of_an_object_that_is_gone_at_once(dsj):
    dsj.fleet.start_controller()
    seen = dsj.json("create", "task", "--image=x", "-l", dsj.selector, "--ttl=0", "--wait", code=3)
    assert (seen["phase"], seen["reason"]) == ("Complete", "NoMatchingNodes")


def test_kubectl_runs_it_as_a_plugin_under_the_plugins_name(dsj):
    options = {
        "command": dsj.fleet.sandbox.program("kubectl"),
        "kubeconfig": dsj.fleet.sandbox.kubeconfig,
        "env": {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}", "KUBERC": "off"},
    }
    printed = run("dsj", "create", "task", "--image=x", "--dry-run", "--", "true", **options)
    dsj.fleet.kubectl("apply", "-f", "-", input=printed.stdout)
    suspended = run("dsj", "-n", dsj.fleet.namespace, "suspend", "dsj/task", **options)
    assert suspended.stdout == "daemonsetjob.workflow.k8s.io/task suspended\n"
    misused = run("dsj", "wait", **options)
    assert misused.returncode == 2
    assert misused.stderr.startswith("Usage: kubectl dsj wait ")


def container_of(*args):
    result = invoke(args[0], "--dry-run", *args[1:])
    assert result.returncode == 0, result.stderr
    [container] = yaml.safe_load(result.stdout)["spec"]["jobTemplate"]["spec"]["template"]["spec"][
        "containers"
    ]
    return container


@pytest.mark.parametrize(
    ("args", "command"),
    [
        (["--image", "x", "echo", "hi", "-"], ["echo", "hi", "-"]),
        (["-l", "a=b", "uptime"], ["uptime"]),
        (["--", "echo", "$(A)", "", "-l", "--"], ["echo", "$$(A)", "", "-l", "--"]),
        (["df -h | tail -1"], ["sh", "-c", "df -h | tail -1"]),
        (["--env=A=$$", "uptime;id"], ["sh", "-c", "uptime;id"]),
        (["--host", "--", "echo $$"], [*NSENTER, "sh", "-c", "echo $$$$"]),
    ],
)
def test_create_and_run_read_a_command_alike(args, command):
    container = container_of("run", *args)
    assert container["command"] == command
    assert container_of("create", "a", *args) == container


def test_line_for_the_shell_reaches_the_nodes_pod_as_one(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    fleet.start_controller()
    dsj("create", "task", "-l", dsj.selector, "--host", "--wait", "--", "echo patched")
    [pod] = fleet.pods()
    assert pod["spec"]["containers"][0]["command"] == [*NSENTER, "sh", "-c", "echo patched"]


@pytest.mark.parametrize(
    ("args", "error"),
    [
        (["create", "--host", "--", "sudo", "reboot"], "give NAME before --"),
        (["create", "a", "--image=x", "--", ""], "the command is empty"),
        (["run", "--", " ", "-rf"], "the command is empty"),
    ],
)
def test_missing_name_or_program_is_not_made_up_from_the_other_words(args, error):
    result = invoke(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert error in result.stderr


@pytest.mark.parametrize(
    ("args", "word"),
    [
        (["run", "ls", "-l", "tmp"], "-l"),
        (["run", "apt-get", "upgrade", "--dry-run"], "--dry-run"),
        (["run", "rm", "--", "file"], "--"),
        (["create", "a", "--image=x", "psql", "--host", "db"], "--host"),
        (["create", "a", "--image=x", "patch", "--wait", "--drain"], "--wait"),
        (["create", "a", "--image=x", "echo", "hi", "-n", "ops"], "-n"),
        (["create", "a", "--image=x", "rm", "--", "file"], "--"),
        (["create", "a", "--image=x", "--reboot", "echo", "hi"], "echo"),
        (["run", "df", "-h"], "-h"),
    ],
)
def test_word_of_the_command_is_never_taken_for_a_flag(args, word):
    result = invoke(*args)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"cannot tell whether {word!r} is part of the command" in result.stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"true\necho hi\r\n", "line 2 ends in a carriage return"),
        (b"echo a\recho b\r", "line 1 ends in a carriage return"),
        ("echo hi\n".encode("utf-8-sig"), "byte order mark"),
        ("echo hi\n".encode("utf-16"), "line 1 is not UTF-8"),
        ("echo hi\n".encode("utf-16-le"), "UTF-16"),
        ("true\n# café\n".encode("latin-1"), "line 2 is not UTF-8"),
        (b"", "is empty"),
        (b"#" * 65537, "is over 65536 bytes"),
    ],
    ids=range(8),
)
def test_script_that_a_shell_would_misread_is_refused_with_the_cause(content, cause):
    for command in (["run"], ["create", "a"]):
        result = invoke(*command, "--script", "-", input=content)
        assert result.returncode == 2
        assert cause in result.stderr


def test_manifest_holds_the_script_unchanged_in_any_locale():
    script = "echo café $$\n\n"
    printed = run("run", "--dry-run", "--script=-", input=script, env={"PYTHONIOENCODING": "ascii"})
    template = yaml.safe_load(printed.stdout)["spec"]["jobTemplate"]["spec"]["template"]
    assert list(template["metadata"]["annotations"].values()) == [script]


def test_named_nodes_alone_run_and_the_others_are_not_skipped(dsj):
    first, _, third = dsj.fleet.nodes.add(3)
    dsj.fleet.start_controller()
    assert dsj.error("create", "a", "--node=absent", "true") == (
        "error: no node 'absent' in the cluster"
    )
    dsj("create", "task", "--node", first, "--node", third, "--host", "--script=-", input="true")
    dsj("wait", "task", "--strict")
    assert dsj.fleet.nodes.run_counts() == {first: 1, third: 1}

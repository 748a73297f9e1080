import json
from datetime import UTC, datetime, timedelta
from functools import partial

import pytest
import yaml

from kubesandbox import Outcome
from tests.support import maintained
from tests.support.commands import invoke
from tests.support.maintained import claim_on, is_cordoned
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web

ENDED = ("Succeeded", "Failed")


def created(*flags):
    result = invoke("create", "task", "--image=i", "--dry-run", *flags)
    assert result.returncode == 0, result.stderr
    return yaml.safe_load(result.stdout)["spec"]


def test_create_takes_one_node_at_a_time_with_any_step():
    spec = created("--drain", "--verify", "test $(id -u) = 0", "--topology-key=zone", "--", "patch")
    assert (spec["maxParallel"], spec["topologyKey"]) == (1, "zone")
    verify = {"command": ["sh", "-c", "test $$(id -u) = 0"]}
    assert spec["maintenance"] == {"drain": {}, "verify": verify}
    assert "hostPID" not in spec["jobTemplate"]["spec"]["template"]["spec"]
    assert created("--drain", "--max-parallel=10%")["maxParallel"] == "10%"
    assert "maxParallel" not in created("--window", "1:00-2:00")


@pytest.mark.parametrize(
    ("flags", "line"),
    [
        (["--reboot"], "nsenter -t 1 -m -- reboot"),
        (["--reboot", "--drain"], "nsenter -t 1 -m -- reboot"),
        (["--reboot", "reboot -f"], "reboot -f"),
    ],
)
def test_reboot_has_a_default_command_and_a_privileged_pod(flags, line):
    spec = created(*flags, "--", "echo", "--reboot")
    pod = spec["jobTemplate"]["spec"]["template"]["spec"]
    assert spec["maintenance"]["reboot"] == {"command": ["sh", "-c", line]}
    assert (pod["hostPID"], pod["containers"][0]["securityContext"]) == (True, {"privileged": True})
    assert pod["containers"][0]["command"] == ["echo", "--reboot"]


def test_create_has_flags_for_the_checks_the_drains_options_and_the_time_to_settle():
    drain = "--drain", "--delete-emptydir-data", "--force"
    spec = created(*drain, "--needed=a", "--reboot=b", "--reboot-if=c", "--settle=1m")
    a, b, c = ({"command": ["sh", "-c", line]} for line in "abc")
    assert spec["maintenance"] == {
        "needed": a,
        "drain": {"deleteEmptyDirData": True, "force": True},
        "reboot": b | {"onlyIf": c},
        "settleSeconds": 60,
    }


@pytest.mark.parametrize(
    ("flag", "needs"),
    [("--force", "--drain"), ("--delete-emptydir-data", "--drain"), ("--reboot-if=a", "--reboot")],
)
def test_flag_of_a_step_that_is_not_asked_for_is_refused(flag, needs):
    result = invoke("create", "task", "--image=i", "--dry-run", flag)
    assert result.returncode == 2
    assert f"{flag.partition('=')[0]} needs {needs}" in result.stderr


def test_verify_and_reboot_run_on_the_host_if_the_command_does():
    enter = ["nsenter", "-t", "1", "-m", "-u", "-i", "--"]
    flags = "--host", "--verify=systemctl is-active kubelet"
    steps = created(*flags, "--reboot=systemctl kexec", "--", "patch")["maintenance"]
    assert steps["verify"]["command"] == [*enter, "sh", "-c", "systemctl is-active kubelet"]
    assert steps["reboot"]["command"] == [*enter, "sh", "-c", "systemctl kexec"]
    default = created(*flags, "--reboot", "--", "patch")["maintenance"]["reboot"]
    assert default["command"] == ["sh", "-c", "nsenter -t 1 -m -- reboot"]


@pytest.mark.parametrize(
    ("text", "days"),
    [
        ("22:00-04:00", None),
        ("Sat,Sun 22:00-04:00", ["Sat", "Sun"]),
        (" sat, SUN  22:00 - 04:00 ", ["Sat", "Sun"]),
        ("Fri-Mon 22:00-04:00", ["Fri", "Sat", "Sun", "Mon"]),
    ],
)
def test_window_is_read_as_people_type_it(text, days):
    [window] = created("--window", text)["windows"]
    assert (window.get("days"), window["start"], window["end"]) == (days, "22:00", "04:00")


@pytest.mark.parametrize(
    ("flag", "named"),
    [
        ("--window=Caturday 1:00-2:00", "windows[0].days: 'Caturday'"),
        ("--window=22:00-25:00", "windows[0].end: '25:00'"),
        ("--window=weekends", "windows: 'weekends'"),
        ("--topology-key=a b", "topologyKey"),
    ],
)
def test_bad_flag_is_refused_with_its_field(flag, named):
    result = invoke("create", "task", "--image=i", "--dry-run", flag)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"error: spec.{named}")


def test_stage_is_shown_waited_for_and_approved(dsj):
    fleet = dsj.fleet
    first, second = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create(stages=[{"name": "canary", "nodes": 1}, {"name": "rest", "approval": True}])
    eventually(lambda: fleet.status().get("waiting"))
    assert "Approval: Stage rest waits for" in dsj("wait", "task", "--timeout=0", code=4).stderr
    shown = dsj.json("status", "task")
    assert (shown["stage"], shown["waiting"]["reason"]) == ("rest", "Approval")
    assert {row["node"]: row["stage"] for row in shown["nodes"]} == {
        first: "canary",
        second: "rest",
    }
    assert dsj.error("approve", "task", "canary").endswith("those that do are rest")

    assert "approved for run 1" in dsj("approve", "task", "rest").stdout
    assert fleet.wait(phase="Complete")["observedGeneration"] == 1
    assert "none under way" in dsj.error("approve", "task", "rest")


def test_status_and_wait_show_the_step_and_until_when(dsj):
    fleet = dsj.fleet
    maintained.simulate(fleet)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    until = eventually(lambda: (n := maintained.wait_for_step(fleet, "Drain"))["message"] and n)[
        "until"
    ]
    for text in (dsj("status", "task").stdout, dsj("wait", "task", "--timeout=0", code=4).stdout):
        [line] = [each for each in text.splitlines() if each.startswith(node)]
        assert all(words in line for words in ("Drain", "budget web", f"(until {until})")), line


def test_failed_node_has_its_logs_and_is_released_even_without_its_owner(dsj):
    fleet = dsj.fleet
    maintained.simulate(fleet, Verify=Outcome(exit_code=4, logs="broken\n"))
    node, other = fleet.nodes.add(2)
    manager = maintained.start(fleet)
    maintained.create(fleet)
    fleet.wait(phase="Failed")
    # The reboot's Pod may outlast the run, or be deleted before it has ended.
    eventually(lambda: all(pod["status"]["phase"] in ENDED for pod in fleet.pods()))
    sources = [line.split()[0] for line in dsj("logs", "task").stdout.splitlines()]
    kept = [each for each in sources if "/Reboot" not in each]
    assert kept == [f"[{node}{step}]" for step in ("/Check", "", "/Verify")]
    assert dsj("logs", "task", "--failed").stdout == f"[{node}/Verify] broken\n"
    row = dsj.json("status", "task")["nodes"][0]
    assert (row["step"], row["reason"]) == ("Verify", "VerifyFailed")

    # The garbage collector deletes the finished Pods. A finalizer keeps one in that state.
    manager.stop()
    [pod] = [each for each in fleet.pods() if each["spec"]["containers"][0]["command"] == ["Check"]]
    keep = partial(fleet.pod_api.patch, pod.name, namespace=fleet.namespace)
    keep({"metadata": {"finalizers": ["example.com/keep"]}})
    fleet.callback(keep, {"metadata": {"finalizers": None}})
    fleet.api.delete("task", fleet.namespace)
    eventually(lambda: fleet.pod_api.get(pod.name, fleet.namespace).deletion_timestamp)
    assert "has not claimed" in dsj.error("release", "task", "--node", node, "--node", other)
    assert is_cordoned(fleet, node)
    assert dsj("release", "dsj/task").stdout == f"node/{node} released\n"
    assert (claim_on(fleet, node), is_cordoned(fleet, node)) == (None, False)
    assert "Released" in maintained.node_events(fleet, node)
    assert "has claimed no node" in dsj("release", "task").stderr


@pytest.mark.parametrize(
    ("step", "outcome", "why"),
    [("Run", Outcome(seconds=None), "still has the Pod"), ("Reboot", Outcome(), "from its reboot")],
)
def test_release_of_a_node_at_work_takes_force(dsj, step, outcome, why):
    fleet = dsj.fleet
    maintained.simulate(fleet, **{step: outcome})
    [node] = fleet.nodes.add(1)
    maintained.start(fleet)
    maintained.create(fleet, settings={"reboot": maintained.command("Reboot")})
    eventually(lambda: (claim := claim_on(fleet, node)) and claim.step == step)
    eventually(lambda: why in dsj.error("release", "task"))
    dsj("release", "task", "--force")
    assert fleet.wait(phase="Failed")["failedNodes"][0]["reason"] == "Released"
    assert not is_cordoned(fleet, node)


def test_plan_shows_the_order_the_next_window_and_what_blocks_a_drain(dsj):
    fleet = dsj.fleet
    maintained.simulate(fleet)
    [west] = fleet.nodes.add(1, labels={"zone": "west"})
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    [east] = fleet.nodes.add(1, labels={"zone": "east"})
    [first] = fleet.nodes.add(1, labels={"zone": "west", "role": "first"})
    opens = (datetime.now(UTC) + timedelta(hours=3)).replace(minute=0, second=0, microsecond=0)
    manifest = fleet.manifest(
        maxParallel=1,
        maintenance={"drain": {}},
        topologyKey="zone",
        stages=[{"name": "first", "nodeSelector": {"matchLabels": {"role": "first"}}}],
        windows=[{"start": f"{opens:%H:%M}", "end": f"{opens:%H}:30"}],
    )
    [item] = dsj.json("plan", "-f", "-", input=json.dumps(manifest), code=5)["items"]
    rows = [(row["node"], row["stage"], row["reason"]) for row in item["nodes"][:3]]
    assert rows == [(first, "first", ""), (east, "", ""), (west, "", "DrainBlocked")]
    text = dsj("plan", "-f", "-", input=json.dumps(manifest), code=5).stdout
    assert "stopping after 1 failure\nSteps: Cordon, Drain, Run, Uncordon, Settle\n" in text
    assert f"The next window opens at {opens:%Y-%m-%dT%H:%M:%SZ}" in text
    assert "disruption budget web" in text

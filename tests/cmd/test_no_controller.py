"""Whether the commands tell that no controller is at work."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from daemonsetjob.client import presence
from daemonsetjob.client.heartbeat import keep_own_lease
from daemonsetjob.client.presence import LABEL, LEASE, Scope
from daemonsetjob.commands import local
from daemonsetjob.render.live import Attendance
from kubeclient import Selector
from kuberuntime import Manager
from tests.support import maintained
from tests.support.commands import controller_process
from tests.support.maintained import is_cordoned
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web

ABSENT = "no controller is at work"


def leases(fleet):
    return fleet.client.resource(*LEASE).list(fleet.namespace, label_selector=LABEL)


def edit_lease(fleet, lease, **body):
    fleet.client.resource(*LEASE).patch(lease.name, body, fleet.namespace)


def holding_lease(fleet, manager):
    """Starts the manager, and returns it once it has a Lease."""
    before = {lease.name for lease in leases(fleet)}
    fleet.enter_context(manager)
    eventually(lambda: {lease.name for lease in leases(fleet)} - before)
    return manager


def start(fleet):
    """Starts the controller of the sandbox and the demo."""
    client = fleet.enter_context(fleet.sandbox.client())
    return holding_lease(fleet, local.controller(client, fleet.namespace, in_sandbox=False))


def heartbeat(fleet, selector="", namespace=None):
    """Starts a manager that only keeps the Lease of a controller with this scope."""
    manager = Manager(fleet.enter_context(fleet.sandbox.client()))
    scope = Scope(namespace or fleet.namespace, Selector.parse(selector))
    keep_own_lease(manager, scope, fleet.namespace)
    return holding_lease(fleet, manager)


def unattended(dsj, **options):
    return [each["name"] for each in dsj.json("list", **options)["items"] if each["noController"]]


def test_every_command_says_that_the_controller_stopped_in_mid_run_until_one_is_back(dsj):
    fleet = dsj.fleet
    fleet.nodes.add(2)
    fleet.hold_pods()
    manager = start(fleet)
    fleet.create(stages=[{"name": "canary", "nodes": 1}, {"name": "rest", "approval": True}])
    fleet.wait(active=1)
    shown = dsj("status", "task")
    assert ABSENT not in shown.stdout + shown.stderr

    manager.stop()
    assert f"Running ({ABSENT}, run 1" in dsj("status", "task").stdout
    assert "was released at" in dsj.json("status", "task")["noController"]
    assert dsj("wait", "task", "--timeout=0", code=4).stderr.endswith(f"0s: {ABSENT}\n")
    for command, words in (
        ("list", "Running"),
        ("approve task rest", "approved"),
        ("suspend task", "suspension requested"),
        ("resume task", "resumption requested"),
        ("rerun task", "rerun requested"),
        ("abort task", "abort requested"),
        ("create other --image=x", "created"),
        ("delete other", "deleted"),
    ):
        result = dsj(*command.split())
        assert words in result.stdout
        assert result.stderr.count(f"warning: {ABSENT} on {fleet.namespace}/") == 1, command

    start(fleet)
    assert unattended(dsj) == []
    eventually(lambda: len(leases(fleet)) == 1)


def test_wait_tells_of_a_controller_that_stops_under_it_and_goes_on_with_the_next(dsj, monkeypatch):
    fleet = dsj.fleet
    fleet.nodes.add(1)
    first = heartbeat(fleet)
    fleet.create()
    monkeypatch.setattr(presence, "LOOK_SECONDS", 0)
    mark, changes = Attendance.mark, [first.stop, lambda: start(fleet)]

    def stop_and_start_between_looks(*args):
        seen = mark(*args)
        if len(changes) == 2 or (changes and seen.no_controller):
            changes.pop(0)()
        return seen

    monkeypatch.setattr(Attendance, "mark", stop_and_start_between_looks)
    result = dsj("wait", "task", "-ojson", "--timeout=90s")
    assert result.stderr.count(ABSENT) == 1
    assert json.loads(result.stdout)["noController"] == ""


@pytest.mark.parametrize("election", ["--leader-elect", "--no-leader-elect"])
def test_killed_controller_is_missed_once_its_lease_expires(dsj, election):
    fleet = dsj.fleet
    fleet.create("other-shard")
    fleet.api.patch(fleet.create().name, {"metadata": {"labels": {"shard": "a"}}}, fleet.namespace)
    flags = election, "-n", fleet.namespace, "-l", "shard=a"
    with controller_process(dsj.kubeconfig, *flags) as controller:
        [lease] = controller.until(lambda: leases(fleet))
        assert unattended(dsj) == []
    edit_lease(fleet, lease, spec={"leaseDurationSeconds": 1})
    assert eventually(lambda: unattended(dsj)) == ["task"]
    assert f"{lease.key} expired at" in dsj("status", "task").stderr


def test_only_the_objects_that_no_live_controller_covers_are_unattended(dsj):
    fleet = dsj.fleet
    for name in "abc":
        fleet.create(name)
        fleet.api.patch(name, {"metadata": {"labels": {"shard": name}}}, fleet.namespace)
    assert unattended(dsj) == []
    heartbeat(fleet, namespace="elsewhere")
    heartbeat(fleet, "shard=a")
    heartbeat(fleet, "shard=a").stop()
    heartbeat(fleet, "shard=b").stop()
    assert unattended(dsj) == ["b"]
    heartbeat(fleet)
    assert unattended(dsj) == []


def test_controller_with_no_lease_is_known_by_its_answers(dsj):
    fleet = dsj.fleet
    fleet.create()
    heartbeat(fleet).stop()
    assert unattended(dsj) == ["task"]
    fleet.start_controller()
    eventually(lambda: fleet.settle() and not unattended(dsj))


def test_neither_a_slow_clock_nor_a_damaged_lease_makes_a_controller_absent(dsj):
    fleet = dsj.fleet
    fleet.create()
    heartbeat(fleet)
    [lease] = leases(fleet)
    heartbeat(fleet).stop()
    behind = datetime.now(UTC) - timedelta(hours=1)
    edit_lease(fleet, lease, spec={"renewTime": f"{behind:%Y-%m-%dT%H:%M:%S.%fZ}"})
    assert unattended(dsj) == []
    edit_lease(fleet, lease, metadata={"annotations": {"workflow.k8s.io/selector": "a in ("}})
    assert unattended(dsj) == []


def test_controller_that_may_not_write_a_lease_warns_and_works(dsj):
    fleet = dsj.fleet
    resources = "dsj,dsj/status,dsj/finalizers,daemonsetjobreports,jobs,pods,nodes,events"
    account = dsj.account("--verb=*", f"--resource={resources}")
    fleet.create()
    with controller_process(account, "-n", fleet.namespace) as controller:
        controller.expect("cannot write the Lease")
        fleet.wait(phase="Complete")
        assert unattended(dsj) == []
        assert controller.stop() == 0


def test_user_who_may_not_list_leases_is_told_nothing(dsj):
    fleet = dsj.fleet
    fleet.create()
    heartbeat(fleet).stop()
    user = dsj.account("--verb=get,list,patch", "--resource=dsj")
    eventually(lambda: dsj("list", kubeconfig=user))
    result = dsj("abort", "task", kubeconfig=user)
    assert (result.stdout.split()[1:], result.stderr) == (["aborted"], "")


def test_delete_names_a_draining_node_that_no_controller_will_put_back(dsj):
    fleet = dsj.fleet
    maintained.simulate(fleet)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    manager, beating = maintained.start(fleet), heartbeat(fleet)
    maintained.create(fleet, settings={"drain": {}})
    eventually(lambda: (claim := maintained.claim_on(fleet, node)) and claim.step == "Drain")
    manager.stop()
    beating.stop()
    assert ABSENT in dsj("nodes", "-n", fleet.namespace).stderr
    absent, left = dsj("delete", "task").stderr.splitlines()
    assert ABSENT in absent
    assert f"{node} stays cordoned, in the step Drain, until a controller puts it back" in left
    assert is_cordoned(fleet, node)

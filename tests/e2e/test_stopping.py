"""A run that does harm, or might, stops though its manifest sets no limit."""

from datetime import UTC, datetime, timedelta

from kubesandbox import Outcome
from tests.support import maintained
from tests.support.fleet import ShiftedClock, outcome
from tests.support.maintained import command, is_in_service, node_events
from tests.support.waiting import eventually

CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def test_failed_canary_stops_the_run(fleet):
    canary, *_ = nodes = fleet.nodes.add(3)
    fleet.fail_on(*nodes)
    fleet.start_controller()
    fleet.create(stages=[{"name": "canary", "nodes": 1}])
    assert outcome(fleet.ended()) == ("Failed", "FailureBudgetExceeded")
    assert fleet.nodes.run_counts() == {canary: 1}


def test_run_stops_after_ten_failures_with_no_success_between_them(fleet):
    fleet.nodes.add(30)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=10)

    def finish(count, exit_code, **expected):
        fleet.nodes.finish(*fleet.running_pods(10)[:count], exit_code=exit_code)
        fleet.wait(**expected)

    finish(9, 3, failed=9)
    finish(1, 0, succeeded=1)
    finish(9, 3, failed=18)
    last = fleet.running_pods(10)
    fleet.fail_on(*fleet.nodes.names)
    fleet.nodes.finish(*last, exit_code=3)
    status = fleet.ended()
    assert (outcome(status), status["pending"]) == (("Failed", "FailureBudgetExceeded"), 1)
    assert len(fleet.nodes.started) == 29


def test_run_command_asks_every_node_however_many_fail(fleet):
    nodes = fleet.nodes.add(20)
    fleet.fail_on(*nodes)
    fleet.start_controller()
    selector = ",".join(f"{key}={value}" for key, value in fleet.nodes.labels.items())
    assert fleet.command("run", "-l", selector, "--max-parallel=10", "--", "false") == 3
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


def test_node_that_goes_down_after_its_turn_holds_a_slot_until_it_is_back(fleet):
    first, second, last = fleet.nodes.add(3)
    fleet.hold_pods()
    maintained.start(fleet)
    maintained.create(fleet, settings={"maxUnavailable": 3})
    fleet.nodes.finish(*fleet.running_pods(1))
    eventually(lambda: second in fleet.nodes.run_counts())
    fleet.nodes.set_ready(first, False)
    fleet.catch_up()
    fleet.fail_on()
    fleet.nodes.finish()

    assert first in fleet.held("NodesUnavailable", succeeded=2)["waiting"]["message"]
    assert is_in_service(fleet, last)
    fleet.nodes.set_ready(first, True)
    fleet.wait(phase="Complete", succeeded=3)


def test_no_node_begins_while_too_many_are_down_or_cordoned(fleet):
    down, cordoned, healthy = fleet.nodes.add(3)
    fleet.nodes.set_ready(down, False)
    fleet.nodes.set_ready(cordoned, False)
    maintained.start(fleet)
    maintained.create(fleet, settings={})
    fleet.held("NodesUnavailable")

    fleet.edit(maintenance={"maxUnavailable": 1})
    fleet.kubectl("cordon", cordoned)
    fleet.nodes.set_ready(cordoned, True)
    fleet.settle()
    fleet.held("NodesUnavailable")
    assert (fleet.jobs(), is_in_service(fleet, healthy)) == ([], True)

    fleet.edit(maintenance={"maxUnavailable": 3}, maxParallel=2)
    fleet.wait(phase="Complete", succeeded=2, skipped=1)


def test_control_plane_node_waits_while_another_is_down_and_workers_go_on(fleet):
    down, healthy = fleet.nodes.add(2, labels=CONTROL_PLANE)
    [worker] = fleet.nodes.add(1)
    fleet.nodes.set_ready(down, False)
    maintained.start(fleet)
    maintained.create(fleet, settings={"maxUnavailable": 3})
    fleet.held("NodesUnavailable", succeeded=1)

    # The quorum is at stake whether or not this run is about that node.
    fleet.node_api.patch(down, {"metadata": {"labels": dict.fromkeys(fleet.nodes.labels)}})
    fleet.settle()
    fleet.held("NodesUnavailable", skipped=0)
    assert (fleet.nodes.run_counts(), is_in_service(fleet, healthy)) == ({worker: 1}, True)

    fleet.nodes.set_ready(down, True)
    fleet.wait(phase="Complete", succeeded=2)


def test_node_whose_check_outlasts_the_window_is_not_cordoned(fleet):
    [node] = fleet.nodes.add(1)
    maintained.simulate(fleet, Check=Outcome(seconds=None))
    steps, now = maintained.note_steps(fleet), datetime.now(UTC)
    start, end = (f"{now + timedelta(hours=hours):%H:%M}" for hours in (-1, 1))
    maintained.start(fleet, clock=ShiftedClock())
    maintained.create(
        fleet,
        settings={"needed": command("Check")},
        windows=[{"start": start, "end": end}],
        stuckTimeoutSeconds=0,
    )
    fleet.running_pods(1)
    fleet.skip_ahead(hours=2)
    fleet.nodes.finish()

    eventually(
        lambda: all(each["step"] != "Check" for each in fleet.status().get("activeNodes", ()))
    )
    fleet.settle()
    fleet.skip_ahead(minutes=1)  # A node that has begun gets some seconds for its claim.
    fleet.held("Window", pending=1, active=0)
    assert (steps, is_in_service(fleet, node)) == (["Check"], True)
    assert "Cordoned" not in node_events(fleet, node)

"""Stages, topology and windows, in the simulation."""

from datetime import UTC, datetime

import pytest

from api.labels import approval
from controller.cache.facts import Taint
from tests.support.simulated_maintenance import EVERY_STEP, MaintenanceSimulation
from tests.support.simulation import template

CONTROL_PLANE = {"name": "control-plane", "nodeSelector": {"matchLabels": {"role": "cp"}}}
CANARY = {"name": "canary", "nodes": 1}
both_ways = pytest.mark.parametrize("mode", [{}, {"maintenance": {}}], ids=["plain", "maintenance"])


def fleet(labels, key="role", **spec):
    sim = MaintenanceSimulation((), **{"maxParallel": 9, **spec})
    for name, value in labels.items():
        sim.add_node(name, {key: value} if value else {})
    return sim.settle()


def running(sim):
    return "".join(sorted(pod.node for pod in sim.pods.values() if pod.live))


def waves(sim):
    """The nodes that ran together, until nothing runs."""
    seen = []
    while names := running(sim.settle()):
        seen.append(names)
        sim.finish(*names)
    return seen


def approve(sim, stage):
    return sim.annotate(approval(stage, sim.owner_uid, sim.status.run)).settle()


@both_ways
def test_stages_run_in_order_and_the_rest_comes_last(mode):
    stages = [CONTROL_PLANE | {"maxParallel": 1}, {"name": "half", "nodes": "25%"}]
    sim = fleet({"a": "", "b": "", "c": "", "d": "", "y": "cp", "z": "cp"}, stages=stages, **mode)
    assert sim.status.stage == "control-plane"
    assert waves(sim) == ["y", "z", "ab", "cd"]
    assert (sim.phase_and_reason[0], sim.status.stage) == ("Complete", None)


def test_node_stays_in_its_stage_whatever_its_labels_become():
    sim = fleet({"a": "", "y": "cp", "z": "cp"}, stages=[CONTROL_PLANE], maxParallel=1)
    sim.change_node("z", labels={})
    sim.change_node("a", labels={"role": "cp"})
    assert waves(sim.restart()) == ["y", "z", "a"]


def test_late_node_of_an_earlier_stage_goes_next():
    sim = fleet({"a": "", "b": ""}, stages=[CONTROL_PLANE], maxParallel=1)
    sim.add_node("z", {"role": "cp"})
    assert waves(sim) == ["a", "z", "b"]


def test_failed_canary_stops_the_run():
    sim = fleet(dict.fromkeys("abc", ""), stages=[CANARY], maxFailed=0).finish("a", exit_code=1)
    assert (sim.phase_and_reason[1], sim.started) == ("FailureBudgetExceeded", ["a"])
    assert waves(sim.edit(rerun={"id": "1", "failedOnly": True})) == ["a", "bc"]


def test_canary_that_needs_nothing_is_replaced():
    stages = [CANARY, {"name": "rest", "approval": True}]
    sim = MaintenanceSimulation("abcd", stages=stages, maintenance=EVERY_STEP, maxParallel=9)
    sim.world.up_to_date = {"a", "b"}
    assert (sim.together(5).waiting, sim.world.boots) == ("Approval", {"c": 1})


def test_canary_is_a_node_that_can_run():
    sim = MaintenanceSimulation("abc", stages=[CANARY], maxParallel=9)
    sim.set_dead("a")
    assert waves(sim) == ["b", "c"]
    assert sim.phase_and_reason == ("Complete", "NodesSkipped")


def test_canary_that_a_pod_blocks_leaves_its_place_to_another():
    settings = {"blockedBy": {"matchLabels": {"app": "db"}}}
    sim = MaintenanceSimulation("abc", stages=[CANARY], maintenance=settings, maxParallel=9)
    sim.world.busy = {"a"}
    assert waves(sim) == ["b", "c"]


def test_skipped_canary_that_stops_matching_is_replaced():
    sim = fleet(dict.fromkeys("abcd", "cp"), stages=[CONTROL_PLANE | {"nodes": 1}], suspend=True)
    sim.set_dead("a")
    assert sim.edit(suspend=False).settle().waiting == "Blocked"
    sim.change_node("a", labels={})
    assert waves(sim) == ["b", "cd"]


def test_stage_that_takes_every_node_is_the_last_and_skips():
    sim = MaintenanceSimulation("ab", stages=[CANARY, {"name": "rest"}])
    sim.add_node("z", {}, [Taint("control-plane", "", "NoSchedule")])
    assert (waves(sim), sim.phase_and_reason) == (["a", "b"], ("Complete", "NodesSkipped"))


def test_percentage_of_no_nodes_is_no_reason_to_stop():
    sim = MaintenanceSimulation((), stages=[CONTROL_PLANE], maxParallel="10%")
    sim.add_node("z", {"role": "cp"}, [Taint("broken", "", "NoSchedule")])
    assert sim.settle().waiting == "Blocked"


@both_ways
@pytest.mark.parametrize("way_out", ["recovers", "relabelled", "deleted"])
def test_skipped_node_holds_its_stage_and_is_named(mode, way_out):
    sim = MaintenanceSimulation("a", stages=[CONTROL_PLANE], **mode)
    sim.add_node("z", {"role": "cp"}, [Taint("broken", "", "NoSchedule")])
    assert (sim.advance(3600).phase_and_reason[0], sim.waiting, sim.created) == (
        "Running",
        "Blocked",
        [],
    )
    assert "z has the untolerated taint broken" in sim.status.waiting.message
    if way_out == "deleted":
        sim.remove_node("z")
    else:
        sim.change_node("z", **{"taints": ()} if way_out == "recovers" else {"labels": {}})
    assert waves(sim) == ["z"] * (way_out == "recovers") + ["a"]


def test_unready_node_holds_its_stage_even_if_that_is_tolerated_until_an_abort():
    tolerant = template(tolerations=[{"operator": "Exists"}])
    sim = MaintenanceSimulation((), stages=[CONTROL_PLANE], jobTemplate=tolerant)
    sim.add_node("z", {"role": "cp"})
    sim.set_dead("z")
    assert sim.settle().status.waiting.message.endswith("z is not Ready")
    assert sim.edit(abort=True).settle().phase_and_reason == ("Failed", "Aborted")


@both_ways
def test_approval_is_good_for_one_run_and_waiting_for_it_is_not_being_stuck(mode):
    sim = fleet(dict.fromkeys("ab", ""), stages=[CANARY, {"name": "all", "approval": True}], **mode)
    assert waves(sim) == ["a"]
    assert (sim.advance(3600).waiting, sim.status.stage) == ("Approval", "all")
    assert waves(approve(sim, "all")) == ["b"]
    assert (waves(sim.edit(runId="2")), sim.waiting) == (["a"], "Approval")


@both_ways
def test_one_zone_is_finished_before_the_next(mode):
    zones = {"a": "west", "b": "east", "c": "west", "d": "east", "e": "", "f": "east"}
    sim = fleet(zones, "zone", topologyKey="zone", maxParallel=2, **mode)
    assert running(sim) == "e"
    sim.finish("e").finish("b").finish("f")
    sim.change_node("d", labels={"zone": "west"})
    assert waves(sim.restart()) == ["d", "ac"]


def test_zone_waits_for_its_retry():
    sim = fleet({"a": "east", "b": "west"}, "zone", topologyKey="zone", maxRetries=1)
    assert running(sim.finish("a", exit_code=1)) == ""
    assert waves(sim.advance(5)) == ["a", "b"]


def test_zone_with_only_blocked_nodes_is_taken_up_later():
    settings = {"blockedBy": {"matchLabels": {"app": "db"}}}
    sim = MaintenanceSimulation((), topologyKey="zone", maintenance=settings, maxParallel=9)
    sim.world.busy = {"b"}
    for name, zone in {"a": "east", "b": "east", "c": "west"}.items():
        sim.add_node(name, {"zone": zone})
    assert running(sim.settle().finish("a")) == "c"
    sim.world.busy = set()
    assert waves(sim.advance(30)) == ["c", "b"]


@both_ways
def test_window_gates_the_first_step_alone(mode):
    windows = [{"days": ["Sat"], "start": "22:00", "end": "04:00"}]
    spec = {"windows": windows, "timeZone": "Europe/Berlin", "maxRetries": 1, **mode}
    sim = MaintenanceSimulation("ab", **spec).settle()
    assert (sim.waiting, sim.status.waiting.until) == (
        "Window",
        datetime(2026, 1, 3, 21, tzinfo=UTC),
    )
    assert running(sim.advance(sim.status.waiting.until.timestamp() - sim.now)) == "a"
    sim.advance(7 * 3600).finish("a", exit_code=1).advance(5)
    assert (waves(sim), sim.counts) == (["a"], {"succeeded": 1, "pending": 1})
    assert sim.status.waiting.until == datetime(2026, 1, 10, 21, tzinfo=UTC)


@pytest.mark.parametrize("mode", [{}, {"maintenance": EVERY_STEP}], ids=["plain", "maintenance"])
def test_job_that_was_refused_does_not_start_after_the_window(mode):
    sim = MaintenanceSimulation("a", windows=[{"start": "00:00", "end": "00:05"}], **mode)
    sim.quota_is_full = True
    sim.advance(600).quota_is_full = False
    assert (sim.advance(600).created, sim.waiting) == ([], "Window")

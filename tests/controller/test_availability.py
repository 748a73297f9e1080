"""Maintenance leaves enough nodes up, and hurts none for nothing."""

import pytest

from tests.support.simulated_maintenance import (
    COMMAND,
    EVERY_STEP,
    MaintenanceSimulation,
    NodeControl,
)

BY_JOB = {"drain": {}, "reboot": {"byJob": True}, "verify": COMMAND}
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}
SCALE_DOWN = "cluster-autoscaler.kubernetes.io/scale-down-disabled"


def patching(nodes="abc", settings=EVERY_STEP, **spec):
    return MaintenanceSimulation(nodes, maintenance=settings, **spec)


def cordons(sim):
    return [node for node, event in sim.world.node_events if event.reason == "Cordoned"]


def test_check_that_breaks_fails_its_node_and_keeps_its_output_out_of_events():
    sim = patching(onSuccess={"labels": {"patched": "yes"}})
    sim.world.uncheckable = {"a"}
    [failed] = sim.together(5).status.failed_nodes
    assert (failed.reason, sim.nodes["a"].labels) == ("CheckFailed", {})
    assert failed.message.endswith("it printed: nsenter: denied")
    assert "nsenter" not in str(sim.emitted)


@pytest.mark.parametrize(("code", "reason"), [(3, "NotNeeded"), (1, "CheckFailed")])
def test_check_that_names_its_own_exit_code_may_print(code, reason):
    sim = patching("a", {"needed": COMMAND | {"notNeededExitCode": 3}}).settle()
    assert sim.finish("a", exit_code=code).state("a").reason == reason


def test_node_that_dies_after_its_turn_holds_a_slot_until_it_is_back():
    sim = patching("abcdef").run_until("Check", "b")
    sim.set_dead("a")
    assert (sim.together(3600).waiting, cordons(sim)) == ("NodesUnavailable", ["a"])
    sim.set_dead("a", False)
    assert sim.together(60).phase_and_reason == ("Complete", "AllNodesSucceeded")


@pytest.mark.parametrize(
    ("nodes", "down", "cordoned", "limit", "begins"),
    [
        (3, 2, 0, None, False),
        (3, 0, 1, None, False),
        (3, 1, 0, 2, True),
        (9, 1, 1, None, True),
        (9, 2, 1, None, False),
        (9, 1, 0, "20%", False),
        (9, 0, 0, "1%", True),
    ],
)
def test_node_begins_only_while_few_are_unavailable(nodes, down, cordoned, limit, begins):
    names = [f"n{index}" for index in range(nodes)]
    sim = patching(names, {"maxUnavailable": limit})
    for name in names[1 : 1 + down]:
        sim.set_dead(name)
    for name in names[nodes - cordoned :]:
        sim.set_cordon(name, True)
    sim.settle()
    assert (cordons(sim), sim.waiting) == ((["n0"], None) if begins else ([], "NodesUnavailable"))


def test_node_that_was_left_out_of_service_is_repaired_however_many_are_down():
    sim = patching()
    sim.world.broken = {"a"}
    sim.together(5).world.broken = set()
    sim.set_dead("b")
    assert sim.rerun(failed_only=True).together(60).counts["succeeded"] == 1
    assert (sim.cordoned, sim.waiting) == ([], "NodesUnavailable")


def test_control_plane_node_waits_for_another_that_is_down_even_if_that_does_not_match():
    selector = {"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]}
    sim = patching("w", nodeSelector=selector)
    sim.add_node("cp1", CONTROL_PLANE)
    sim.add_node("cp2", CONTROL_PLANE | {"out": "yes"})
    sim.set_dead("cp2")
    assert (sim.together(60).waiting, cordons(sim)) == ("NodesUnavailable", ["w"])
    sim.set_dead("cp2", False)
    assert sim.together(60).phase_and_reason[0] == "Complete"


def control_plane(workers="", **spec):
    sim = patching(workers, EVERY_STEP | {"maxUnavailable": 9}, maxParallel=3, **spec)
    for name in ("cp1", "cp2"):
        sim.add_node(name, CONTROL_PLANE)
    return sim


def test_control_plane_nodes_go_one_at_a_time_and_workers_take_the_other_slots():
    sim = control_plane("wx")
    sim.world.protected = {"cp1", "w", "x"}
    assert sim.together(60).cordoned == ["cp1", "w", "x"]
    sim.world.protected = {"cp1"}
    assert sim.restart().together(60).cordoned == ["cp1"]
    assert "cp1, which is in maintenance" in sim.state("cp2").message
    sim.world.protected = set()
    assert sim.together(60).phase_and_reason[0] == "Complete"


def test_control_plane_node_waits_for_one_in_maintenance_under_another_lock():
    first = control_plane()
    first.world.protected = {"cp1", "cp2"}
    settings = {"drain": {}, "lock": "other", "maxUnavailable": 9}
    second = patching(settings=settings, beside=first.together(5))
    assert second.together(60).cordoned == ["cp1"]


def test_control_plane_nodes_that_were_left_out_of_service_are_repaired_one_at_a_time():
    sim = control_plane(maxFailed=2)
    sim.failing = {"cp1", "cp2"}
    assert sim.together(60).cordoned == ["cp1", "cp2"]
    sim.failing = set()
    assert list(sim.rerun(failed_only=True).settle().in_step) == ["cp1"]
    assert sim.together(60).phase_and_reason[0] == "Complete"


@pytest.mark.parametrize("reason", ["Window", "NodesUnavailable", "Blocked"])
def test_what_lets_a_node_begin_is_judged_again_at_its_cordon(reason):
    sim = patching(windows=[{"start": "00:00", "end": "00:01"}]).settle()
    if reason == "Window":
        sim.advance(61)
    elif reason == "Blocked":
        sim.world.pod_refusal = "violates PodSecurity"
    else:
        sim.set_dead("c")
    assert (sim.together(30).waiting, cordons(sim)) == (reason, [])


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [("cannot_pull", "ImagePullBackOff"), ("refusing", "Evicted"), ("no_pods", "PodNotCreated")],
)
@pytest.mark.parametrize("settings", [{"drain": {}}, BY_JOB], ids=["plain", "byJob"])
def test_node_on_which_no_script_began_is_put_back(settings, trouble, reason):
    sim = patching(settings=settings, maxRetries=1)
    setattr(sim, trouble, {"a"})
    assert (sim.together(700).failures, sim.claims, sim.cordoned) == ({"a": reason}, {}, [])
    assert len(sim.created) == (2 if trouble == "refusing" else 1)


@pytest.mark.parametrize("earlier", ["attempt", "run"])
def test_node_stays_out_if_an_earlier_script_began(earlier):
    sim = patching("a", {}, maxRetries=int(earlier == "attempt"))
    sim.run_until("Run").settle().finish("a", exit_code=1).refusing = {"a"}
    if earlier == "run":
        sim.rerun(failed_only=True)
    assert (sim.together(60).failures, sim.cordoned) == ({"a": "Evicted"}, ["a"])


@pytest.mark.parametrize("how", ["evict", "cut_short"])
def test_script_that_is_cut_short_by_no_shutdown_awaits_no_reboot(how):
    sim = patching("a", BY_JOB, maxRetries=2).run_until("Run").settle()
    getattr(sim, how)(sim.pod_on("a"))
    assert (sim.advance(60).failures, sim.claims["a"].step) == ({"a": "Evicted"}, "Run")
    assert sim.steps_taken == ["a Run"]


@pytest.mark.parametrize(("step", "left"), [("Drain", {}), ("Run", {"a": "Run"})])
def test_claim_names_no_step_whose_job_was_refused(step, left):
    sim = patching()
    sim.world.protected = {"a"} if step == "Drain" else set()
    sim.run_until(step).settle().quota_is_full = True
    sim.world.protected = set()
    sim.together(10).delete().together(10)
    assert {name: claim.step for name, claim in sim.claims.items()} == left


@pytest.mark.parametrize(
    "order", [{}, {"topologyKey": "zone"}, {"stages": [{"name": "canary", "nodes": 1}]}]
)
def test_node_that_failed_before_run_goes_last_in_the_next_run(order):
    sim = patching((), schedule="@hourly", **order)
    for name in "abc":
        sim.add_node(name, {"zone": name})
    sim.world.unevictable = {"a"}
    assert cordons(sim.together(7300)) == ["a", "b", "c", "a"]


def test_script_waits_for_another_owners_maintenance_but_not_for_its_failure():
    first = patching("a").run_until("Run").settle()
    second = MaintenanceSimulation(beside=first).settle()
    assert (second.waiting, second.created) == ("Blocked", [])
    first.finish("a", exit_code=1)
    assert second.together(5).phase_and_reason[0] == "Complete"


@pytest.mark.parametrize(
    ("before", "during", "after"),
    [
        (True, [False], False),
        (False, [False, True], True),
        (True, [], True),
        (False, [False], False),
    ],
)
def test_only_our_own_cordon_is_undone(before, during, after):
    sim = patching("a").set_cordon("a", before).run_until("Verify").settle()
    for unschedulable in during:
        sim.set_cordon("a", unschedulable)
    assert (sim.together(5).phase_and_reason[0], sim.nodes["a"].unschedulable) == (
        "Complete",
        after,
    )


def test_node_that_was_uncordoned_and_cordoned_again_unseen_is_drained_before_its_reboot():
    sim = patching("a").run_until("Run").settle().set_cordon("a", False).set_cordon("a", True)
    assert (sim.together(5).phase_and_reason[0], sim.world.workloads) == ("Complete", set())


@pytest.mark.parametrize(
    ("before", "during"), [(None, ["false"]), (None, [None, "true"]), ("true", [None])]
)
def test_autoscalers_annotation_is_left_as_an_admin_set_it(before, during):
    sim = patching("a")
    sim.patch_node("a", {"metadata": {"annotations": {SCALE_DOWN: before}}})
    sim.run_until("Run").settle()
    for value in during:
        sim.patch_node("a", {"metadata": {"annotations": {SCALE_DOWN: value}}})
    assert sim.together(5).world.annotations["a"].get(SCALE_DOWN) == during[-1]


@pytest.mark.parametrize("exit_code", [0, 1])
def test_script_that_reboots_has_no_known_result_once_its_pod_is_removed_unseen(exit_code):
    sim = patching("a", BY_JOB, maxRetries=1).run_until("Run").settle()
    sim.stalled = {"controller"}
    sim.finish("a", exit_code=exit_code).pods.remove(*sim.pods.values())
    sim.restart().stalled.clear()
    assert (sim.together(100).failures, sim.claims["a"].step) == ({"a": "ResultUnknown"}, "Run")


def test_node_that_was_released_in_settle_does_not_succeed_while_it_is_down():
    sim = patching("a", {"settleSeconds": 60}).run_until("Settle").together(5)
    sim.set_dead("a")
    sim.together(30).release("a").together(5).rerun(failed_only=True)
    assert sim.together(5).phase_and_reason == ("Failed", "NodesFailed")


def test_node_that_dies_after_its_turn_keeps_the_run_in_its_zone_and_says_so():
    sim = patching((), topologyKey="zone", maxParallel=2)
    for name in "abcdefghi":
        sim.add_node(name, {"zone": "1" if name in "ab" else "2"})
    sim.world.bricked = {"b"}
    sim.together(20).set_dead("a")
    sim.world.bricked = set()
    assert (sim.together(600).waiting, cordons(sim)) == ("NodesUnavailable", ["a", "b"])


def test_node_whose_kubelet_refuses_the_pod_goes_last_in_the_next_run():
    sim = patching(settings={"drain": {}}, schedule="@hourly")
    sim.refusing = {"a"}
    assert cordons(sim.together(7300)) == ["a", "b", "c", "a"]


def test_node_that_admission_refuses_holds_up_no_other(monkeypatch):
    def why_rejected(control, job):
        return "denied" if job["metadata"]["annotations"]["workflow.k8s.io/node"] == "a" else ""

    monkeypatch.setattr(NodeControl, "why_rejected", why_rejected)
    sim = patching().together(60)
    assert (cordons(sim), sim.status.waiting.message) == (["b", "c"], "a cannot begin. denied")

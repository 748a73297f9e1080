"""The steps of maintenance, in the simulation. Its audit checks the promises at every write."""

import pytest

from api.claim import UNREADABLE
from controller.cache.facts import Taint
from kubeclient import Forbidden
from tests.support.simulated_maintenance import (
    COMMAND,
    EVERY_STEP,
    MaintenanceSimulation,
    NodeControl,
)
from tests.support.simulation import template

STEPS = ["Check", "Cordon", "Drain", "Run", "Reboot", "Verify", "Uncordon", "Settle"]
BY_JOB = {"drain": {}, "reboot": {"byJob": True}, "verify": COMMAND}
PROTECTIONS = {
    "cluster-autoscaler.kubernetes.io/scale-down-disabled": "true",
    "karpenter.sh/do-not-disrupt": "true",
}


def patching(nodes="abc", settings=EVERY_STEP, **spec):
    return MaintenanceSimulation(nodes, maintenance=settings, **spec)


def jobs_of(*nodes):
    return [f"{node} {step}" for node in nodes for step in ("Check", "Run", "Reboot", "Verify")]


def failure(sim):
    [failed] = sim.status.failed_nodes
    return failed.name, failed.reason, failed.message


def test_nodes_take_every_step_one_after_another():
    sim = patching().together(5)
    assert sim.phase_and_reason == ("Complete", "AllNodesSucceeded")
    assert sim.steps_taken == jobs_of("a", "b", "c")
    assert sim.world.boots == {"a": 1, "b": 1, "c": 1}
    assert (sim.claims, sim.cordoned, sim.world.annotations["a"]) == ({}, [], {})
    assert len(sim.jobs) == 12, "the Jobs stay for their logs"


def test_empty_maintenance_only_cordons():
    sim = patching("a", {}).run_until("Run").settle()
    assert (sim.cordoned, sim.world.workloads) == (["a"], {"a"})
    assert sim.together(1).phase_and_reason[0] == "Complete"


@pytest.mark.parametrize("fault", ["crash", "lost", "refused"])
@pytest.mark.parametrize("settings", [EVERY_STEP, BY_JOB], ids=["command", "byJob"])
def test_a_fault_at_any_request_repeats_no_run_and_no_reboot(fault, settings):
    for position in range(len(patching("a", settings).together(5).requests)):
        sim = patching("a", settings)
        sim.faults = [None] * position + [fault]
        assert sim.together(60).phase_and_reason[0] == "Complete", position
        assert (sim.steps_taken.count("a Run"), sim.world.boots["a"]) == (1, 1), position
        assert (sim.claims, sim.cordoned) == ({}, []), position


def test_run_that_comes_and_goes_while_no_controller_runs_is_not_repeated():
    sim = patching().run_until("Run").settle()
    sim.stalled, sim.cleaner = {"controller"}, "job"
    sim.complete()
    sim.stalled = set()
    assert sim.restart().together(60).failures == {"a": "ResultUnknown"}
    assert (sim.steps_taken, sim.cordoned) == (["a Check", "a Run"], ["a"])


def test_ready_from_before_the_reboot_does_not_let_the_next_node_go():
    sim = patching().run_until("Reboot").settle()
    sim.end_script(sim.pod_on("a"))
    sim.advance(300)
    assert sim.nodes["a"].ready
    assert (sim.in_step, sim.status.active_nodes[0].message) == (
        {"a": "Reboot"},
        "waiting for a new boot id",
    )
    sim.set_dead("a")
    sim.change_node("a", boot_id="new")
    assert sim.advance(300).in_step == {"a": "Reboot"}, "nor is it stuck"


def test_verify_does_not_wait_for_the_reboots_pod_which_is_deleted_at_the_end():
    sim = patching("a").run_until("Reboot").settle()
    sim.change_node("a", boot_id="new")
    assert sim.settle().steps_taken[-1] == "a Verify"
    sim.end_pod(list(sim.pods.values())[-1], 0)
    assert (sim.advance(5).phase_and_reason[0], sim.alive()) == ("Complete", [])


def test_node_that_never_returns_stops_the_run_and_stays_cordoned():
    sim = patching()
    sim.world.bricked = {"a"}
    assert sim.together(899).phase_and_reason[0] == "Running"
    assert sim.together(5).phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert failure(sim)[:2] == ("a", "RebootTimedOut")
    assert (sim.cordoned, sim.claims["a"].reason) == (["a"], "RebootTimedOut")
    [(node, event)] = [each for each in sim.world.node_events if each[1].warning]
    assert node == "a"
    assert "default/task: RebootTimedOut" in event.message

    assert sim.rerun(failed_only=True).together(5).phase_and_reason == (
        "Failed",
        "NodesOutOfService",
    )
    sim.world.bricked = set()
    assert sim.together(5).rerun(failed_only=True).together(5).phase_and_reason[0] == "Complete"
    assert sim.steps_taken[3:] == ["a Verify", *jobs_of("b", "c")]


def test_rerun_of_the_failed_nodes_takes_a_node_up_first_at_its_step():
    sim = patching()
    sim.world.broken = {"b"}
    sim.together(5)
    assert failure(sim) == ("b", "VerifyFailed", "Verify: container main exited with code 1")
    assert "release: b" in sim.status.conditions[0].message
    sim.world.broken, sim.created = set(), []
    sim.rerun(failed_only=True).together(5)
    assert sim.steps_taken == ["b Verify", *jobs_of("c")]


@pytest.mark.parametrize(
    "edit", [{"jobTemplate": template("v2")}, {"runId": "2"}, {"rerun": {"id": "1"}}]
)
def test_run_of_all_nodes_takes_a_node_up_at_run(edit):
    sim = patching("ab")
    sim.world.broken = {"b"}
    sim.together(5)
    sim.world.broken, sim.created = set(), []
    sim.edit(**edit).together(5)
    assert sim.steps_taken == [*jobs_of("b")[1:], *jobs_of("a")]


def test_node_that_someone_uncordoned_is_drained_again_and_stays_out_if_that_fails():
    sim = patching("ab", maxFailed=1)
    sim.failing = {"a"}
    sim.together(5).set_cordon("a", False)
    sim.failing, sim.world.unevictable = set(), {"a"}
    assert sim.edit(runId="2").together(5).failures == {"a": "DrainBlocked"}
    assert (sim.cordoned, sim.claims["a"].step, set(sim.started)) == (["a"], "Run", {"a"})
    sim.world.unevictable = set()
    assert sim.edit(runId="3").together(5).phase_and_reason[0] == "Complete"


def test_node_that_is_uncordoned_during_run_is_drained_again_before_its_reboot():
    sim = patching("a").run_until("Run").settle().set_cordon("a", False)
    assert sim.settle().finish("a").run_until("Reboot").world.workloads == set()
    assert sim.together(5).steps_taken == jobs_of("a")


def test_node_that_failed_to_settle_is_drained_again_and_keeps_an_operators_cordon():
    sim = patching("a", EVERY_STEP | {"settleSeconds": 5}).run_until("Settle")
    sim.set_dead("a")
    sim.together(700).set_cordon("a", True).set_dead("a", False)
    assert sim.edit(jobTemplate=template("v2")).together(30).phase_and_reason[0] == "Complete"
    assert (sim.cordoned, sim.claims, sim.world.boots["a"]) == (["a"], {}, 2)


def test_node_that_is_to_be_taken_up_waits_for_a_blocking_pod():
    sim = patching("ab", EVERY_STEP | {"blockedBy": {"matchLabels": {"app": "db"}}})
    sim.failing = {"a"}
    sim.together(5).set_cordon("a", False).world.busy = {"a"}
    sim.created = []
    assert (sim.edit(runId="2").together(60).waiting, sim.created) == ("Blocked", [])


@pytest.mark.parametrize(
    ("trouble", "seconds", "words"),
    [("protected", 610, "the budget web"), ("unevictable", 1, "default/bare")],
)
def test_blocked_drain_fails_the_node_and_puts_it_back(trouble, seconds, words):
    sim = patching()
    setattr(sim.world, trouble, {"a"})
    _, reason, message = failure(sim.together(seconds))
    assert (reason, sim.steps_taken) == ("DrainBlocked", ["a Check"])
    assert words in message
    assert (sim.claims, sim.cordoned, sim.phase_and_reason[0]) == ({}, [], "Failed")


def test_operators_cordon_and_annotations_are_left_as_they_were():
    sim = patching("a")
    own = {"karpenter.sh/do-not-disrupt": "false"}
    sim.patch_node("a", {"metadata": {"annotations": own}, "spec": {"unschedulable": True}})
    assert sim.run_until("Run").world.annotations["a"] == PROTECTIONS
    assert sim.together(5).phase_and_reason[0] == "Complete"
    assert (sim.cordoned, sim.claims, sim.world.annotations["a"]) == (["a"], {}, own)


def test_node_that_needs_nothing_is_verified_in_service():
    sim = patching("ab", maxFailed=1)
    sim.world.up_to_date, sim.world.broken = {"a", "b"}, {"b"}
    sim.together(5)
    assert sim.steps_taken == ["a Check", "a Verify", "b Check", "b Verify"]
    assert (sim.state("a").reason, sim.failures) == ("NotNeeded", {"b": "VerifyFailed"})
    assert sim.world.node_events == []


def test_check_with_another_exit_code_fails_the_node_in_service():
    sim = patching().settle().finish("a", exit_code=2)
    assert failure(sim) == (
        "a",
        "CheckFailed",
        "Check: container main exited with code 2; it printed: last words on a",
    )
    assert sim.cordoned == []


def test_retries_repeat_only_run():
    sim = patching("a", maxRetries=2)
    sim.failing = {"a"}
    sim.together(6)
    sim.failing = set()
    sim.together(20)
    assert sim.steps_taken == ["a Check", "a Run", "a Run", "a Run", "a Reboot", "a Verify"]
    assert (sim.phase_and_reason[0], sim.status.retries) == ("Complete", 2)


@pytest.mark.parametrize("cut_off", [False, True])
def test_script_that_reboots_is_awaited_and_never_retried(cut_off):
    sim = patching("ab", BY_JOB, maxRetries=2)
    sim.trapping = {"a", "b"} if cut_off else set()
    assert sim.together(60).phase_and_reason[0] == "Complete"
    assert sim.steps_taken == ["a Run", "a Verify", "b Run", "b Verify"]
    assert sim.world.boots == {"a": 1, "b": 1}


def test_script_that_a_shutdown_kills_is_not_retried():
    sim = patching("a", BY_JOB, maxRetries=2).run_until("Run").settle()
    assert sim.finish("a", exit_code=143).advance(60).in_step == {"a": "Reboot"}


@pytest.mark.parametrize("case", ["unseen", "retrying", "never began"])
def test_reboot_makes_no_success_of_a_script_that_failed_or_never_began(case):
    sim = patching("a", BY_JOB, maxRetries=1)
    sim.cannot_pull = {"a"} if case == "never began" else set()
    sim.run_until("Run").settle().stalled = {"pods", "jobs"} if case == "unseen" else set()
    if not sim.cannot_pull:
        sim.finish("a", exit_code=1)
    sim.boot("a")
    sim.advance(3).stalled = set()
    assert sim.together(60).failures == {"a": "NodeRebooted" if sim.cannot_pull else "Error"}
    assert sim.steps_taken == ["a Run"]


def test_reboot_by_the_script_has_its_own_timeout():
    sim = patching("a", BY_JOB, stuckTimeoutSeconds=60)
    sim.trapping, sim.world.bricked = {"a"}, {"a"}
    assert sim.together(899).failures == {}
    assert sim.together(5).failures == {"a": "RebootTimedOut"}


def test_node_must_stay_ready_to_settle():
    sim = patching("ab", {"settleSeconds": 60}).together(50)
    assert (sim.in_step, sim.cordoned, sim.world.annotations["a"]) == (
        {"a": "Settle"},
        [],
        PROTECTIONS,
    )
    sim.set_dead("a")
    sim.together(30).set_dead("a", False)
    assert sim.together(59).in_step == {"a": "Settle"}
    assert sim.together(2).in_step == {"b": "Settle"}
    sim.set_dead("b")
    assert sim.together(700).failures == {"b": "NodeNotReady"}
    assert sim.claims["b"].reason == "NodeNotReady"


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("how", ["abort", "deadline", "delete"])
def test_node_that_is_cut_short_stays_out_only_if_it_is_unverified(step, how):
    sim = patching(settings=EVERY_STEP | {"settleSeconds": 5}).run_until(step)
    sim.world.protected = {"a"}
    sim.settle()
    step = sim.in_step["a"]
    if how == "delete":
        sim.delete()
    else:
        sim.edit(**{"abort": True} if how == "abort" else {"activeDeadlineSeconds": 0})
    sim.settle().together(60)
    reason = {"abort": "Aborted", "deadline": "DeadlineExceeded", "delete": "OwnerDeleted"}[how]
    left = {"a": reason} if step in ("Run", "Reboot", "Verify") else {}
    assert {name: claim.reason for name, claim in sim.claims.items()} == left
    assert sim.cordoned == list(left)
    assert set(sim.started) == {"a"}


def test_abort_waits_for_a_reboot_and_the_next_run_for_both():
    sim = patching("a").run_until("Reboot").settle().edit(abort=True).advance(60)
    assert (sim.phase_and_reason[1], sim.in_step, sim.pod_on("a").deleted) == (
        "Aborted",
        {"a": "Reboot"},
        None,
    )
    sim.edit(abort=False).rerun(failed_only=True).settle()
    assert (sim.phase_and_reason, sim.status.run) == (("Running", "WaitingForNodes"), 1)
    assert sim.together(5).phase_and_reason[0] == "Complete"
    assert (sim.steps_taken, sim.world.boots) == (jobs_of("a"), {"a": 1})


def test_claimed_node_finishes_with_what_it_began_with():
    sim = patching("ab", onSuccess={"labels": {"v": "1"}}, nodeSelector={}).run_until("Drain")
    sim.change_node("a", taints=(Taint("out", "", "NoExecute"),))
    sim.edit(jobTemplate=template("v2"), maintenance={}, onSuccess={"labels": {"v": "2"}})
    sim.edit(suspend=True, nodeSelector={"matchLabels": {"no": "node"}}).restart().together(5)
    assert sim.steps_taken == jobs_of("a")
    assert {job.revision for job in sim.created} == {sim.status.record.revision}
    assert (sim.status.run, sim.nodes["a"].labels, sim.claims) == (1, {"v": "1"}, {})


def test_node_in_check_is_not_cordoned_once_the_run_has_stopped():
    sim = patching("ab", maxParallel=2).settle().finish("a", exit_code=2).finish("b")
    assert sim.together(20).phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert (sim.world.node_events, sim.counts) == ([], {"failed": 1, "pending": 1})


@pytest.mark.parametrize(
    "edit", [{"nodeSelector": {"matchLabels": {"no": "node"}}}, {"maintenance": {"lock": "other"}}]
)
def test_node_in_check_is_not_cordoned_under_a_spec_that_is_gone(edit):
    sim = patching("a").settle().edit(**edit).settle().finish("a").advance(10)
    assert (sim.claims, sim.steps_taken) == ({}, ["a Check"])


def test_node_that_is_deleted_after_its_cordon_is_a_failure():
    sim = patching()
    sim.world.protected = {"a"}
    sim.run_until("Drain").remove_node("a")
    assert sim.restart().together(5).phase_and_reason == ("Failed", "FailureBudgetExceeded")
    assert failure(sim)[:2] == ("a", "NodeLost")


def test_node_that_is_not_ready_is_skipped_even_if_that_is_tolerated():
    tolerant = template(tolerations=[{"operator": "Exists"}])
    sim = patching("ab", {"maxUnavailable": 2}, jobTemplate=tolerant)
    sim.set_dead("a")
    assert sim.together(5).phase_and_reason == ("Complete", "NodesSkipped")
    assert set(sim.started) == {"b"}


def test_failed_node_keeps_its_slot_and_the_ttl_waits_until_it_is_released():
    sim = patching(maxFailed=2, ttlSecondsAfterFinished=0)
    sim.failing = {"a"}
    assert sim.together(60).phase_and_reason == ("Failed", "NodesOutOfService")
    assert (set(sim.started), sim.owner_deleted) == ({"a"}, False)
    sim.release("a")
    assert sim.settle().owner_deleted


def test_release_in_the_middle_of_a_step_fails_the_node():
    sim = patching().run_until("Run").settle()
    sim.release("a")
    assert (sim.together(5).failures, sim.claims, sim.alive()) == ({"a": "Released"}, {}, [])


def test_node_with_a_blocking_pod_is_passed_over_and_is_not_stuck():
    sim = patching(settings=EVERY_STEP | {"blockedBy": {"matchLabels": {"app": "db"}}})
    sim.world.busy = {"a"}
    sim.together(700)
    assert (sim.steps_taken, sim.waiting) == (jobs_of("b", "c"), "Blocked")
    assert "a has the Pod default/db" in sim.status.waiting.message
    stored = sim.status
    assert sim.restart().together(1).status == stored
    sim.world.busy = set()
    assert sim.together(20).phase_and_reason[0] == "Complete"


def test_blocking_pod_that_lands_during_check_keeps_the_node_in_service():
    sim = patching("a", EVERY_STEP | {"blockedBy": {"matchLabels": {"app": "db"}}}).settle()
    sim.world.busy = {"a"}
    assert (sim.together(30).waiting, sim.world.node_events) == ("Blocked", [])


def test_missing_right_is_named_before_anything_is_touched():
    sim = patching()
    sim.world.missing_rights = ["create pods/eviction"]
    assert "lacks the right to create pods/eviction" in sim.together(60).status.waiting.message
    assert (sim.created, sim.claims) == ([], {})
    sim.world.missing_rights = []
    assert sim.together(10).phase_and_reason[0] == "Complete"


@pytest.mark.parametrize("spec", [{"maintenance": {}}, {"onSuccess": {"labels": {"a": "b"}}}])
def test_namespace_that_is_not_listed_touches_nothing(spec):
    sim = MaintenanceSimulation(allowed=False, **spec).together(5)
    assert sim.phase_and_reason == ("Failed", "MaintenanceNotAllowed")
    assert {verb for _, verb in sim.requests} == {"write", "mark"}


def test_namespace_that_is_taken_off_the_list_in_mid_step_says_what_to_do():
    sim = patching().run_until("Run")
    sim.allowed = False
    sim.restart().edit(maintenance=None).together(60)
    assert sim.phase_and_reason == ("Failed", "MaintenanceNotAllowed")
    assert sim.status.conditions[0].message.endswith("or release a")


def test_on_success_that_stays_refused_fails_the_node_and_holds_up_no_later_run(monkeypatch):
    def patch(control, node, patch, original=NodeControl.patch):
        if "denied" in patch["metadata"].get("labels", ()):
            raise Forbidden("denied by a policy", code=403)
        original(control, node, patch)

    monkeypatch.setattr(NodeControl, "patch", patch)
    sim = patching("a", onSuccess={"labels": {"denied": ""}})
    assert sim.together(700).failures == {"a": "OnSuccessRefused"}
    sim.edit(onSuccess={"labels": {"fine": ""}}).rerun(failed_only=True)
    assert (sim.together(60).phase_and_reason[0], sim.nodes["a"].labels) == (
        "Complete",
        {"fine": ""},
    )
    assert sim.world.boots == {"a": 1}, "only the change to the Node is repeated"


@pytest.mark.parametrize("replaced", [False, True])
@pytest.mark.parametrize("step", STEPS[2:6])
def test_lost_status_repeats_no_run_and_no_reboot_of_a_claimed_node(step, replaced):
    sim = patching("a").run_until(step)
    sim.world.protected = {"a"}
    sim.settle().lose_status(replaced=replaced).world.protected = set()
    assert sim.settle().together(30).phase_and_reason[0] == "Complete"
    assert (sim.steps_taken.count("a Run"), sim.world.boots["a"]) == (1, 1)


def test_on_success_changes_a_node_once_and_only_after_its_success():
    changes = {"labels": {"example.com/ready": "yes"}, "removeTaints": ["new"]}
    tolerant = template(tolerations=[{"operator": "Exists"}])
    sim = MaintenanceSimulation((), jobTemplate=tolerant, onSuccess=changes, maxParallel=2)
    taints = Taint("new", "", "NoSchedule"), Taint("gpu", "", "NoSchedule")
    sim.failing = {"b"}
    for name in "ab":
        sim.add_node(name, taints=taints)
    sim.together(5)
    assert (sim.nodes["a"].labels, sim.nodes["a"].taints) == (changes["labels"], taints[1:])
    assert (sim.nodes["b"].labels, sim.nodes["b"].taints) == ({}, taints)
    sim.change_node("a", taints=taints)
    assert sim.restart().together(5).nodes["a"].taints == taints


class TestTwoOwners:
    @staticmethod
    def owners(lock="nodes"):
        settings = EVERY_STEP | {"maxUnavailable": 2}
        first = patching(settings=settings)
        return first, patching(beside=first, settings=settings | {"lock": lock})

    def test_they_take_turns(self):
        first, second = self.owners()
        first.together(60)
        assert (first.phase_and_reason[0], second.phase_and_reason[0]) == ("Complete", "Complete")
        cordons = [e.message for _, e in first.world.node_events if e.reason == "Cordoned"]
        owners = [message.split()[-1].partition("/")[0] for message in cordons]
        assert owners == ["default", "other"] * 3

    def test_lock_does_not_expire_during_a_slow_drain(self):
        first, second = self.owners()
        first.world.protected = {"a"}
        first.edit(maintenance=EVERY_STEP | {"drain": {"timeoutSeconds": 7200}}).run_until("Drain")
        first.stalled = {"controller"}
        assert (second.advance(3600).waiting, second.created) == ("Lock", [])
        assert "default/task has claimed a" in second.status.waiting.message

    @pytest.mark.parametrize("gone", ["node", "claim"])
    def test_lock_is_kept_by_a_failed_node_and_taken_over_once_that_is_gone(self, gone):
        first, second = self.owners()
        first.failing = {"a"}
        first.run_until("Run").together(60).delete().together(60)
        assert second.waiting == "Lock"
        first.remove_node("a") if gone == "node" else first.release("a")
        assert second.together(60).phase_and_reason[0] == "Complete"

    def test_other_locks_go_side_by_side_but_never_on_one_node(self):
        first, second = self.owners("other")
        first.run_until("Run")
        second.run_until("Run", "b")
        assert second.together(60).phase_and_reason[0] == first.phase_and_reason[0] == "Complete"

    def test_check_gives_way_to_the_claim_of_another_lock(self):
        first, second = self.owners("other")
        second.settle()
        first.run_until("Run")
        assert second.together(60).phase_and_reason[0] == first.phase_and_reason[0] == "Complete"

    def test_node_that_another_owner_reboots_is_waited_for_and_not_skipped(self):
        first = patching("a").run_until("Reboot")
        first.world.bricked = {"a"}
        first.together(5)
        second = patching(beside=first, newNodes="Ignore")
        assert second.together(60).waiting == "Lock"
        first.world.bricked = set()
        assert second.together(30).counts == {"succeeded": 1}

    def test_unreadable_claim_is_nobodys_to_change(self):
        sim = patching("a")
        sim.change_node("a", claim=UNREADABLE)
        assert (sim.together(60).waiting, sim.created) == ("Blocked", [])

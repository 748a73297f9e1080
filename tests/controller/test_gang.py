"""Gangs, in the simulation. Its audit checks the promises at every write."""

import pytest

from api.labels import gang_name
from controller.cache.facts import Taint
from kubeclient import ServerError
from tests.support import simulated_writers
from tests.support.simulated_gang import GangSimulation
from tests.support.simulation import template

ALL = ["a", "b", "c"]
TAINT = (Taint("out", "", "NoSchedule"),)


def first(sim):
    failure = sim.status.gang.failed_first
    return failure.name, failure.reason


def kinds(sim):
    return sorted(kind for kind, _ in sim.objects)


def test_name_never_changes_and_fits_a_service():
    assert gang_name("1.task", "owner-uid", 2, 3) == "gang-1-task-29d53fb416"


def test_members_start_together_and_their_objects_go_once_all_have_succeeded():
    sim = GangSimulation("cab", gang={"podGroup": {"scheduler": "Volcano"}}).settle()
    assert (sim.attempts, kinds(sim)) == ({1: ALL}, ["ConfigMap", "PodGroup", "Service"])
    assert [job.member for job in sim.created] == [1, 2, 3]
    assert len(sim.finish("a", "b").objects) == 3
    assert sim.finish("c").phase_and_reason == ("Complete", "AllNodesSucceeded")
    assert (sim.objects, sim.status.record.gang_objects, len(sim.jobs)) == ({}, None, 3)


def test_failure_tears_down_the_others_and_keeps_the_finished_jobs():
    sim = GangSimulation().settle().finish("a").finish("c", exit_code=3)
    assert (sim.phase_and_reason, first(sim)) == (("Failed", "NodesFailed"), ("c", "Error"))
    assert list(sim.failures.items()) == [("c", "Error"), ("b", "GangFailed")]
    assert sim.status.conditions[0].message.startswith(
        "The gang failed first on c (Error: container"
    )
    assert ({job.node for job in sim.jobs.values()}, sim.objects) == ({"a", "c"}, {})


def test_first_failure_is_told_by_the_pods_and_a_later_one_keeps_its_reason_and_its_logs():
    sim = GangSimulation().settle()
    sim.end_pod(sim.pod_on("c"), 3)
    sim.now += 2
    sim.end_pod(sim.pod_on("a"), 1)  # Its Job fails first.
    sim.settle()
    assert (first(sim), {job.node for job in sim.jobs.values()}) == (("c", "Error"), {"a", "c"})
    assert sim.failures == {"a": "Error", "c": "Error", "b": "GangFailed"}


def test_retry_takes_every_member_once_the_last_pod_is_gone():
    sim = GangSimulation(maxRetries=1).settle().finish("a")
    sim.lingering = {"b"}
    sim.finish("c", exit_code=1).advance(60)
    assert (sim.attempts, sim.counts) == ({1: ALL}, {"pending": 3, "terminating": 1})
    assert (sim.status.gang.phase, sim.failures, sim.objects) == ("Retrying", {}, {})
    sim.lingering = set()
    assert sim.complete().phase_and_reason[0] == "Complete"
    assert (sim.attempts, sim.status.retries) == ({1: ALL, 2: ALL}, 1)
    assert {job.attempt for job in sim.jobs.values()} == {2}
    assert {(node.outcome, node.attempts) for node in sim.report(1).values()} == {("Succeeded", 2)}


def test_retry_outlasts_a_long_suspension():
    sim = GangSimulation(maxRetries=1).settle().finish("a", exit_code=1).edit(suspend=True)
    assert sim.advance(10_000).edit(suspend=False).complete().phase_and_reason[0] == "Complete"


def test_retries_run_out():
    sim = GangSimulation(maxRetries=2)
    sim.failing = {"b"}
    sim.advance(600, scripts_end=True)
    assert (sim.phase_and_reason[0], len(sim.attempts), first(sim)) == ("Failed", 3, ("b", "Error"))


def test_pod_that_never_goes_ends_the_run_instead_of_an_overlap():
    sim = GangSimulation(maxRetries=1).settle()
    sim.set_dead("b")
    sim.finish("a", exit_code=1).advance(700)
    assert (sim.phase_and_reason, sim.attempts) == (("Failed", "NodesFailed"), {1: ALL})


@pytest.mark.parametrize(
    ("trouble", "reason"),
    [
        (lambda sim: sim.cannot_pull.add("b"), "ImagePullBackOff"),
        (lambda sim: sim.settle().remove_node("b"), "NodeLost"),
        (lambda sim: sim.settle().evict(sim.pod_on("b")), "Evicted"),
        (lambda sim: sim.settle().delete_job(sim.job_on("b")), "JobVanished"),
    ],
)
@pytest.mark.parametrize("retries", [0, 1])
def test_member_that_is_stuck_or_lost_fails_the_attempt(trouble, reason, retries):
    sim = GangSimulation(stuckTimeoutSeconds=60, maxRetries=retries)
    trouble(sim)
    while not sim.advance(1).status.gang.failed_first:
        assert sim.now < sim.owner.created.timestamp() + 70
    assert (first(sim), sim.settle().alive()) == (("b", reason), [])
    sim.cannot_pull = set()
    assert sim.advance(10, scripts_end=True).phase_and_reason[0] == (
        "Complete" if retries else "Failed"
    )


def test_loss_of_the_last_member_is_no_success():
    sim = GangSimulation().settle().finish("a", "b")
    sim.remove_node("c")
    assert (sim.advance(10).phase_and_reason[0], first(sim)) == ("Failed", ("c", "NodeLost"))


def test_member_that_has_succeeded_may_go():
    sim = GangSimulation().settle().finish("a")
    sim.remove_node("a")
    assert sim.complete().phase_and_reason[0] == "Complete"


def test_next_attempt_has_the_nodes_that_are_eligible_then():
    sim = GangSimulation(maxRetries=1).settle().finish("a", exit_code=1)
    sim.change_node("b", taints=TAINT)
    sim.add_node("d")
    sim.advance(10, scripts_end=True)
    assert (sim.attempts[2], sim.phase_and_reason) == (
        ["a", "c", "d"],
        ("Complete", "NodesSkipped"),
    )


def test_member_that_failed_and_cannot_run_again_is_not_forgotten():
    sim = GangSimulation(maxRetries=1).settle().finish("a", exit_code=1)
    sim.change_node("a", taints=TAINT)
    assert (sim.advance(10, scripts_end=True).phase_and_reason[0], sim.failures["a"]) == (
        "Failed",
        "Error",
    )


def test_gang_that_has_no_node_left_for_its_retry_has_failed():
    sim = GangSimulation("ab", maxRetries=1).settle()
    sim.change_node("a", taints=TAINT)
    sim.remove_node("b")
    assert (sim.advance(10).phase_and_reason[0], first(sim)) == ("Failed", ("b", "NodeLost"))


def test_late_node_waits_for_the_next_run_and_any_rerun_takes_the_whole_gang():
    sim = GangSimulation().settle()
    sim.add_node("d")
    sim.complete().add_node("e")
    assert (sim.advance(60).started, sim.counts) == (ALL, {"succeeded": 3})
    sim.edit(rerun={"id": "1", "nodes": ["a"]}).complete()
    assert (sim.started[3:], sim.counts) == ([*ALL, "d", "e"], {"succeeded": 5})


def test_new_template_waits_for_the_attempt_under_way():
    sim = GangSimulation().settle().edit(jobTemplate=template("v2")).finish("a")
    assert (sim.phase_and_reason, sim.started, len(sim.objects)) == (
        ("Running", "WaitingForNodes"),
        ALL,
        2,
    )
    assert (sim.complete().status.run, sim.started, sim.objects) == (2, ALL + ALL, {})
    assert sim.reports[sim.owner_uid][1, 0].outcome == "Complete"


def test_rerun_waits_for_the_old_pod_of_a_node_that_is_no_member_any_more():
    sim = GangSimulation().settle()
    sim.lingering = {"b"}
    sim.finish("a", exit_code=1).change_node("b", taints=TAINT)
    assert sim.edit(rerun={"id": "1"}).advance(60).started == ALL
    sim.lingering = set()
    assert sim.settle().started[3:] == ["a", "c"]


@pytest.mark.parametrize("retries", [1, 2])
def test_failure_stands_if_its_node_drops_out_of_a_retry_that_has_no_job_yet(retries):
    sim = GangSimulation(maxRetries=retries).settle().finish("a", exit_code=1)
    sim.job_quota = 0
    sim.advance(20).change_node("a", taints=TAINT)
    sim.job_quota = 3
    assert (sim.advance(60, scripts_end=True).phase_and_reason[0], sim.failures["a"]) == (
        "Failed",
        "Error",
    )


def test_member_that_was_torn_down_and_is_deleted_before_the_retry_is_not_reported_as_failed():
    sim = GangSimulation(maxRetries=1).settle().finish("a", exit_code=1).advance(3)
    sim.remove_node("b")
    assert sim.advance(10, scripts_end=True).report(1).keys() == {"a", "c"}


def test_pod_group_that_is_added_before_the_first_job_is_made():
    sim = GangSimulation()
    sim.job_quota = 0
    sim.settle().edit(gang={"podGroup": {"scheduler": "Volcano"}}).job_quota = 3
    assert (kinds(sim.advance(5)), sim.started) == (["ConfigMap", "PodGroup", "Service"], ALL)


def test_quota_that_clears_gives_the_members_time_to_get_their_pods():
    sim = GangSimulation()
    sim.no_pods = set(ALL)
    sim.advance(60).no_pods.remove("a")
    sim.advance(4).no_pods.clear()
    assert sim.complete().phase_and_reason[0] == "Complete"


def test_quota_on_jobs_that_admits_some_tears_them_down_with_the_cause():
    sim = GangSimulation()
    sim.job_quota = 2
    assert (sim.advance(2).phase_and_reason[0], first(sim)) == ("Failed", ("c", "CreateRefused"))
    assert ("exceeded quota" in sim.status.failed_nodes[0].message, sim.alive()) == (True, [])


def test_quota_on_pods_that_admits_some_does_so_too_even_with_no_stuck_timeout():
    sim = GangSimulation(stuckTimeoutSeconds=0)
    sim.no_pods = {"b"}
    assert (sim.advance(6).phase_and_reason[0], first(sim)) == ("Failed", ("b", "PodNotCreated"))
    assert (sim.status.gang.failed_first.message, sim.alive()) == ("exceeded quota: gpus", [])


def test_quota_that_admits_nobody_uses_no_attempt_up_and_neither_does_a_suspension_then():
    sim = GangSimulation()
    sim.job_quota = 0
    assert sim.advance(1000).phase_and_reason == ("Running", "CreateRefused")
    assert (sim.edit(suspend=True).settle().phase_and_reason[0], sim.objects) == ("Suspended", {})
    sim.job_quota = 3
    assert sim.edit(suspend=False).advance(60, scripts_end=True).phase_and_reason[0] == "Complete"


def test_outage_in_the_middle_of_the_creates_is_retried_until_the_stuck_timeout(monkeypatch):
    sim, create = GangSimulation(stuckTimeoutSeconds=60), simulated_writers.JobControl.create

    def refuse_all_but_one(self, owner, body):
        if sim.jobs:
            raise ServerError("failed calling webhook", code=500)
        return create(self, owner, body)

    monkeypatch.setattr(simulated_writers.JobControl, "create", refuse_all_but_one)
    assert sim.advance(50).phase_and_reason == ("Running", "CreateRefused")
    assert (sim.advance(60).phase_and_reason[0], first(sim)[1], sim.alive()) == (
        "Failed",
        "CreateRefused",
        [],
    )


def test_missing_right_is_named_before_anything_is_made_and_clears_by_itself():
    sim = GangSimulation()
    sim.missing_rights = ["delete services in default"]
    assert "delete services in default" in sim.advance(1000).status.waiting.message
    assert (sim.jobs, sim.objects, sim.status.gang) == ({}, {}, None)
    sim.missing_rights = []
    assert (sim.advance(15).started, sim.status.waiting) == (ALL, None)


@pytest.mark.parametrize("ending", ["abort", "activeDeadlineSeconds"])
def test_abort_and_deadline_tear_a_gang_down_as_any_run(ending):
    sim = GangSimulation(maxRetries=5).advance(5).edit(**{ending: ending == "abort" or 1}).settle()
    assert set(sim.failures.values()) == {"Aborted" if ending == "abort" else "DeadlineExceeded"}
    assert (sim.jobs, sim.objects, sim.advance(600).attempts) == ({}, {}, {1: ALL})


@pytest.mark.parametrize("fault", ["crash", "lost"])
def test_a_fault_at_any_request_leaves_only_the_last_attempts_finished_jobs(fault):
    def run(faults):
        sim = GangSimulation(maxRetries=1, gang={"podGroup": {"scheduler": "Coscheduling"}})
        sim.faults, sim.failing, sim.endless = faults, {"b"}, {"c"}
        return sim.advance(120, scripts_end=True)

    for position in range(len(run([]).requests)):
        sim = run([None] * position + [fault])
        assert (sim.phase_and_reason[0], first(sim), sim.objects) == (
            "Failed",
            ("b", "Error"),
            {},
        ), position
        left = {(job.node, job.attempt, bool(job.finished)) for job in sim.jobs.values()}
        assert {("b", 2, True)} <= left <= {("a", 2, True), ("b", 2, True)}, position


def test_gang_goes_on_as_one_after_its_status_is_lost():
    sim = GangSimulation().settle().lose_status().restart().settle()
    assert sim.finish("a", exit_code=1).failures["c"] == "GangFailed"
    done = GangSimulation().complete().lose_status().restart().complete()
    assert (done.phase_and_reason[0], done.started) == ("Complete", ALL)


@pytest.mark.parametrize(
    ("job", "pod"),
    [
        *(({field: 2}, {}) for field in ("completions", "parallelism", "backoffLimit")),
        ({"completionMode": "Indexed"}, {}),
        ({}, {"restartPolicy": "OnFailure"}),
        ({}, {"hostname": "mine"}),
    ],
)
def test_template_that_is_not_one_pod_once_is_invalid(job, pod):
    sim = GangSimulation(jobTemplate=template(job=job, **pod)).settle()
    assert (sim.phase_and_reason, sim.jobs) == (("Failed", "InvalidSpec"), {})
    assert f".{next(iter(job | pod))}: " in sim.status.conditions[0].message

"""What is kept of Nodes, Jobs and Pods."""

import pytest

from controller.cache.facts import SuccessRule, Taint
from controller.cache.transforms import job_facts, node_facts, pod_facts
from kubeclient import Object
from tests.support.simulated_cluster import EPOCH

ZERO = EPOCH.timestamp()


def at(seconds):
    return f"2026-01-01T00:00:{seconds:02}Z"


def stored(spec=None, status=None, **metadata):
    metadata = {"name": "x", "uid": "uid", "creationTimestamp": at(0), **metadata}
    return Object.from_dict({"metadata": metadata, "spec": spec or {}, "status": status or {}})


def condition(kind, status="True", seconds=10, **more):
    return {
        "conditions": [{"type": kind, "status": status, "lastTransitionTime": at(seconds), **more}]
    }


def container(**state):
    return {"name": "main", "state": state}


def test_pod_without_a_phase_is_pending():
    assert pod_facts(stored()).phase == "Pending"


@pytest.mark.parametrize(
    ("indexes", "count", "succeeded", "is_met"),
    [
        ("", 2, {0, 5}, True),
        ("", 2, {0}, False),
        ("0,2-3", 0, {0, 2, 3}, True),
        ("0,2-3", 0, {0, 1, 2}, False),
        ("0,2-3", 2, {0, 3}, True),
        ("0,2-3", 2, {0, 1}, False),
    ],
)
def test_success_rule_is_met_as_for_the_job_controller(indexes, count, succeeded, is_met):
    assert SuccessRule(indexes, count).is_met_by(succeeded) == is_met


def test_heartbeat_changes_no_fact_of_a_node():
    first = stored(status=condition("Ready", lastHeartbeatTime=at(10)), resourceVersion="1")
    second = stored(status=condition("Ready", lastHeartbeatTime=at(20)), resourceVersion="2")
    assert node_facts(first) == node_facts(second)


def test_node_keeps_its_labels_and_taints():
    taint = {"key": "k", "effect": "NoExecute", "timeAdded": at(5)}
    facts = node_facts(stored({"taints": [taint]}, labels={"zone": "a"}))
    assert (facts.labels, facts.taints) == ({"zone": "a"}, (Taint("k", "", "NoExecute"),))


@pytest.mark.parametrize(
    ("ready", "since"), [("True", None), ("False", None), ("Unknown", ZERO + 10)]
)
def test_node_is_unreachable_when_its_readiness_is_unknown(ready, since):
    assert node_facts(stored(status=condition("Ready", ready))).unreachable_since == since


@pytest.mark.parametrize(
    ("status", "finished", "succeeded"),
    [
        (condition("Complete"), ZERO + 10, True),
        (condition("Failed"), ZERO + 10, False),
        (condition("Complete", "False"), None, False),
        (condition("SuccessCriteriaMet"), None, False),
        (condition("FailureTarget"), None, False),
        ({"succeeded": 1}, None, False),
    ],
)
def test_only_a_terminal_condition_finishes_a_job(status, finished, succeeded):
    facts = job_facts(stored(status=status))
    assert (facts.finished, facts.succeeded) == (finished, succeeded)


@pytest.mark.parametrize(("deleted", "finished"), [(9, None), (10, None), (11, ZERO + 10)])
@pytest.mark.parametrize("ending", ["Failed", "Complete"])
def test_end_that_a_deletion_caused_is_no_result(ending, deleted, finished):
    job = stored(status=condition(ending), deletionTimestamp=at(deleted))
    assert job_facts(job).finished == finished


def test_result_that_was_seen_before_a_deletion_in_the_same_second_stays():
    before = job_facts(stored(status=condition("Complete")))
    after = job_facts(stored(status=condition("Complete"), deletionTimestamp=at(10))).after(before)
    assert (after.succeeded, after.finished, after.deleted) == (True, ZERO + 10, ZERO + 10)


def test_job_of_the_go_controller_is_the_first_attempt_of_any_revision():
    spec = {"template": {"spec": {"nodeName": "node"}}}
    facts = job_facts(stored(spec, annotations={"workflow.k8s.io/jobspec-md5": "theirs"}))
    assert (facts.node, facts.revision, facts.run, facts.attempt) == ("node", "", 1, 1)


@pytest.mark.parametrize("text", ["", "-1", "0", "two", "²", "9" * 5000])
def test_damaged_run_annotation_reads_as_the_first_run(text):
    assert job_facts(stored(annotations={"workflow.k8s.io/run": text})).run == 1


def test_owner_of_another_kind_or_one_that_does_not_control_is_not_ours():
    owner = {"apiVersion": "v1", "kind": "DaemonSetJob", "name": "task", "uid": "u"}
    assert job_facts(stored(ownerReferences=[owner])).owner_uid == ""
    facts = job_facts(stored(ownerReferences=[{**owner, "kind": "CronJob", "controller": True}]))
    assert (facts.owner_uid, facts.owner_key) == ("u", "")


PULLING = container(waiting={"reason": "ImagePullBackOff"})
CREATING = container(waiting={"reason": "ContainerCreating"})
RUNNING = container(running={"startedAt": at(5)})
DONE = container(terminated={"exitCode": 0, "finishedAt": at(30)})


@pytest.mark.parametrize(
    ("status", "began", "idle_since", "reason"),
    [
        ({}, False, ZERO, ""),
        (condition("PodScheduled", "False", reason="Unschedulable"), False, ZERO, "Unschedulable"),
        ({"containerStatuses": [CREATING]}, False, ZERO, ""),
        ({"containerStatuses": [PULLING]}, False, ZERO, "ImagePullBackOff"),
        ({"containerStatuses": [RUNNING, PULLING]}, True, ZERO, "ImagePullBackOff"),
        ({"initContainerStatuses": [RUNNING]}, True, None, ""),
        ({"initContainerStatuses": [DONE, PULLING]}, True, ZERO + 30, "ImagePullBackOff"),
        ({"phase": "Running"}, True, None, ""),
    ],
)
def test_pod_tells_whether_it_began_and_what_it_waits_for(status, began, idle_since, reason):
    facts = pod_facts(stored(status=status))
    assert (facts.began, facts.idle_since, facts.reason) == (began, idle_since, reason)


def test_failed_pod_gives_its_exit_code_but_not_the_scripts_own_words():
    end = container(terminated={"exitCode": 137, "reason": "OOMKilled", "message": "secret"})
    facts = pod_facts(stored(status={"phase": "Failed", "containerStatuses": [DONE, end]}))
    assert (facts.reason, facts.exit_code) == ("OOMKilled", 137)
    assert facts.message == "container main exited with code 137"


@pytest.mark.parametrize(
    ("end", "reason", "exit_code", "words"),
    [
        ({"exitCode": 255, "reason": "Unknown"}, "NodeRebooted", 0, "use maintenance.reboot"),
        ({"exitCode": 255, "reason": "Error"}, "Error", 255, "exited with code 255"),
        ({"exitCode": 128, "reason": "StartError", "message": "no sh"}, "StartError", 0, ": no sh"),
    ],
)
@pytest.mark.parametrize("field", ["containerStatuses", "initContainerStatuses"])
def test_pod_is_not_said_to_have_exited_unless_it_did(field, end, reason, exit_code, words):
    facts = pod_facts(stored(status={"phase": "Failed", field: [container(terminated=end)]}))
    assert (facts.reason, facts.exit_code) == (reason, exit_code)
    assert facts.message.endswith(words)


def test_sidecar_that_was_killed_afterwards_is_not_the_cause():
    sidecar, cause = (container(terminated={"exitCode": code}) for code in (137, 3))
    for status in (
        {"initContainerStatuses": [sidecar], "containerStatuses": [cause]},
        {"initContainerStatuses": [sidecar, cause], "containerStatuses": [CREATING]},
    ):
        assert pod_facts(stored(status={"phase": "Failed", **status})).exit_code == 3


@pytest.mark.parametrize(("phase", "code"), [("Succeeded", 0), ("Failed", 3)])
def test_output_is_the_scripts_and_never_that_of_a_sidecar_that_was_killed(phase, code):
    sidecar = container(terminated={"exitCode": 143, "message": "proxy log"})
    for said in ("", "my answer"):
        script = container(terminated={"exitCode": code, "message": said})
        status = {"phase": phase, "initContainerStatuses": [sidecar], "containerStatuses": [script]}
        assert pod_facts(stored(status=status)).output == said


def test_long_output_is_cut_at_a_whole_character_and_marked():
    script = container(terminated={"exitCode": 1, "message": "é" * 2000 + "end!"})
    output = pod_facts(stored(status={"phase": "Failed", "containerStatuses": [script]})).output
    assert output == "[...]" + "é" * 1019 + "end!"


def test_evicted_pod_gives_its_own_reason_cut_to_size():
    status = {"phase": "Failed", "reason": "Evicted", "message": "x" * 999}
    facts = pod_facts(stored(status=status | {"containerStatuses": [DONE]}))
    assert (facts.reason, len(facts.message)) == ("Evicted", 300)


def test_pod_that_exits_with_zero_because_it_is_deleted_has_not_finished():
    status = {"phase": "Succeeded", "containerStatuses": [DONE]}
    killed = pod_facts(stored(status=status, deletionTimestamp=at(40)))
    assert killed.after(pod_facts(stored(status={"phase": "Running"}))).finished is None
    assert killed.after(pod_facts(stored(status=status))).finished == ZERO + 30


@pytest.mark.parametrize(
    ("status", "reason"),
    [
        (condition("DisruptionTarget", reason="EvictionByEvictionAPI"), "Evicted"),
        (condition("DisruptionTarget", reason="DeletionByTaintManager"), "Evicted"),
        (condition("DisruptionTarget", reason="PreemptionByScheduler"), "Preempted"),
        (condition("DisruptionTarget", "False", reason="PreemptionByScheduler"), "PodDeleted"),
        ({}, "PodDeleted"),
    ],
)
def test_deleted_pod_says_what_cut_it_short(status, reason):
    running = {"phase": "Running", **status}
    assert pod_facts(stored(status=running, deletionTimestamp=at(5))).disruption[0] == reason
    assert pod_facts(stored(status=running)).disruption is None


def test_pod_is_live_until_it_has_ended_and_while_it_terminates():
    assert pod_facts(stored(status={"phase": "Unknown"})).live
    assert not pod_facts(stored(status={"phase": "Succeeded"})).live
    assert pod_facts(stored(status={"phase": "Failed"}, deletionTimestamp=at(5))).live


def test_pod_that_is_not_bound_yet_belongs_to_the_node_that_it_is_pinned_to():
    assert pod_facts(stored(annotations={"workflow.k8s.io/node": "a"})).node == "a"
    assert pod_facts(stored({"nodeName": "b"})).node == "b"


@pytest.mark.parametrize(
    ("status", "seconds"),
    [
        ({}, 0),
        ({"failed": 1}, 10),
        ({"failed": 4}, 80),
        ({"failed": 50}, 600),
        ({"succeeded": 1}, 10),
        ({"succeeded": 2}, 0),
        ({"failed": 1, "active": 1}, 0),
        ({"failed": 1, **condition("Failed")}, 0),
    ],
)
def test_job_between_two_pods_has_a_backoff(status, seconds):
    assert job_facts(stored({"completions": 2}, status)).pod_backoff == seconds


def test_pod_is_accepted_once_the_kubelet_has_given_it_a_start_time():
    assert not pod_facts(stored()).accepted
    assert pod_facts(stored(status={"startTime": at(1)})).accepted


@pytest.mark.parametrize(
    ("status", "is_cut_short"),
    [
        (condition("DisruptionTarget", reason="TerminationByKubelet"), True),
        ({"reason": "Terminated"}, True),
        # The deletion that this announced never came.
        (condition("DisruptionTarget", reason="EvictionByEvictionAPI"), False),
    ],
)
def test_pod_that_the_kubelet_stopped_has_not_finished_though_it_succeeded(status, is_cut_short):
    facts = pod_facts(stored(status={"phase": "Succeeded", "containerStatuses": [DONE], **status}))
    expected = (None, "Evicted") if is_cut_short else (ZERO + 30, None)
    assert (facts.finished, facts.disruption and facts.disruption.reason) == expected


@pytest.mark.parametrize(
    ("spec", "is_unchecked"),
    [
        ({"containers": [{"livenessProbe": {}}]}, True),
        ({"containers": [{"startupProbe": {}}]}, True),
        ({"containers": [{"lifecycle": {"postStart": {}}}]}, True),
        ({"containers": [{"resources": {"limits": {"ephemeral-storage": "1Gi"}}}]}, True),
        ({"volumes": [{"emptyDir": {"sizeLimit": "1Gi"}}]}, True),
        ({"containers": [{"readinessProbe": {}, "resources": {"limits": {"cpu": "1"}}}]}, False),
    ],
)
def test_success_awaits_the_events_only_if_the_kubelet_could_have_forced_it(spec, is_unchecked):
    facts = pod_facts(stored(spec, {"phase": "Succeeded", "containerStatuses": [DONE]}))
    assert bool(facts.unchecked_since) == is_unchecked


def test_pod_that_the_kubelet_refuses_has_not_begun_and_names_the_priority_class():
    message = "Pod was rejected: The node had condition: [DiskPressure]. "
    facts = pod_facts(stored(status={"phase": "Failed", "reason": "Evicted", "message": message}))
    assert (facts.began, facts.reason) == (False, "Evicted")
    assert facts.message.endswith("priorityClassName: system-node-critical")
    assert facts.after(pod_facts(stored(status={"phase": "Running"}))).began


def test_pod_that_is_deleted_for_its_restarts_keeps_the_scripts_exit_code():
    restarted = RUNNING | {"lastState": {"terminated": {"exitCode": 3, "reason": "Error"}}}
    status = {"phase": "Running", "containerStatuses": [restarted]}
    facts = pod_facts(stored(status=status, deletionTimestamp=at(40)))
    assert facts.disruption == ("Error", "container main exited with code 3", 3)


def test_private_output_shows_only_that_there_was_some():
    script = container(terminated={"exitCode": 1, "message": "secret"})
    status, notes = (
        {"phase": "Failed", "containerStatuses": [script]},
        {"workflow.k8s.io/private-output": "true"},
    )
    assert pod_facts(stored(status=status, annotations=notes)).output.startswith("(not shown")


@pytest.mark.parametrize(("stopped", "is_unchecked"), [(29, True), (30, True), (31, False)])
def test_success_awaits_the_events_if_the_sandbox_may_have_died_first(stopped, is_unchecked):
    status = condition("PodReadyToStartContainers", "False", stopped)
    facts = pod_facts(stored(status=status | {"phase": "Succeeded", "containerStatuses": [DONE]}))
    assert bool(facts.unchecked_since) == is_unchecked

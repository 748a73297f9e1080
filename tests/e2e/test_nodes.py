"""Which nodes run, and what follows when nodes change."""

from datetime import timedelta

from tests.support.fleet import ShiftedClock, condition, job_template, node_of
from tests.support.waiting import eventually

DEDICATED = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}


def relabel(fleet, node, **labels):
    fleet.node_api.patch(node, {"metadata": {"labels": labels}})


def taint(fleet, node, *taints):
    fleet.node_api.patch(node, {"spec": {"taints": list(taints)}})


def selecting(fleet, **labels):
    return {"matchLabels": {**fleet.nodes.labels, **labels}}


def test_eligible_nodes_are_those_that_a_real_daemonset_chooses(fleet):
    add, good = fleet.nodes.add, {"zone": "a", "disk": "ssd", "cores": "16"}
    chosen = add(1, labels=good)
    chosen += add(1, labels=good, taints=[{"key": "tolerated", "effect": "NoExecute"}])
    chosen += add(1, labels=good, taints=[{"key": "soft", "effect": "PreferNoSchedule"}])
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    chosen += add(1, labels=good, taints=[cordon])
    fleet.node_api.patch(chosen[-1], {"spec": {"unschedulable": True}})
    add(1, labels=good, taints=[DEDICATED])
    add(1, labels=good | {"disk": "hdd"})
    add(1, labels=good | {"cores": "4"})
    term = {"matchExpressions": [{"key": "cores", "operator": "Gt", "values": ["8"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    template = job_template(
        nodeSelector={"disk": "ssd", **fleet.nodes.labels},
        affinity={"nodeAffinity": required},
        tolerations=[{"key": "tolerated", "operator": "Exists"}],
    )
    fleet.start_controller()
    fleet.create(jobTemplate=template)
    status = fleet.wait(phase="Complete", desired=4, succeeded=4, skipped=3)

    assert fleet.job_nodes() == chosen
    assert condition(status, "Complete")["reason"] == "NodesSkipped"
    assert "dedicated=gpu:NoSchedule" in condition(status, "Complete")["message"]
    fleet.hold_pods()
    pod = {**template["spec"]["template"], "metadata": {"labels": {"app": "peer"}}}
    spec = {"selector": {"matchLabels": {"app": "peer"}}, "template": pod}
    sets = fleet.client.resource("apps/v1", "DaemonSet")
    sets.create({"metadata": {"name": "peer"}, "spec": spec}, fleet.namespace)
    peers = fleet.running_pods(4)
    eventually(lambda: sets.get("peer", fleet.namespace)["status"]["desiredNumberScheduled"] == 4)
    assert sorted(pod["spec"]["nodeName"] for pod in peers) == chosen
    sets.delete("peer", fleet.namespace)


def test_match_expressions_select_nodes(fleet):
    wanted = fleet.nodes.add(1, labels={"zone": "a"})
    fleet.nodes.add(1, labels={"zone": "b"})
    expression = {"key": "zone", "operator": "NotIn", "values": ["b"]}
    fleet.start_controller()
    fleet.create(nodeSelector={**selecting(fleet), "matchExpressions": [expression]})
    fleet.wait(phase="Complete", desired=1, skipped=0)
    assert fleet.job_nodes() == wanted


def test_node_that_loses_its_taint_reopens_the_run_unless_new_nodes_are_ignored(fleet):
    [node] = fleet.nodes.add(1, taints=[DEDICATED])
    clock = ShiftedClock()
    fleet.start_controller(clock=clock)
    fleet.create()
    fleet.create("closed", newNodes="Ignore")
    before = fleet.wait(phase="Failed", skipped=1)
    fleet.wait("closed", phase="Failed")
    clock.shift = timedelta(seconds=2)
    taint(fleet, node)

    after = fleet.wait(phase="Complete", succeeded=1, skipped=0)
    assert after["startTime"] > before["startTime"]
    closed = fleet.settle("closed")
    assert (closed["phase"], closed["desired"], len(fleet.jobs())) == ("Failed", 0, 1)


def test_late_no_schedule_taint_stops_no_job_and_erases_no_result(fleet):
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    fleet.running_pods(1)
    jobs = fleet.job_uids()
    taint(fleet, node, DEDICATED)
    assert fleet.settle()["active"] == 1
    fleet.nodes.finish()
    fleet.wait(phase="Complete", succeeded=1, skipped=0)
    assert fleet.job_uids() == jobs


def test_script_that_relabels_its_node_finishes_and_matching_again_reruns_nothing(fleet):
    [node] = fleet.nodes.add(1, labels={"patch": "due"})
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(nodeSelector=selecting(fleet, patch="due"))
    fleet.running_pods(1)
    relabel(fleet, node, patch="done")
    assert fleet.settle()["active"] == 1
    fleet.nodes.finish()
    fleet.wait(phase="Complete", succeeded=1)
    eventually(lambda: fleet.jobs() == [])

    relabel(fleet, node, patch="due")
    assert fleet.settle()["phase"] == "Complete"
    assert fleet.jobs() == []


def test_job_that_has_not_started_goes_when_its_node_stops_matching(fleet):
    [node] = fleet.nodes.add(1, labels={"patch": "due"})
    fleet.hold_pods(waiting="ImagePullBackOff")
    fleet.start_controller()
    fleet.create(nodeSelector=selecting(fleet, patch="due"))
    fleet.wait(active=1)
    relabel(fleet, node, patch=None)
    fleet.wait(phase="Complete", desired=0, terminating=0)
    assert fleet.jobs() == []


def test_deleted_node_loses_its_job_but_its_failure_still_counts(fleet):
    bad, good, other = fleet.nodes.add(3)
    fleet.fail_on(bad)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Failed", succeeded=2, failed=1)
    fleet.nodes.remove(bad)
    fleet.nodes.remove(other)

    status = fleet.wait(phase="Failed", desired=2, succeeded=1, failed=1)
    assert [each["name"] for each in status["failedNodes"]] == [bad]
    eventually(lambda: fleet.job_nodes() == [good])


def test_node_that_is_deleted_under_its_pod_is_lost_and_stops_the_run_at_the_budget(fleet):
    first, *_ = fleet.nodes.add(3)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1, maxFailed=0)
    fleet.running_pods(1)
    fleet.node_api.delete(first)

    status = fleet.wait(phase="Failed", lost=1, failed=0, pending=2)
    assert condition(status, "Failed")["reason"] == "FailureBudgetExceeded"
    assert fleet.nodes.run_counts() == {first: 1}


def test_node_that_goes_down_under_its_pod_keeps_its_slot(fleet):
    first, *_ = fleet.nodes.add(3)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1)
    fleet.running_pods(1)
    fleet.catch_up()
    fleet.nodes.set_ready(first, False)
    fleet.edit(stuckTimeoutSeconds=1)

    status = fleet.wait(phase="Failed", failed=1, pending=2)
    assert condition(status, "Failed")["reason"] == "NodesOutOfService"
    assert fleet.nodes.run_counts() == {first: 1}


def test_evicted_pod_is_named_as_the_cause(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    [pod] = fleet.running_pods(1)
    fleet.evict(pod)
    fleet.wait(phase="Failed", failed=1)
    eventually(lambda: fleet.status()["failedNodes"][0]["reason"] == "Evicted")


def test_evicted_script_that_exits_with_zero_has_failed_though_its_job_is_complete(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods(termination_seconds=None)
    fleet.start_controller()
    fleet.create()
    [pod] = fleet.running_pods(1)
    fleet.evict(pod)
    fleet.pod_api.patch_status(pod.name, {"phase": "Succeeded"}, pod.namespace)
    [failure] = fleet.wait(phase="Failed", failed=1)["failedNodes"]
    [job] = fleet.jobs()
    assert (failure["reason"], job["status"]["succeeded"]) == ("Evicted", 1)


def test_new_machine_under_an_old_name_runs_again(fleet):
    [node] = fleet.nodes.add(1)
    manager = fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    manager.stop()
    fleet.nodes.remove(node)
    fleet.nodes.add(node)
    fleet.start_controller()

    eventually(lambda: fleet.nodes.run_counts() == {node: 2})
    fleet.wait(phase="Complete", desired=1, succeeded=1)
    assert [node_of(job) for job in fleet.jobs()] == [node]

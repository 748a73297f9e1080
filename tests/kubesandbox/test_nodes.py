import threading

import pytest

from kubeclient import AlreadyExists, BadRequest, NotFound, ServerError
from kubesandbox import Outcome, SandboxError, SimulatedNodes
from tests.support.simulated_pods import Pods, pod_spec
from tests.support.waiting import eventually
from workqueue import FakeClock

HELD = Outcome(seconds=None)


@pytest.fixture
def pods(kube_client, kube_namespace):
    return Pods(kube_client, kube_namespace)


@pytest.fixture
def node(kube_nodes):
    return kube_nodes.add(1)[0]


def container_state(pod):
    return pod["status"]["containerStatuses"][0]["state"]


def test_real_job_controller_and_scheduler_run_a_job_to_its_end(
    kube_client, kube_namespace, kube_nodes
):
    kube_nodes.add(2)
    jobs = kube_client.resource("batch/v1", "Job")
    template = {"spec": pod_spec(nodeSelector=kube_nodes.labels)}
    spec = {"completions": 3, "parallelism": 3, "template": template}
    jobs.create({"metadata": {"name": "three"}, "spec": spec}, kube_namespace)

    eventually(lambda: jobs.get("three", kube_namespace)["status"].get("completionTime"))
    assert [run.exit_code for run in kube_nodes.started] == [0, 0, 0]


def test_new_node_is_ready_with_the_taints_and_labels_asked_for(kube_client, kube_nodes):
    taint = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}
    long_name = f"{kube_nodes.prefix}.".ljust(62, "a") + ".example.com"
    kube_nodes.add(long_name, labels={"disk": "ssd"}, taints=[taint], realistic=True)

    node = kube_client.resource("v1", "Node").get(long_name)
    assert node["spec"]["taints"] == [taint]
    assert node.labels.items() >= {"disk": "ssd", **kube_nodes.labels}.items()
    assert {c["type"]: c["status"] for c in node["status"]["conditions"]}["Ready"] == "True"
    assert len(node["status"]["images"]) == 50


def test_failed_pod_reports_its_exit_code_in_one_write(kube_client, kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(exit_code=3)
    created = pods.create("failing", node, initContainers=[{"name": "init", "image": "init"}])

    version = created.resource_version
    with pods.api.watch(pods.namespace, resource_version=version, timeout_seconds=60) as watch:
        status = next(e for e in watch if e.type == "MODIFIED").object["status"]
    assert status["phase"] == "Failed"
    ended = status["containerStatuses"][0]["state"]["terminated"]
    assert (ended["exitCode"], ended["reason"]) == (3, "Error")
    assert kube_nodes.max_concurrent() == 1
    assert status["initContainerStatuses"][0]["state"]["terminated"]["reason"] == "Completed"


def test_pod_runs_for_its_seconds_by_the_injected_clock(kube_sandbox, kube_namespace, pods):
    clock = FakeClock()
    slow = Outcome(seconds=3600)
    with SimulatedNodes(
        kube_sandbox, prefix=kube_namespace, behaviour=lambda pod: slow, clock=clock
    ) as nodes:
        pods.create("slow", nodes.add(1)[0])
        pods.wait("slow", "Running")
        clock.advance(3600)
        pods.wait("slow", "Succeeded")

    [run] = nodes.started
    assert (run.finished_at - run.started_at).total_seconds() == pytest.approx(3600)


def test_held_pods_are_counted_and_end_when_told(kube_nodes, pods):
    kube_nodes.behaviour = lambda pod: HELD
    first, second = kube_nodes.add(2)
    for name, node in (("a", first), ("b", second)):
        pods.create(name, node)
        pods.wait(name, "Running")

    kube_nodes.finish(f"{pods.namespace}/a", exit_code=1)
    pods.wait("a", "Failed")
    pods.create("c", first)
    pods.wait("c", "Running")
    kube_nodes.finish()
    pods.wait("b", "Succeeded")
    pods.wait("c", "Succeeded")

    assert kube_nodes.run_counts() == {first: 2, second: 1}
    assert (kube_nodes.max_concurrent(), kube_nodes.max_concurrent(first)) == (2, 1)


def test_pod_can_be_told_to_finish_before_a_node_has_it(kube_nodes, pods):
    kube_nodes.behaviour = lambda pod: HELD
    kube_nodes.finish(pods.create("early", f"{kube_nodes.prefix}-late"))
    kube_nodes.add(f"{kube_nodes.prefix}-late")
    pods.wait("early", "Succeeded")


def test_waiting_pod_stays_pending_and_fails_unstarted_when_deleted(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(waiting="ImagePullBackOff")
    pods.create("stuck", node, finalizers=["example.com/keep"])
    eventually(lambda: "containerStatuses" in pods.get("stuck")["status"])
    assert container_state(pods.wait("stuck", "Pending"))["waiting"]["reason"] == "ImagePullBackOff"
    with pytest.raises(BadRequest, match="waiting to start: ImagePullBackOff"):
        list(pods.logs("stuck"))

    pods.delete("stuck")
    pods.wait("stuck", "Failed")
    assert kube_nodes.started == []
    pods.release("stuck")


def test_refused_pod_fails_with_the_nodes_reason_and_never_starts(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(refusal=("OutOfcpu", "no room"))
    pods.create("large", node)
    status = pods.wait("large", "Failed")["status"]
    assert (status["reason"], status["message"]) == ("OutOfcpu", "Pod was rejected: no room")
    assert ("containerStatuses" in status, kube_nodes.started) == (False, [])
    pods.delete("large")
    pods.wait_until_gone("large")


def test_deleted_pod_terminates_then_fails_then_goes(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(seconds=None, termination_seconds=None)
    pod = pods.create("doomed", node, finalizers=["example.com/keep"])
    pods.wait("doomed", "Running")
    pods.delete("doomed")
    pods.create("later", node)
    pods.wait("later", "Running")
    assert pods.get("doomed")["status"]["phase"] == "Running"

    kube_nodes.finish(pod)
    assert container_state(pods.wait("doomed", "Failed"))["terminated"]["exitCode"] == 143
    pods.release("doomed")
    pods.wait_until_gone("doomed")


def test_pod_made_again_under_its_name_is_another_run(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: HELD
    for _ in range(2):
        pods.create("again", node)
        pods.wait("again", "Running")
        pods.api.delete("again", pods.namespace, grace_period_seconds=0)

    eventually(lambda: [run.exit_code for run in kube_nodes.started] == [137, 137])


def test_server_pod_stays_ready_and_a_failing_one_crash_loops(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(exit_code=int(pod.name == "crashing"))
    pods.create("server", node, restartPolicy="Always")
    pods.create("crashing", node, restartPolicy="OnFailure")

    def status(name):
        return pods.wait(name, "Running")["status"]["containerStatuses"][0]

    eventually(lambda: status("crashing")["restartCount"] >= 2)
    assert status("crashing")["state"]["waiting"]["reason"] == "CrashLoopBackOff"
    assert status("server")["ready"]
    assert kube_nodes.run_counts() == {node: 2}


def test_dead_node_freezes_its_pods_until_it_is_revived(kube_client, kube_nodes, pods):
    kube_nodes.behaviour = lambda pod: HELD
    own = {"key": "own", "effect": "PreferNoSchedule"}
    dead, alive = kube_nodes.add(2, taints=[own])
    pods.create("old", dead)
    pods.wait("old", "Running")

    kube_nodes.set_ready(dead, False)
    pods.delete("old")
    pods.create("new", dead)
    pods.create("elsewhere", alive)
    pods.wait("elsewhere", "Running")

    nodes = kube_client.resource("v1", "Node")
    assert {c["status"] for c in nodes.get(dead)["status"]["conditions"]} == {"Unknown"}
    effects = [taint["effect"] for taint in nodes.get(dead)["spec"]["taints"]]
    assert effects == ["PreferNoSchedule", "NoSchedule", "NoExecute"]
    assert [pods.get(name)["status"]["phase"] for name in ("old", "new")] == ["Running", "Pending"]
    with pytest.raises(ServerError):
        list(pods.logs("old"))

    kube_nodes.set_ready(dead, True)
    pods.wait_until_gone("old")
    pods.wait("new", "Running")
    assert nodes.get(dead)["spec"]["taints"] == [own]


def test_pod_of_a_removed_node_never_runs_again_and_goes_when_deleted(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: HELD
    pods.create("orphan", node)
    pods.wait("orphan", "Running")

    kube_nodes.remove(node)
    assert kube_nodes.names == []
    kube_nodes.add(node)
    pods.create("fresh", node)
    pods.wait("fresh", "Running")
    assert [(r.name, r.exit_code) for r in kube_nodes.started] == [("orphan", 137), ("fresh", None)]

    kube_nodes.remove(node)
    pods.delete("orphan")
    pods.wait_until_gone("orphan")


def test_every_heartbeat_is_a_write_that_changes_only_times(kube_client, kube_nodes, node):
    seen = []
    for _ in range(3):
        seen.append(kube_client.resource("v1", "Node").get(node)["status"]["conditions"][-1])
        kube_nodes.heartbeat()

    assert len({condition.pop("lastHeartbeatTime") for condition in seen}) == 3
    assert seen[0] == seen[2]


def test_instance_touches_only_its_own_nodes_and_leaves_nothing(
    kube_sandbox, kube_client, kube_nodes, node, pods
):
    with SimulatedNodes(kube_sandbox, prefix=pods.namespace, behaviour=lambda pod: HELD) as other:
        [theirs] = other.add(1)
        with pytest.raises(AlreadyExists):
            other.add(node)
        with pytest.raises(SandboxError, match="not one of these"):
            other.remove(node)
        pods.create("ours", node)
        pods.create("theirs", theirs)
        pods.wait("ours", "Succeeded")
        pods.wait("theirs", "Running")

    assert [run.name for run in other.started] == ["theirs"]
    assert [pod.name for pod in pods.api.list(pods.namespace)] == ["ours"]
    kube_client.resource("v1", "Node").get(node)
    with pytest.raises(NotFound):
        kube_client.resource("v1", "Node").get(theirs)


def test_pending_pods_of_a_deleted_namespace_are_cleared_away(kube_sandbox, kube_client, pods):
    earlier = Pods(kube_client, kube_sandbox.create_namespace(f"{pods.namespace}-earlier"))
    for each in (earlier, pods):
        each.create("pending", "", nodeSelector={"nowhere": pods.namespace})
    kube_client.resource("v1", "Namespace").delete(earlier.namespace)

    with SimulatedNodes(kube_sandbox):
        assert pods.api.list(earlier.namespace) == []
        assert len(pods.api.list(pods.namespace)) == 1


def test_close_ends_every_thread_while_a_log_is_followed(kube_sandbox, pods):
    before = set(threading.enumerate())
    talkative = Outcome(seconds=3600, logs="hello\n")
    with SimulatedNodes(
        kube_sandbox, prefix=pods.namespace, behaviour=lambda _: talkative
    ) as nodes:
        pods.create("talker", nodes.add(1)[0])
        pods.wait("talker", "Running")
        lines = pods.logs("talker", follow=True)
        assert next(lines) == "hello"

    eventually(lambda: set(threading.enumerate()) <= before)
    lines.close()


def test_broken_behaviour_fails_the_pod_and_is_raised_on_close(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: pod.labels["missing"]
    pods.create("victim", node)
    pods.wait("victim", "Failed")

    with pytest.raises(SandboxError, match=r"KeyError.*missing"):
        kube_nodes.close()


@pytest.mark.parametrize("field", ["exit_code", "seconds", "termination_seconds"])
def test_negative_outcome_is_refused_by_name(field):
    with pytest.raises(ValueError, match=f"^{field} must"):
        Outcome(**{field: -1})


def test_logs_come_through_the_api_server(kube_sandbox, kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(logs="one\ntwö\nthree\n")
    pods.create("talker", node)
    pods.wait("talker", "Succeeded")

    assert list(pods.logs("talker")) == ["one", "twö", "three"]
    assert list(pods.logs("talker", tail_lines=2)) == ["twö", "three"]
    assert list(pods.logs("talker", follow=True)) == ["one", "twö", "three"]
    limited = kube_sandbox.kubectl("logs", "-n", pods.namespace, "talker", "--limit-bytes=5")
    assert limited.stdout == "one\nt"


def test_followed_log_streams_until_the_pod_ends(kube_nodes, node, pods):
    kube_nodes.behaviour = lambda pod: Outcome(seconds=None, logs="first\n")
    pod = pods.create("talker", node)
    pods.wait("talker", "Running")

    lines = pods.logs("talker", follow=True)
    assert next(lines) == "first"
    kube_nodes.write_log(pod, "second\n")
    assert next(lines) == "second"
    kube_nodes.finish(pod)
    assert list(lines) == []

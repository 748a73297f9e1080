"""Gangs on the real API server."""

import threading

import pytest
import yaml

from api.labels import gang_name
from api.types import read
from kubeclient import Cancelled
from kubesandbox import Outcome
from tests.support.docs import code_blocks
from tests.support.fleet import is_refused, job_template, node_of
from tests.support.pod_groups import COSCHEDULING, VOLCANO, install_pod_groups
from tests.support.waiting import eventually

# The sandbox has no other scheduler.
POD_GROUP = {"podGroup": {"scheduler": "Volcano", "schedulerName": "default-scheduler"}}


def gang_objects(fleet):
    kinds = [("v1", "Service"), ("v1", "ConfigMap"), (VOLCANO, "PodGroup")]
    found = (fleet.client.resource(*kind).list(fleet.namespace) for kind in kinds)
    return [obj for objects in found for obj in objects if obj.name.startswith("gang-")]


@pytest.fixture
def volcano(fleet):
    return install_pod_groups(fleet.client, VOLCANO)


def test_page_example_gets_a_pod_group_of_volcano(fleet, volcano):
    fleet.nodes.add(2, labels={"pool": "gpu"})
    fleet.start_controller()
    fleet.api.create(
        yaml.safe_load(code_blocks("docs/operators/gang.md", "yaml")[0]), fleet.namespace
    )
    pods = eventually(lambda: len(fleet.pods()) == 2 and fleet.pods())
    [group] = volcano.list(fleet.namespace)
    assert group["spec"] == {"minMember": 2, "queue": "checks"}
    for pod in pods:
        assert pod.annotations["scheduling.k8s.io/group-name"] == group.name
        assert pod["spec"]["schedulerName"] == "volcano"
    fleet.edit("all-reduce", abort=True)
    eventually(lambda: not gang_objects(fleet))


def test_missing_crd_is_named_before_any_job_and_clears_once_coscheduling_is_installed(fleet):
    fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create(gang={"podGroup": {"scheduler": "Coscheduling"}})
    waiting = eventually(lambda: fleet.status().get("waiting"))
    assert waiting["message"].startswith("The cluster lacks the CRD of Coscheduling's PodGroup")
    assert fleet.jobs() == []

    groups = install_pod_groups(fleet.client, COSCHEDULING)
    pods = eventually(lambda: len(fleet.pods()) == 2 and fleet.pods())
    [group] = groups.list(fleet.namespace)
    assert (group["spec"], fleet.status().get("waiting")) == ({"minMember": 2}, None)
    for pod in pods:
        assert pod.labels["scheduling.x-k8s.io/pod-group"] == group.name
        assert pod["spec"]["schedulerName"] == "scheduler-plugins-scheduler"


@pytest.mark.parametrize(
    ("limited", "reason"), [("count/jobs.batch", "CreateRefused"), ("pods", "PodNotCreated")]
)
def test_quota_that_admits_only_some_members_ends_the_attempt(fleet, volcano, limited, reason):
    fleet.nodes.add(3)
    fleet.hold_pods()
    quotas = fleet.client.resource("v1", "ResourceQuota")
    quotas.create({"metadata": {"name": "two"}, "spec": {"hard": {limited: "2"}}}, fleet.namespace)
    quotas.patch_status("two", {"hard": {limited: "2"}, "used": {limited: "0"}}, fleet.namespace)
    fleet.start_controller()
    fleet.create(gang={}, stuckTimeoutSeconds=0)
    status = fleet.wait(phase="Failed", failed=3)
    first = status["gang"]["failedFirst"]
    assert (first["reason"], "quota" in first["message"]) == (reason, True)
    eventually(lambda: not (fleet.jobs() or fleet.pods() or gang_objects(fleet)))


def test_object_of_the_same_name_that_is_not_ours_is_never_changed(fleet, volcano):
    fleet.nodes.add(1)
    task, maps = fleet.create(gang=POD_GROUP), fleet.client.resource("v1", "ConfigMap")
    theirs = maps.create({"metadata": {"name": gang_name("task", task.uid, 1, 1)}}, fleet.namespace)
    fleet.start_controller()
    eventually(lambda: "exists and is not this" in str(fleet.status().get("conditions")))
    fleet.edit(abort=True)
    eventually(lambda: "gangObjects" not in fleet.status()["record"])
    assert (gang_objects(fleet), fleet.jobs()) == ([theirs], [])


def test_own_object_with_other_members_is_replaced(fleet):
    """As after a restore without the status."""
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    task, maps = read(fleet.create(gang={})), fleet.client.resource("v1", "ConfigMap")
    name = gang_name("task", task.uid, 1, 1)
    metadata = {"name": name, "ownerReferences": [task.reference]}
    maps.create({"metadata": metadata, "data": {"peers": "others"}}, fleet.namespace)
    fleet.start_controller()
    fleet.running_pods(1)
    assert maps.get(name, fleet.namespace)["data"]["peers"].split()[1] == node


def test_delete_that_is_refused_is_retried_by_the_next_controller(fleet, volcano):
    fleet.nodes.add(1)
    fleet.hold_pods()
    manager, services = fleet.start_controller(), fleet.client.resource("v1", "Service")
    fleet.create(gang=POD_GROUP)
    fleet.running_pods(1)
    [service], lift = services.list(fleet.namespace), fleet.deny("DELETE", "services", "keep it")
    eventually(
        lambda: is_refused(lambda: services.delete(service.name, fleet.namespace, dry_run=True))
    )
    fleet.nodes.finish()
    fleet.wait(phase="Complete")
    eventually(lambda: fleet.events("FailedDelete"))
    assert [each.uid for each in gang_objects(fleet)] == [service.uid]
    manager.stop()
    lift()
    fleet.start_controller()
    eventually(lambda: not gang_objects(fleet))


def test_controller_that_dies_after_each_write_of_the_teardown_leaves_only_finished_jobs(
    fleet, volcano
):
    done, failing, *_ = fleet.nodes.add(4)
    fleet.nodes.behaviour = lambda pod: Outcome(int(node_of(pod) == failing), seconds=None)
    manager = fleet.start_controller()
    fleet.create(gang=POD_GROUP, historyLimit=0)
    pods = fleet.running_pods(4)
    fleet.wait(active=4)
    manager.stop()
    for pod in pods[:2]:
        fleet.nodes.finish(pod)

    def is_torn_down():
        status = fleet.status()
        return "gangObjects" not in status["record"] and not status["terminating"]

    def run_until_its_death():
        """No write reaches the server after the first that changes something."""
        client, is_dead = fleet.enter_context(fleet.sandbox.client()), threading.Event()

        def die():
            if state() != before:
                is_dead.set()
                raise Cancelled("the process is dead")

        before = state()
        client.add_write_guard(die)
        manager = fleet.start_controller(client=client)
        eventually(lambda: is_dead.is_set() or is_torn_down())
        manager.stop()

    def state():
        jobs = {job.name for job in fleet.jobs() if not job.deletion_timestamp}
        return fleet.status(), jobs, [each.uid for each in gang_objects(fleet)]

    lives = 0
    while not is_torn_down():
        run_until_its_death()
        lives += 1
    assert lives >= 6, "the status, the Jobs, three objects, and the status again"
    assert fleet.status()["gang"]["failedFirst"]["name"] == failing
    assert (fleet.job_nodes(), gang_objects(fleet)) == ([done, failing], [])
    assert set(fleet.nodes.run_counts().values()) == {1}


def test_template_that_uses_the_peers_folder_is_invalid(fleet):
    fleet.nodes.add(1)
    template = job_template(volumes=[{"name": "own", "emptyDir": {}}])
    [container] = template["spec"]["template"]["spec"]["containers"]
    container["volumeMounts"] = [{"name": "own", "mountPath": "/etc/daemonsetjob"}]
    fleet.start_controller()
    fleet.create(gang={}, jobTemplate=template)
    assert "/etc/daemonsetjob" in fleet.wait(phase="Failed")["conditions"][0]["message"]
    fleet.edit(gang=None)
    fleet.wait(phase="Complete")


def test_on_success_waits_for_the_whole_gang(fleet):
    def labelled():
        return ["checked" in fleet.node_api.get(name).labels for name in nodes]

    nodes = fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.start_controller(maintenance_namespaces=[fleet.namespace])
    fleet.create(gang={}, onSuccess={"labels": {"checked": "yes"}})
    fleet.nodes.finish(fleet.running_pods(2)[0])
    fleet.wait(succeeded=1)
    fleet.settle()
    assert labelled() == [False, False]
    fleet.nodes.finish()
    fleet.wait(phase="Complete")
    assert labelled() == [True, True]

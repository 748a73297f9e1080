"""Whose Jobs are whose, one at a time on a node, and new revisions."""

import json
import threading

from controller import register
from kubeclient import Client
from kuberuntime import Manager, owner_reference
from kubesandbox import Outcome
from tests.support.fleet import NODE_ANNOTATION, job_template, node_of
from tests.support.waiting import eventually

LABEL = {"kubernetes.io/DaemonSetJob": "task"}


def plant_job(fleet, name, node, *, owner=None, labels=LABEL, annotated=False, namespace=None):
    """A Job as the Go controller made them."""
    annotations = {"workflow.k8s.io/jobspec-md5": "0" * 32}
    metadata = {
        "name": name,
        "labels": labels,
        "annotations": annotations | ({NODE_ANNOTATION: node} if annotated else {}),
        "ownerReferences": [owner_reference(owner)] if owner else [],
    }
    job = {"metadata": metadata, **job_template(nodeName=node, restartPolicy="Never")}
    return fleet.job_api.create(job, namespace or fleet.namespace)


def test_moving_from_the_go_controller_reruns_nothing_until_the_template_changes(fleet):
    done, running, new = fleet.nodes.add(3)
    fleet.nodes.behaviour = lambda pod: Outcome(seconds=None if "running" in pod.name else 0)
    owner = fleet.create()
    go_status = {"active": 1, "conditions": [{"type": "Complete", "status": "True"}]}
    fleet.api.patch_status("task", go_status, fleet.namespace)
    planted = {plant_job(fleet, "done", done, owner=owner).uid}
    planted.add(plant_job(fleet, "running", running, owner=owner).uid)
    fleet.start_controller()

    fleet.wait(phase="Running", succeeded=2, active=1)
    eventually(lambda: len(fleet.nodes.started) == 3)
    fleet.nodes.finish()
    fleet.wait(phase="Complete", succeeded=3)
    assert planted < fleet.job_uids()
    assert fleet.nodes.run_counts() == {done: 1, running: 1, new: 1}
    fleet.edit(jobTemplate=job_template("busybox:1.38"))
    fleet.wait(phase="Complete", succeeded=3, run=2)
    assert fleet.nodes.run_counts() == {done: 2, running: 2, new: 2}


def test_jobs_of_other_owners_and_other_namespaces_are_never_touched_or_counted(fleet):
    [node] = fleet.nodes.add(1)
    elsewhere = fleet.sandbox.create_namespace(f"{fleet.namespace}-other")
    fleet.callback(fleet.sandbox.delete_namespace, elsewhere)
    maps = fleet.client.resource("v1", "ConfigMap")
    stranger = maps.create({"metadata": {"name": "task"}}, fleet.namespace)
    theirs = [
        plant_job(fleet, "owned", node, owner=stranger),
        plant_job(fleet, "far", node, namespace=elsewhere),
        plant_job(fleet, "unselected", node),
    ]
    fleet.start_controller(namespace=None, selector=f"test={fleet.namespace}")
    manifest = fleet.manifest(selector={"matchLabels": {"team": "a"}})
    manifest["metadata"]["labels"] = {"test": fleet.namespace}
    fleet.api.create(manifest)
    fleet.wait(phase="Complete", succeeded=1)

    assert len(fleet.jobs()) == 3
    for job in theirs:
        now = fleet.job_api.get(job.name, job.namespace)
        assert (now.owner_references, now.deletion_timestamp) == (job.owner_references, None)


def test_orphans_are_adopted_and_not_run_again(fleet):
    nodes = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    jobs = fleet.job_uids()
    fleet.kubectl("delete", "dsj", "task", "--cascade=orphan")

    heir = fleet.create()
    fleet.wait(phase="Complete", succeeded=2)
    assert fleet.job_uids() == jobs
    eventually(lambda: all(job.owner_references for job in fleet.jobs()))
    assert {job.owner_references[0].uid for job in fleet.jobs()} == {heir.uid}
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)


def test_replacing_the_object_in_its_second_run_does_not_count_the_first_runs_jobs(fleet):
    nodes = fleet.nodes.add(3)
    fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    fleet.hold_pods()
    fleet.edit(runId="second", maxParallel=1)
    fleet.running_pods(1)
    manifest = json.dumps(fleet.manifest(runId="second", maxParallel=1))
    fleet.kubectl("replace", "--force", "--cascade=orphan", "-f", "-", input=manifest)

    fleet.wait(phase="Running", succeeded=0, active=1)
    fleet.fail_on()
    fleet.nodes.finish()
    fleet.wait(phase="Complete", succeeded=3)
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 2)


def test_deleting_the_object_deletes_its_jobs_and_starts_no_more(fleet):
    fleet.nodes.add(3)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create(maxParallel=1)
    fleet.running_pods(1)
    assert "finalizers" not in fleet.api.get("task", fleet.namespace)["metadata"]
    fleet.kubectl("delete", "dsj", "task", "--cascade=foreground")
    eventually(lambda: fleet.jobs() == [])
    assert len(fleet.nodes.started) == 1


def test_of_two_jobs_on_a_node_the_older_stays(fleet):
    [node] = fleet.nodes.add(1)
    fleet.hold_pods()
    owner = fleet.create()
    older = plant_job(fleet, "a-older", node, owner=owner)
    plant_job(fleet, "b-younger", node, owner=owner)
    fleet.start_controller()
    eventually(lambda: fleet.job_uids() == {older.uid})
    fleet.wait(active=1, terminating=0)


def test_job_deleted_by_hand_is_replaced_only_once_its_pod_is_gone(fleet):
    [node] = fleet.nodes.add(1)
    fleet.hold_pods(termination_seconds=None)
    fleet.start_controller()
    fleet.create()
    [pod] = fleet.running_pods(1)
    fleet.kubectl("delete", "job", fleet.jobs()[0].name)

    status = fleet.settle()
    assert (status["pending"], status["active"], fleet.jobs()) == (1, 0, [])
    fleet.nodes.behaviour = lambda _: Outcome()
    fleet.nodes.finish(pod, exit_code=143)
    fleet.wait(phase="Complete", succeeded=1)
    assert (fleet.nodes.run_counts(), fleet.nodes.max_concurrent(node)) == ({node: 2}, 1)


def test_job_whose_label_was_removed_gets_it_back_and_no_twin(fleet):
    fleet.nodes.add(1)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    fleet.running_pods(1)
    [job] = fleet.jobs()
    fleet.job_api.patch(job.name, {"metadata": {"labels": dict.fromkeys(LABEL)}}, job.namespace)
    fleet.nodes.finish()
    fleet.wait(phase="Complete", succeeded=1, terminating=0)
    assert fleet.job_uids() == {job.uid}


def test_new_template_waits_for_a_running_job_and_replaces_finished_ones_failed_or_not(fleet):
    failed, succeeded, running = nodes = fleet.nodes.add(3)
    outcomes = {failed: Outcome(exit_code=1), succeeded: Outcome(), running: Outcome(seconds=None)}
    fleet.nodes.behaviour = lambda pod: outcomes[node_of(pod)]
    fleet.start_controller()
    fleet.create()
    fleet.wait(failed=1, succeeded=1, active=1)
    [old] = fleet.running_pods(1)
    fleet.nodes.behaviour = lambda _: Outcome()
    fleet.edit(jobTemplate=job_template("busybox:1.38"))

    fleet.wait(phase="Running", succeeded=2, failed=0, pending=1)
    assert fleet.pod_api.get(old.name, old.namespace).deletion_timestamp is None
    fleet.nodes.finish(old)
    fleet.wait(phase="Complete", succeeded=3)
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 2)
    images = [job["spec"]["template"]["spec"]["containers"][0]["image"] for job in fleet.jobs()]
    assert images == ["busybox:1.38"] * 3


def test_controller_whose_caches_are_frozen_creates_no_duplicate(fleet, kube_proxy):
    nodes = fleet.nodes.add(4)
    fleet.hold_pods()
    fleet.create(maxParallel=2)
    # Its watches go through the proxy and fall silent. Its other requests go straight there.
    client = fleet.enter_context(fleet.sandbox.client())
    frozen = fleet.enter_context(Client.from_config(kube_proxy.kubeconfig, qps=None))
    manager = Manager(frozen, "stale", namespace=fleet.namespace)
    manager.client = client
    verbs = fleet.requests_of(client)
    allowed = threading.Event()
    client.add_write_guard(lambda: allowed.wait(60))
    register(manager)
    fleet.enter_context(manager).wait_for_sync(60)
    kube_proxy.blackhole()
    fleet.start_controller()
    fleet.running_pods(2)

    allowed.set()
    # Its write is refused as stale. It reads the object, and begins a live read that cannot end.
    eventually(lambda: "patch" in verbs and "list" in verbs[verbs.index("patch") :])
    manager.stop()
    assert fleet.job_nodes() == nodes[:2]

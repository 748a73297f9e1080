"""A run from start to end, and what its Jobs and its status look like."""

import hashlib
import json
from pathlib import Path

from tests.support.fleet import condition, is_refused, job_template, node_of
from tests.support.waiting import eventually

SAMPLES = Path(__file__).parent / "samples"
WRITES = {"create", "update", "patch", "apply", "delete"}


def test_manifest_of_the_go_controller_runs_and_reads_well_in_kubectl(fleet):
    nodes = fleet.nodes.add(2)
    fleet.start_controller()
    fleet.kubectl("apply", "--validate=strict", "-f", SAMPLES / "go-controller-manifest.yaml")
    fleet.kubectl("wait", "--for=condition=Complete", "--timeout=90s", "dsj/disk-report")

    assert fleet.job_nodes() == nodes
    assert {job.labels["task"] for job in fleet.jobs()} == {"disk-report"}
    header, row = (line.split() for line in fleet.kubectl("get", "dsj").stdout.splitlines())
    assert " ".join(header) == "NAME PHASE DESIRED ACTIVE SUCCEEDED FAILED DURATION AGE"
    assert row[:6] == ["disk-report", "Complete", "2", "0", "2", "0"]
    eventually(lambda: fleet.events("Completed"))
    described = fleet.kubectl("describe", "dsj", "disk-report").stdout
    assert "2 of 2 nodes succeeded" in described.partition("Events:")[2]


def test_job_is_owned_labelled_defaulted_and_pinned_and_the_spec_is_never_written(fleet):
    [node] = fleet.nodes.add(1, labels={"kubernetes.io/hostname": "not-its-name"})
    template = {**job_template(), "metadata": {"labels": {"a": "b"}, "annotations": {"c": "d"}}}
    created = fleet.create(jobTemplate=template)
    assert created["status"] == {"observedGeneration": -1}
    fleet.start_controller()
    status = fleet.wait(phase="Complete", desired=1, succeeded=1, pending=0, active=0, failed=0)

    [job], [pod] = fleet.jobs(), fleet.pods()
    [owner] = job.owner_references
    assert (owner.kind, owner.uid, owner.controller) == ("DaemonSetJob", created.uid, True)
    canonical = json.dumps(template["spec"], sort_keys=True, separators=(",", ":"))
    revision = hashlib.md5(canonical.encode()).hexdigest()
    assert job.annotations["workflow.k8s.io/jobspec-md5"] == revision
    assert (job.labels["a"], job.annotations["c"]) == ("b", "d")
    for child in (job, pod):
        assert (child.labels["kubernetes.io/DaemonSetJob"], node_of(child)) == ("task", node)
    spec = job["spec"]
    assert (spec["completions"], spec["parallelism"], spec["backoffLimit"]) == (1, 1, 0)
    assert (spec["podReplacementPolicy"], pod["spec"]["restartPolicy"]) == ("Failed", "Never")
    assert pod["spec"]["nodeName"] == node
    assert status["runningDuration"].endswith("s")
    assert status["startTime"] <= status["completionTime"]
    assert fleet.api.get("task", fleet.namespace)["spec"] == created["spec"]


def test_run_is_not_complete_while_its_jobs_run_and_never_both_complete_and_failed(fleet):
    fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.start_controller()
    created = fleet.create()
    good, bad = fleet.running_pods(2)
    fleet.nodes.finish(good)
    fleet.wait(succeeded=1, active=1)
    fleet.nodes.finish(bad, exit_code=7)
    status = fleet.wait(phase="Failed", succeeded=1, failed=1)

    [failure] = status["failedNodes"]
    assert failure["name"] == node_of(bad)
    eventually(lambda: "code 7" in fleet.status()["failedNodes"][0]["message"])
    assert condition(status, "Failed")["reason"] == "NodesFailed"
    history = []
    with fleet.api.watch(fleet.namespace, resource_version=created.resource_version) as watch:
        for event in watch:
            if event.type == "MODIFIED":
                history.append([each["type"] for each in event.object["status"]["conditions"]])
                if event.object["status"]["phase"] == "Failed":
                    break
    assert history == [["Reconciling"]] * (len(history) - 1) + [["Failed", "Stalled"]]


def test_run_without_an_eligible_node_is_complete_and_says_so(fleet):
    fleet.start_controller()
    fleet.create()
    status = fleet.wait(phase="Complete", desired=0)
    assert condition(status, "Complete")["reason"] == "NoMatchingNodes"


def test_longest_names_give_valid_jobs(fleet):
    name = "a" * 23 + ".b" * 115
    stem = fleet.nodes.prefix + ".x" * 100
    nodes = fleet.nodes.add([f"{stem}.1", f"{stem}.2"], labels={"kubernetes.io/hostname": "x"})
    fleet.start_controller()
    fleet.create(name)
    fleet.wait(name, phase="Complete", succeeded=2)
    assert fleet.job_nodes() == nodes


def test_restart_and_heartbeats_cause_no_write_and_heartbeats_no_sync(fleet):
    fleet.nodes.add(3)
    first = fleet.start_controller()
    fleet.create()
    fleet.wait(phase="Complete")
    first.stop()
    before = fleet.api.get("task", fleet.namespace).resource_version, fleet.job_uids()

    client = fleet.enter_context(fleet.sandbox.client())
    verbs = fleet.requests_of(client)
    manager = fleet.start_controller(client=client)

    def metric(name):
        return manager.registry.get_sample_value(
            name, {"name": "daemonsetjob", "controller": "daemonsetjob"}
        )

    def syncs():
        return metric("workqueue_work_duration_seconds_count")

    eventually(syncs)
    manager.wait_for_sync(60)
    nodes = next(each for each in manager.informers.informers if each.name == "Node")
    at_rest = syncs()
    for _ in range(30):
        fleet.nodes.heartbeat()
        assert nodes.catch_up().wait(60)
    manager.stop()

    assert syncs() - at_rest < 10  # The last syncs of the start may fall within the count.
    assert not WRITES & set(verbs)
    assert (fleet.api.get("task", fleet.namespace).resource_version, fleet.job_uids()) == before


def test_failed_status_write_is_retried_and_nothing_starts_before_it(fleet):
    fleet.nodes.add(1)
    fleet.create()
    lift = fleet.deny("UPDATE", "daemonsetjobs/status", "not now")
    eventually(
        lambda: is_refused(
            lambda: fleet.api.patch(
                "task", {"status": {"run": 9}}, fleet.namespace, subresource="status", dry_run=True
            )
        )
    )
    client = fleet.enter_context(fleet.sandbox.client())
    verbs = fleet.requests_of(client)
    fleet.start_controller(client=client)
    eventually(lambda: verbs.count("patch") >= 2)
    assert fleet.jobs() == []
    lift()
    fleet.wait(phase="Complete", succeeded=1)


def test_metrics_count_nodes_by_state_and_go_with_the_object(fleet):
    fleet.fail_on(fleet.nodes.add(3)[0])
    registry = fleet.start_controller().registry
    fleet.create()
    fleet.wait(phase="Failed")
    labels = {"namespace": fleet.namespace, "name": "task"}

    def nodes(state):
        return registry.get_sample_value("daemonsetjob_nodes", {**labels, "state": state})

    eventually(lambda: (nodes("succeeded"), nodes("failed")) == (2, 1))
    assert registry.get_sample_value("daemonsetjob_run_duration_seconds", labels) >= 0
    fleet.api.delete("task", fleet.namespace)
    eventually(lambda: nodes("failed") is None)
    assert registry.get_sample_value("daemonsetjob_run_duration_seconds", labels) is None


def test_selector_shards_objects_between_controllers(fleet):
    fleet.nodes.add(1)
    fleet.create("theirs")
    fleet.create("ours")
    fleet.api.patch("ours", {"metadata": {"labels": {"shard": "a"}}}, fleet.namespace)
    fleet.start_controller(selector="shard=a")
    fleet.wait("ours", phase="Complete")
    assert fleet.status("theirs") == {"observedGeneration": -1}

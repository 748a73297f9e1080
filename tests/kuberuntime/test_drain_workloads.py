"""A drain keeps applications up, beside Kubernetes' own controllers.

New servers stay Pending until a test starts them, and the drainer's clock moves only when a test
moves it.
"""

from datetime import timedelta

import pytest

from kubeclient import Object
from kuberuntime import DrainBlocked, Drainer, owner_reference
from kuberuntime._drain.workloads import Workloads
from kubesandbox import Outcome
from tests.support.fleet import ShiftedClock, is_refused
from tests.support.simulated_pods import pod_spec
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, WEB, deploy_web, is_ready, web_pods

DETACHED = "workflow.k8s.io/detached"
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {"labelSelector": WEB, "topologyKey": "kubernetes.io/hostname"}
        ]
    }
}


class Draining:
    def __init__(self, fleet):
        self.fleet, self.clock = fleet, ShiftedClock()
        self.deployments = fleet.client.resource("apps/v1", "Deployment")
        fleet.hold_pods()
        [self.node] = fleet.nodes.add(1)

    def begin(self, *nodes, spare=1, **options):
        """Adds nodes for the replacements, and cordons the first node or these."""
        self.old = web_pods(self.fleet)
        self.fleet.nodes.behaviour = lambda pod: Outcome(seconds=None, waiting="ImagePullBackOff")
        self.spare = self.fleet.nodes.add(spare)
        for node in nodes or [self.node]:
            self.fleet.node_api.patch(node, {"spec": {"unschedulable": True}})
        self.drainer = Drainer(self.fleet.client, clock=self.clock, **options)
        return self

    def until(self, words, node=None, **options):
        """Makes rounds until the first thing that remains has these words, or nothing remains."""

        def is_reached():
            remaining = self.drainer.evict_pods(node or self.node, **options)
            assert words in "".join(remaining[:1]) if words else not remaining, remaining
            return remaining or True

        return eventually(is_reached, interval=0.1)

    def serving(self):
        return [pod.name for pod in web_pods(self.fleet) if is_ready(pod)]

    def detached(self):
        return [pod.name for pod in web_pods(self.fleet) if DETACHED in pod.labels]

    def start_new_pods(self):
        self.fleet.hold_pods()
        for pod in web_pods(self.fleet):
            if not is_ready(pod):
                self.fleet.nodes.finish(pod)

    def wait(self, seconds):
        self.clock.shift += timedelta(seconds=seconds)

    def edit(self, **spec):
        self.deployments.patch("web", {"spec": spec}, self.fleet.namespace)


@pytest.fixture
def draining(fleet):
    return Draining(fleet)


@pytest.mark.parametrize("budget", [None, 1, "100%"])
def test_single_replica_is_evicted_only_once_its_replacement_is_ready(fleet, draining, budget):
    deploy_web(fleet, 1, min_available=budget)
    forecast = Drainer(fleet.client).forecast([draining.node])[draining.node]
    assert (forecast.replaced_first, forecast.blockers) == (
        [f"Deployment {fleet.namespace}/web"],
        [],
    )
    [why] = draining.begin().until(f"on {draining.spare[0]} is in ImagePullBackOff")
    assert why.startswith(f"Pod {draining.old[0].key} waits for its replacement: Pod ")
    draining.wait(500)
    draining.drainer = Drainer(fleet.client, clock=draining.clock)  # As after a crash.
    draining.until("waits for its replacement")
    assert draining.serving() == draining.detached() == [draining.old[0].name]
    draining.start_new_pods()
    draining.until("")
    assert [pod["spec"]["nodeName"] for pod in web_pods(fleet) if is_ready(pod)] == draining.spare
    assert draining.deployments.get("web", fleet.namespace).generation == 1


def test_budget_that_needs_every_pod_is_met_by_replacing_one_at_a_time(fleet, draining):
    fleet.nodes.add(1)
    deploy_web(fleet, 2, min_available=2, affinity=APART)
    draining.begin().until("ImagePullBackOff")
    assert (len(draining.serving()), len(draining.detached())) == (2, 1)
    draining.start_new_pods()
    draining.until("")
    assert len(draining.serving()) == 2


def test_pod_that_has_a_ready_twin_elsewhere_is_simply_evicted(fleet, draining):
    fleet.nodes.add(1)
    deploy_web(fleet, 2, affinity=APART)
    assert "terminating" in draining.begin().drainer.evict_pods(draining.node)[0]
    assert draining.detached() == []


def test_drain_whose_replacement_never_gets_ready_puts_the_pod_back(fleet, draining):
    deploy_web(fleet, 1)
    draining.begin().until("ImagePullBackOff")
    with pytest.raises(DrainBlocked, match=f"on {draining.spare[0]} is in ImagePullBackOff"):
        draining.drainer.drain(draining.node, timeout=0)
    [old] = draining.old
    [back] = eventually(lambda: len(pods := web_pods(fleet)) == 1 and pods)
    assert (back.uid, back.labels, back.annotations) == (old.uid, old.labels, old.annotations)
    assert back.owner_references == old.owner_references


def limit_pods(fleet):
    quotas = fleet.client.resource("v1", "ResourceQuota")
    quotas.create({"metadata": {"name": "one"}, "spec": {"hard": {"pods": "1"}}}, fleet.namespace)
    eventually(lambda: quotas.get("one", fleet.namespace)["status"].get("used") == {"pods": "1"})


@pytest.mark.parametrize("cause", ["no other node", "quota", "anti-affinity"])
def test_replacement_that_has_nowhere_to_go_is_waited_for_a_minute(fleet, draining, cause):
    one_zone = {"labelSelector": WEB, "topologyKey": next(iter(fleet.nodes.labels))}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": [one_zone]}
    deploy_web(fleet, 1, affinity={"podAntiAffinity": required} if cause == "anti-affinity" else {})
    if cause == "quota":
        limit_pods(fleet)
    draining.begin(spare=0 if cause == "no other node" else 1)
    draining.until("to be created" if cause == "quota" else "cannot be scheduled")
    draining.wait(30)
    assert "waits for its replacement" in draining.drainer.evict_pods(draining.node)[0]
    draining.wait(31)
    draining.until("")
    assert draining.serving() == []


def test_pods_of_one_deployment_with_nowhere_to_go_share_that_minute(fleet, draining):
    deploy_web(fleet, 3)
    draining.begin(spare=0).until("cannot be scheduled")
    assert (len(draining.serving()), len(draining.detached())) == (3, 1)
    draining.wait(61)
    draining.until("")


@pytest.mark.parametrize("change", ["scale to zero", "delete", "roll out"])
def test_detached_pod_goes_when_its_deployment_changes_in_mid_drain(fleet, draining, change):
    deploy_web(fleet, 1, min_available=1)
    draining.begin().until("ImagePullBackOff")
    if change == "delete":
        draining.deployments.delete("web", fleet.namespace)
    elif change == "scale to zero":
        draining.edit(replicas=0)
    else:
        fleet.hold_pods()
        draining.edit(template={"metadata": {"labels": {"version": "2"}}})
    draining.until("")
    eventually(lambda: draining.old[0].name not in {pod.name for pod in web_pods(fleet)})
    assert len(draining.serving()) == (1 if change == "roll out" else 0)


def test_detached_pod_is_not_given_to_a_replica_set_that_is_about_to_be_collected(
    fleet, draining, monkeypatch
):
    """The moment before the garbage collector acts is too short to meet on purpose."""
    deploy_web(fleet, 1)
    draining.begin().until("ImagePullBackOff")
    read = Workloads.read
    monkeypatch.setattr(
        Workloads, "read", lambda self, of: None if of.kind == "Deployment" else read(self, of)
    )
    draining.drainer.reattach(draining.node)
    eventually(lambda: draining.old[0].name not in {pod.name for pod in web_pods(fleet)})


def test_pod_that_its_replica_set_has_yet_to_take_back_does_not_block(fleet, draining, monkeypatch):
    """The moment between `reattach` and the adoption is too short to meet on purpose."""
    deploy_web(fleet, 1)
    draining.begin()
    orphan = draining.old[0].to_dict()
    del orphan["metadata"]["ownerReferences"]
    monkeypatch.setattr(draining.drainer, "_pods_on", lambda _: [Object.from_dict(orphan)])
    draining.until("waits for its ReplicaSet to take it back")

    orphan["metadata"]["labels"]["pod-template-hash"] = "another"
    with pytest.raises(DrainBlocked, match="has no controller"):
        draining.drainer.evict_pods(draining.node)


def test_scale_down_in_mid_drain_still_leaves_a_ready_pod(fleet, draining):
    deploy_web(fleet, 2)
    draining.begin().until("ImagePullBackOff")
    draining.edit(replicas=1)
    eventually(lambda: draining.drainer.evict_pods(draining.node) and len(draining.serving()) == 1)
    draining.until("ImagePullBackOff")
    assert len(draining.serving()) == 1
    draining.start_new_pods()
    draining.until("")
    assert len(draining.serving()) == 1


def claim_volume(fleet, mode):
    """Returns a Pod's volume. Its CSI driver is the test, which only says when it is attached."""
    name, size = fleet.namespace, {"storage": "1Gi"}
    common = {"accessModes": [mode], "storageClassName": ""}
    volume = common | {"capacity": size, "csi": {"driver": "example.com", "volumeHandle": name}}
    volumes = fleet.client.resource("v1", "PersistentVolume")
    volumes.create({"metadata": {"name": name}, "spec": volume})
    fleet.callback(volumes.delete, name)
    claim = common | {"volumeName": name, "resources": {"requests": size}}
    claims = fleet.client.resource("v1", "PersistentVolumeClaim")
    claims.create({"metadata": {"name": "data"}, "spec": claim}, name)
    return {"name": "data", "persistentVolumeClaim": {"claimName": "data"}}


@pytest.mark.parametrize(
    ("case", "why"),
    [
        ("Recreate", "its strategy allows no surge"),
        ("maxSurge", "its strategy allows no surge"),
        ("StatefulSet", "only a Deployment's Pod can be replaced first"),
        ("off", "surge is off"),
    ],
)
def test_no_second_copy_is_started_unless_that_is_known_to_be_safe(fleet, draining, case, why):
    no_surge = {"strategy": {"rollingUpdate": {"maxSurge": "0%", "maxUnavailable": 1}}}
    kind = case if case == "StatefulSet" else "Deployment"
    deploy_web(fleet, 1, kind=kind, spec={"Recreate": RECREATE, "maxSurge": no_surge}.get(case))
    drainer = draining.begin(surge=case != "off").drainer
    unavailable = drainer.forecast([draining.node])[draining.node].unavailable
    assert unavailable == [f"{kind} {fleet.namespace}/web ({why})"]
    assert drainer.evict_pods(draining.node) == [f"Pod {draining.old[0].key} is still terminating"]


def test_pod_that_may_not_be_patched_is_evicted_as_kubectl_would(fleet, draining):
    deploy_web(fleet, 1)
    [pod], label = web_pods(fleet), {"metadata": {"labels": {"a": "b"}}}
    fleet.deny("UPDATE", "pods", "labels are fixed")
    eventually(
        lambda: is_refused(
            lambda: fleet.pod_api.patch(pod.name, label, pod.namespace, dry_run=True)
        )
    )
    assert "terminating" in draining.begin().drainer.evict_pods(draining.node)[0]


def test_drain_ends_once_the_evicted_pods_volume_is_detached_and_no_other_counts(fleet, draining):
    deploy_web(fleet, 1, volumes=[claim_volume(fleet, "ReadWriteOnce")])
    attachments = fleet.client.resource("storage.k8s.io/v1", "VolumeAttachment")
    for volume in (fleet.namespace, f"{fleet.namespace}-other"):
        spec = {"attacher": "example.com", "nodeName": draining.node}
        spec["source"] = {"persistentVolumeName": volume}
        attachments.create({"metadata": {"name": volume}, "spec": spec})
    fleet.callback(attachments.delete, f"{fleet.namespace}-other")
    survey = draining.begin().drainer.survey(draining.node)
    assert "terminating" in draining.drainer.evict_pods(draining.node)[0], (
        "it is not replaced first"
    )
    eventually(lambda: draining.old[0].name not in {pod.name for pod in web_pods(fleet)})
    draining.drainer = Drainer(fleet.client)  # As after a crash.
    draining.until(f"The volume {fleet.namespace} is still attached", survey=survey)
    attachments.delete(fleet.namespace)
    draining.until("")


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "ReplicaSet"])
def test_two_nodes_that_drain_one_workload_at_once_leave_it_a_ready_pod(fleet, draining, kind):
    nodes = [draining.node, *fleet.nodes.add(1)]
    deploy_web(fleet, 2, kind=kind, affinity=APART)
    draining.begin(*nodes, spare=2)

    def is_held():
        remaining = [why for node in nodes[::-1] for why in draining.drainer.evict_pods(node)]
        assert draining.serving()
        return remaining and all("ImagePullBackOff" in why for why in remaining)

    eventually(is_held, interval=0.1)
    draining.wait(500)
    assert is_held()
    draining.start_new_pods()
    for node in nodes:
        draining.until("", node)
        assert draining.serving()


def test_last_ready_pod_waits_for_one_that_needs_another_drained_node_back(fleet, draining):
    [second] = fleet.nodes.add(1)
    deploy_web(fleet, 2, kind="StatefulSet", affinity=APART)
    draining.begin(draining.node, second, spare=0).until("")
    draining.until("is the last ready Pod of StatefulSet", second)
    draining.wait(500)
    draining.until("cannot be scheduled", second)
    fleet.hold_pods()
    fleet.node_api.patch(draining.node, {"spec": {"unschedulable": False}})
    draining.until("", second)
    assert len(draining.serving()) == 1


def run_job(fleet, volumes=(), **spec):
    pod = {"volumes": volumes, "restartPolicy": "Never", "nodeSelector": fleet.nodes.labels}
    template = {"spec": pod | {"containers": [{"name": "main", "image": "busybox:1.37"}]}}
    body = {"metadata": {"name": "batch"}, "spec": {"template": template, **spec}}
    fleet.job_api.create(body, fleet.namespace)
    return fleet.running_pods(1)[0]


def test_job_gets_time_to_finish(fleet, draining):
    pod, job = run_job(fleet, backoffLimit=0), f"Job {fleet.namespace}/batch"
    [foreseen] = draining.begin().drainer.forecast([draining.node])[draining.node].jobs
    assert foreseen.startswith(f"{job} (it must finish, since an eviction would fail")
    draining.until(f"is given time to finish {job}")
    draining.wait(200)
    draining.until("is given time")
    fleet.nodes.finish(pod)
    fleet.job_api.wait_for("batch", "Complete", fleet.namespace)
    draining.until("")


@pytest.mark.parametrize(("limit", "force"), [(1, False), (0, True), (0, False)])
def test_job_that_takes_too_long_is_evicted_unless_that_fails_it(fleet, draining, limit, force):
    pod = run_job(fleet, backoffLimit=limit)
    draining.begin(force=force).until("is given time")
    draining.wait(300)
    if limit or force:
        draining.until("")
        return
    with pytest.raises(DrainBlocked, match=r"would fail Job .*/batch, as its backoffLimit is 0"):
        draining.drainer.evict_pods(draining.node)
    assert fleet.pod_api.get(pod.name, pod.namespace).deletion_timestamp is None


def test_drain_does_not_end_while_a_moved_pod_fails_on_a_patched_node(fleet, draining):
    fleet.nodes.add(1)
    deploy_web(fleet, 2, affinity=APART)
    survey, patched = draining.begin().drainer.survey(draining.node), draining.spare
    assert survey.moved == [f"Deployment {fleet.namespace}/web"]
    draining.until("")
    words = f"on {patched[0]}, which this run has patched, is in ImagePullBackOff"
    draining.until(words, survey=survey, patched=patched)

    def unrecovered():
        return draining.drainer.unrecovered(draining.node, survey, patched=patched)

    [why] = unrecovered()
    assert why.startswith(f"Deployment {fleet.namespace}/web has 1 of 2 ready Pods: Pod ")
    assert why.endswith(words)
    draining.edit(replicas=1)
    eventually(lambda: unrecovered() == [])
    draining.deployments.delete("web", fleet.namespace)
    assert unrecovered() == []


def test_workload_that_was_broken_before_holds_nothing_up(fleet, draining):
    deploy_web(fleet, 1)
    draining.begin(spare=0)
    fleet.node_api.patch(draining.node, {"spec": {"unschedulable": False}})
    fleet.evict(draining.old[0])
    eventually(
        lambda: "readyReplicas" not in draining.deployments.get("web", fleet.namespace)["status"]
    )
    survey = draining.begin().drainer.survey(draining.node)
    draining.until("", survey=survey, patched=draining.spare)
    assert draining.drainer.unrecovered(draining.node, survey) == []


def test_daemon_must_be_ready_again_by_a_status_from_after_the_reboot(fleet, draining):
    deploy_web(fleet, 1, kind="DaemonSet")
    drainer, node = draining.begin(spare=0).drainer, draining.node
    survey = drainer.survey(node)
    assert (survey.moved, drainer.unrecovered(node, survey)) == ([], [])
    [why] = drainer.unrecovered(node, survey, just_rebooted=True)
    assert why.endswith("has not started since the reboot")
    fleet.evict(draining.old[0])
    eventually(lambda: "ImagePullBackOff" in "".join(drainer.unrecovered(node, survey)))
    draining.start_new_pods()
    eventually(lambda: drainer.unrecovered(node, survey) == [])


def test_unready_pod_of_a_stuck_rollout_holds_no_recovery_up(fleet, draining):
    deploy_web(fleet, 2)
    fleet.nodes.behaviour = lambda pod: Outcome(waiting="ImagePullBackOff")
    draining.edit(template={"metadata": {"labels": {"version": "2"}}})
    eventually(lambda: sum("nodeName" in pod["spec"] for pod in web_pods(fleet)) == 3)
    drainer = Drainer(fleet.client)
    assert drainer.unrecovered(draining.node, drainer.survey(draining.node)) == []


def test_each_of_two_drained_nodes_awaits_its_own_pod_and_not_the_others(fleet, draining):
    first, second, _ = draining.node, *fleet.nodes.add(2)
    deploy_web(
        fleet, 3, kind="StatefulSet", affinity=APART, spec={"podManagementPolicy": "Parallel"}
    )
    drainer, sets = (
        draining.begin(first, second, spare=0).drainer,
        fleet.client.resource("apps/v1", "StatefulSet"),
    )

    def are_ready(count):
        return eventually(
            lambda: sets.get("web", fleet.namespace)["status"]["readyReplicas"] == count
        )

    earlier = drainer.survey(first)
    draining.until("", first)
    are_ready(2)
    later = drainer.survey(second).beside([earlier])
    draining.until("", second)
    fleet.hold_pods()
    fleet.node_api.patch(first, {"spec": {"unschedulable": False}})
    eventually(lambda: len(draining.serving()) == 2 and are_ready(2))
    assert drainer.unrecovered(first, earlier, beside=[later]) == []
    assert "has 2 of 3 ready Pods" in drainer.unrecovered(second, later)[0]


def test_pods_that_share_a_volume_for_one_node_all_leave_at_once(fleet, draining):
    deploy_web(fleet, 2, volumes=[claim_volume(fleet, "ReadWriteOnce")])
    assert all("terminating" in why for why in draining.begin().drainer.evict_pods(draining.node))


def test_finished_pod_under_a_budget_does_not_keep_a_replacement_from_starting(fleet, draining):
    fleet.nodes.add(1)
    deploy_web(fleet, 2, min_available=2, affinity=APART)
    hook = {
        "metadata": {"name": "hook", "labels": WEB["matchLabels"]},
        "spec": pod_spec(schedulerName="none"),
    }
    fleet.pod_api.create(hook, fleet.namespace)
    budgets = fleet.client.resource("policy/v1", "PodDisruptionBudget")
    eventually(lambda: budgets.get("web", fleet.namespace)["status"]["expectedPods"] == 3)
    draining.begin().until("waits for its replacement")


@pytest.mark.parametrize("policy", ["Always", "Never"])
def test_last_pod_of_an_unknown_kind_waits_a_minute_if_it_is_a_server(fleet, draining, policy):
    owner = fleet.client.resource("v1", "ConfigMap").create(
        {"metadata": {"name": "db"}}, fleet.namespace
    )
    for name in ("db-0", "db-1"):
        metadata = {"name": name, "ownerReferences": [owner_reference(owner)]}
        spec = pod_spec(nodeName=draining.node, restartPolicy=policy)
        fleet.pod_api.create({"metadata": metadata, "spec": spec}, fleet.namespace)
    fleet.running_pods(2)
    draining.begin(draining.node, *fleet.nodes.add(1))
    if policy == "Always":
        eventually(lambda: draining.until("is the last ready Pod") and len(fleet.pods()) == 1)
        draining.until("another is yet to be created")
        draining.wait(61)
    draining.until("")


def test_job_with_an_empty_dir_gets_its_time_before_it_blocks_the_drain(fleet, draining):
    run_job(fleet, volumes=[{"name": "scratch", "emptyDir": {}}])
    draining.begin().until("is given time")
    draining.wait(300)
    with pytest.raises(DrainBlocked, match="emptyDir"):
        draining.drainer.evict_pods(draining.node)

"""When an apply counts as a success, and when it gives up early."""

import pytest

from kubeinstall import Bundle, Hooks, WaitTimeout, WorkFailed
from kubesandbox import Outcome
from tests.support.installing import (
    OWNER,
    News,
    config_map,
    confined_client,
    crd,
    in_background,
    job,
    manifest,
    pod_template,
    unique,
    with_condition,
    workload,
)
from tests.support.waiting import eventually

READY = with_condition(type="Ready", status="True")
STALLED = with_condition(type="Stalled", status="True", message="out of parts")


@pytest.fixture
def restarts(kube_client, kube_namespace):
    def most():
        pods = kube_client.resource("v1", "Pod").list(kube_namespace)
        containers = (c for pod in pods for c in pod["status"].get("containerStatuses", ()))
        return max((each["restartCount"] for each in containers), default=0)

    return most


def test_an_api_service_without_its_service_is_not_ready(new_bundle, kube_client, kube_namespace):
    group, news = f"{unique('absent')}.example.com", News()
    spec = {"group": group, "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1}
    spec["service"] = {"namespace": kube_namespace, "name": "absent"}
    kind = ("apiregistration.k8s.io/v1", "APIService")
    given = [manifest(*kind, f"v1.{group}", spec=spec)]
    try:
        with in_background(lambda c: new_bundle(progress=news, cancel=c).apply(given)) as future:
            eventually(lambda: future.done() or news.waits_for(f"v1.{group}", "ServiceNotFound"))
            assert not future.done()
    finally:
        kube_client.resource(*kind).delete(f"v1.{group}")


def test_an_object_that_stalls_while_another_is_awaited_ends_the_wait(
    new_bundle, kube_client, kube_namespace, group
):
    news = News()
    given = [crd(group), manifest(f"{group}/v1", "Widget", "w", **READY), job("never")]
    with in_background(lambda c: new_bundle(progress=news, cancel=c).apply(given)) as future:
        eventually(lambda: news.waits_for("never"))
        kube_client.resource(f"{group}/v1", "Widget").patch("w", STALLED, kube_namespace)
        with pytest.raises(WorkFailed, match="w failed: out of parts"):
            future.result(120)


def test_an_object_that_is_no_longer_ready_at_the_end_is_awaited_again(
    new_bundle, kube_client, kube_namespace, group
):
    def spoil(outcome):
        if outcome.ref.name == "w":
            lost = with_condition(type="Ready", status="False", reason="Lost")
            kube_client.resource(f"{group}/v1", "Widget").patch("w", lost, kube_namespace)

    new_bundle().apply([crd(group)])
    given = [crd(group), manifest(f"{group}/v1", "Widget", "w", **READY)]
    with pytest.raises(WaitTimeout, match=r"w \(Lost\)"):
        new_bundle(hooks=Hooks(after_create=spoil)).apply(given, timeout=0)


def test_an_object_that_is_gone_at_the_end_is_a_failure(new_bundle, config_maps, kube_namespace):
    hooks = Hooks(after_create=lambda _: config_maps.delete("a", kube_namespace))
    with pytest.raises(WorkFailed, match="a failed: it was ready, but has been deleted"):
        new_bundle(hooks=hooks).apply([config_map("a")])


def test_objects_that_are_ready_at_once_need_no_right_to_watch(kube_sandbox, kube_namespace):
    verbs = ("get", "create", "update", "patch")
    rights = (kube_sandbox, kube_namespace, "configmaps", "services")
    with confined_client(*rights, verbs=verbs) as client:
        service = manifest("v1", "Service", "a", spec={"ports": [{"port": 80}]})
        assert len(Bundle(client, kube_namespace, OWNER).apply([service])) == 1


def test_what_its_manifest_pauses_is_ready(bundle, group):
    unseen = {"spec": {"suspend": True}, "status": {"observedGeneration": -1}}
    given = [
        crd(group),
        manifest(f"{group}/v1", "Widget", "w", **unseen),
        workload("Deployment", "web", paused=True),
        job("later", suspend=True),
    ]
    bundle.apply(given, timeout=120)
    details = {each.ref.name: each.detail for each in bundle.status() if each.state == "ready"}
    assert details.items() >= {"w": "suspended", "web": "paused", "later": "suspended"}.items()


def test_a_job_that_someone_else_suspends_is_still_awaited(bundle, kube_client, kube_namespace):
    bundle.apply([job("queued")], wait=False)
    jobs = kube_client.resource("batch/v1", "Job")
    jobs.patch("queued", {"spec": {"suspend": True}}, kube_namespace)
    with pytest.raises(WaitTimeout, match="suspended"):
        bundle.apply([job("queued")], timeout=0)


@pytest.fixture
def claim(kube_client):
    """Makes the manifest of a claim, and a class for it that has this binding mode."""
    classes, names = kube_client.resource("storage.k8s.io/v1", "StorageClass"), []

    def new(mode):
        names.append(unique("class"))
        body = {"provisioner": "example.com/none", "volumeBindingMode": mode}
        classes.create({"metadata": {"name": names[-1]}, **body})
        spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
        spec["storageClassName"] = names[-1]
        return manifest("v1", "PersistentVolumeClaim", mode.lower(), spec=spec)

    yield new
    for name in names:
        classes.delete(name)


def test_a_claim_that_binds_on_first_use_is_ready_until_it_is_used(
    bundle, claim, kube_client, kube_namespace
):
    lazy = claim("WaitForFirstConsumer")
    bundle.apply([lazy], timeout=120)
    bundle.apply([lazy, claim("Immediate")], wait=False)

    def states():
        return {each.ref.name: each.state for each in bundle.status()}

    assert states() == {"waitforfirstconsumer": "ready", "immediate": "pending"}
    used = {"metadata": {"annotations": {"volume.kubernetes.io/selected-node": "a"}}}
    claims = kube_client.resource("v1", "PersistentVolumeClaim")
    claims.patch("waitforfirstconsumer", used, kube_namespace)
    assert set(states().values()) == {"pending"}


def test_an_account_that_cannot_read_classes_learns_the_same_from_events(
    claim, kube_sandbox, kube_namespace
):
    given = [claim("WaitForFirstConsumer")]
    resources = ("configmaps", "persistentvolumeclaims", "events")
    with confined_client(kube_sandbox, kube_namespace, *resources) as client:
        assert len(Bundle(client, kube_namespace, OWNER).apply(given, timeout=120)) == 1


def test_a_pod_in_a_crash_loop_fails_with_its_cause(bundle, kube_nodes, on):
    kube_nodes.behaviour = lambda _: Outcome(exit_code=7)
    pod = manifest("v1", "Pod", "a", spec=pod_template("a", on)["spec"])
    with pytest.raises(WorkFailed, match=r"main is in CrashLoopBackOff, last exit code 7"):
        bundle.apply([pod], timeout=120)


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet"])
def test_a_workload_fails_for_the_crash_loop_of_its_current_pods_only(bundle, kube_nodes, on, kind):
    kube_nodes.behaviour = lambda _: Outcome(exit_code=7)
    with pytest.raises(WorkFailed, match=r"Pod a-.*CrashLoopBackOff, last exit code 7"):
        bundle.apply([workload(kind, "a", on)], timeout=120)
    assert [each.state for each in bundle.status()] == ["failed"]

    # With OnDelete, or in a Deployment, the old one stays meanwhile.
    kube_nodes.behaviour = lambda _: Outcome(waiting="ContainerCreating")
    keep = {} if kind == "Deployment" else {"updateStrategy": {"type": "OnDelete"}}
    bundle.apply([workload(kind, "a", on, "app:2", **keep)], wait=False)
    eventually(lambda: "has not seen" not in bundle.status()[0].detail)
    assert [each.state for each in bundle.status()] == ["pending"]


def test_a_workload_may_crash_until_the_rest_of_the_set_is_ready(
    new_bundle, kube_nodes, on, restarts
):
    def behaviour(pod):
        return Outcome(seconds=None) if pod.name.startswith("migrate") else Outcome(exit_code=7)

    kube_nodes.behaviour, news = behaviour, News()
    given = [workload("Deployment", "web", on), job("migrate", on)]
    with in_background(lambda c: new_bundle(progress=news, cancel=c).apply(given)) as future:
        eventually(lambda: restarts() >= 5 and news.waits_for("web", "CrashLoopBackOff"))
        assert not future.done()

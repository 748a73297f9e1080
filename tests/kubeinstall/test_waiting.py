import threading

import pytest

from kubeclient import Cancelled, Client
from kubeinstall import Bundle, Hooks, Jobs, ManifestError, WaitTimeout, WorkFailed, wait_for_crd
from kubesandbox import Outcome
from tests.support.installing import (
    CRD,
    OWNER,
    News,
    actions,
    config_map,
    confined_client,
    crd,
    in_background,
    job,
    manifest,
    with_condition,
    workload,
)
from tests.support.waiting import eventually


def test_workloads_are_awaited_until_their_new_pods_are_available(new_bundle, live, kube_nodes, on):
    kube_nodes.behaviour = lambda _: Outcome(seconds=None)
    for image in ("app:1", "app:2"):
        news = News()
        new_bundle(progress=news).apply(
            [
                workload("Deployment", "web", on, image, replicas=2),
                workload("Deployment", "api", on, image),
                workload("StatefulSet", "db", on, image, serviceName="db"),
                workload("DaemonSet", "agent", on, image),
            ]
        )
        web, db = live("web", "Deployment", "apps/v1"), live("db", "StatefulSet", "apps/v1")
        agent = live("agent", "DaemonSet", "apps/v1")["status"]
        assert (web["status"]["updatedReplicas"], web["status"]["availableReplicas"]) == (2, 2)
        assert (db["status"]["updatedReplicas"], db["status"]["availableReplicas"]) == (1, 1)
        assert (agent["updatedNumberScheduled"], agent["numberAvailable"]) == (1, 1)
        ready = {each.ref.name for each in news if getattr(each, "state", "") == "ready"}
        assert ready == {"web", "api", "db", "agent"}


def test_a_stalled_rollout_fails_with_its_reason(bundle):
    with pytest.raises(WorkFailed, match="web failed: ProgressDeadlineExceeded"):
        bundle.apply([workload("Deployment", "web", progressDeadlineSeconds=1)], timeout=120)


def test_a_failed_job_ends_the_wait_while_others_are_pending(bundle, kube_nodes, on):
    kube_nodes.behaviour = lambda _: Outcome(exit_code=1)
    given = [workload("Deployment", "never"), job("never"), job("migrate", on)]
    with pytest.raises(WorkFailed, match="migrate failed: BackoffLimitExceeded") as raised:
        bundle.apply(given, timeout=120)
    assert len(raised.value.outcomes) == 3


@pytest.mark.parametrize("exit_code", [0, 1])
def test_a_job_that_its_ttl_removes_before_the_wait_reports_its_real_outcome(
    kube_client, kube_namespace, live, kube_nodes, on, exit_code
):
    kube_nodes.behaviour = lambda _: Outcome(exit_code=exit_code)

    def dawdle(event):
        if getattr(event, "action", "") == "created":
            eventually(lambda: live(event.ref.name, "Job", "batch/v1") is None)

    def outcome(apply):
        try:
            apply()
        except WorkFailed as error:
            return error.status.detail.partition(":")[0]
        return "complete"

    brief = job("brief", on, ttlSecondsAfterFinished=0)
    bundle = Bundle(kube_client, kube_namespace, OWNER, progress=dawdle)
    jobs = Jobs(kube_client, progress=dawdle)
    expected = "BackoffLimitExceeded" if exit_code else "complete"
    assert outcome(lambda: bundle.apply([brief])) == expected
    assert outcome(lambda: jobs.apply(brief, kube_namespace, wait=True, timeout=120)) == expected


@pytest.mark.parametrize("propagation", ["Background", "Foreground"])
def test_a_job_deleted_while_awaited_is_an_error_that_says_so(
    new_bundle, kube_client, kube_namespace, propagation
):
    def delete(outcome):
        jobs = kube_client.resource("batch/v1", "Job")
        jobs.delete(outcome.ref.name, kube_namespace, propagation=propagation)

    with pytest.raises(WorkFailed, match="a was deleted before it was ready"):
        new_bundle(hooks=Hooks(after_create=delete)).apply([job("a")])


def test_a_timeout_names_what_is_pending_and_leaves_no_thread(bundle):
    with pytest.raises(WaitTimeout, match=r"waiting for Job .*/stuck \(") as raised:
        bundle.apply([config_map("fine"), job("stuck")], timeout=0.2)
    assert [status.ref.name for status in raised.value.pending] == ["stuck"]
    assert [each for each in threading.enumerate() if each.name.startswith("kubeinstall")] == []


def test_a_cancellation_ends_a_wait(new_bundle):
    news = News()
    with in_background(
        lambda cancel: new_bundle(progress=news, cancel=cancel).apply([job("stuck")], timeout=None)
    ) as future:
        eventually(lambda: news.waits_for("stuck"))
    assert isinstance(future.exception(), Cancelled)


def test_a_wait_outlasts_a_lost_connection(kube_proxy, kube_namespace, live, kube_nodes):
    news = News()
    with Client.from_config(kube_proxy.kubeconfig) as client:

        def apply(cancel):
            bundle = Bundle(client, kube_namespace, OWNER, progress=news, cancel=cancel)
            return bundle.apply([job("a", kube_nodes.labels)])

        with in_background(apply) as future:
            eventually(lambda: news.waits_for("a"))
            kube_proxy.refuse()
            eventually(lambda: news.waits_for("a", "cannot watch"))
            kube_nodes.add(1)
            eventually(lambda: live("a", "Job", "batch/v1")["status"].get("succeeded"))
            kube_proxy.heal()
            assert actions(future.result(120)) == {"a": "created"}


def test_a_wait_from_an_expired_version_lists_and_goes_on(
    bundle, new_bundle, kube_sandbox, live, config_maps, kube_namespace
):
    def expire(_):
        for value in "12":
            config_maps.patch("a", {"data": {"k": value}}, kube_namespace)
        kube_sandbox.compact()

    bundle.apply([config_map("a")])
    assert actions(new_bundle(hooks=Hooks(before_delete=expire)).purge()) == {"a": "deleted"}
    assert live("a") is None


def test_a_crd_is_listable_when_apply_returns(bundle, kube_client, group):
    bundle.apply([crd(group)])
    assert kube_client.resource(f"{group}/v1", "Widget").list() == []


def test_the_wait_for_an_upgraded_crd_lasts_until_its_status_route_is_served(kube_client, group):
    crds, upgraded = kube_client.resource(*CRD), crd(group)
    wait_for_crd(kube_client, crds.apply(crd(group), field_manager="test"))
    upgraded["spec"]["versions"][0]["subresources"] = {"status": {}}
    # A dry run gives what the server answers in the moment before it serves the route.
    established = crds.apply(upgraded, field_manager="test", dry_run=True)
    with pytest.raises(WaitTimeout, match="has no widgets/status"):
        wait_for_crd(kube_client, established, timeout=0)
    wait_for_crd(kube_client, crds.apply(upgraded, field_manager="test"))


def test_an_account_that_cannot_watch_crds_can_wait_for_one(
    kube_sandbox, kube_client, kube_namespace, group
):
    with confined_client(kube_sandbox, kube_namespace, "configmaps") as client:
        wait_for_crd(client, kube_client.resource(*CRD).create(crd(group)))
        assert client.resource(f"{group}/v1", "Widget").plural == "widgets"


def test_a_crd_whose_established_condition_is_false_is_not_ready(bundle, live, group):
    bundle.apply([crd(group)])
    with pytest.raises(WorkFailed, match=r"rivals\..* failed: .*already in use"):
        bundle.apply([crd(group), crd(group, plural="rivals")])
    conditions = live(f"rivals.{group}", CRD[1], CRD[0])["status"]["conditions"]
    assert {each["type"]: each["status"] for each in conditions}["Established"] == "False"


def test_a_kind_that_a_job_installs_is_applied_after_that_job(
    bundle, kube_client, kube_nodes, on, group
):
    def install_crd(_pod):
        kube_client.resource(*CRD).apply(crd(group), field_manager="installer")
        return Outcome()

    kube_nodes.behaviour = install_crd
    given = [manifest(f"{group}/v1", "Widget", "w"), job("installer", on)]
    assert list(actions(bundle.apply(given, wait=False))) == ["installer", "w"]
    assert {status.ref.name for status in bundle.status()} == {"installer", "w"}
    with pytest.raises(ManifestError, match="no kind 'Gadget'"):
        bundle.apply([*given, manifest(f"{group}/v1", "Gadget", "g")])


def test_a_custom_kind_is_awaited_by_its_conditions(new_bundle, kube_client, kube_namespace, group):
    news = News()
    starting = with_condition(type="Ready", status="False", reason="Starting")
    given = [crd(group), manifest(f"{group}/v1", "Widget", "w", **starting)]
    with in_background(lambda c: new_bundle(progress=news, cancel=c).apply(given)) as future:
        eventually(lambda: news.waits_for("w", "Starting"))
        stalled = with_condition(type="Stalled", status="True", message="out of parts")
        kube_client.resource(f"{group}/v1", "Widget").patch("w", stalled, kube_namespace)
        with pytest.raises(WorkFailed, match="w failed: out of parts"):
            future.result(120)

import pytest

from kubeinstall import Jobs, ManifestError, ObjectError, WaitTimeout, WorkFailed, dump_yaml
from kubeinstall._job_manifest import portable
from kubesandbox import Outcome
from tests.support.installing import News, config_map, in_background, job
from tests.support.waiting import eventually

INDEXED = {"completionMode": "Indexed", "completions": 2, "parallelism": 2}


@pytest.fixture
def jobs(kube_client):
    return Jobs(kube_client)


@pytest.fixture
def job_api(kube_client):
    return kube_client.resource("batch/v1", "Job")


def test_an_unchanged_job_does_not_run_again(jobs, kube_namespace, kube_nodes):
    kube_nodes.add(1)
    body = job("a", kube_nodes.labels)
    first, second = (jobs.apply(body, kube_namespace, wait=True, timeout=120) for _ in range(2))
    assert (first.action, second.action) == ("created", "unchanged")
    assert len(kube_nodes.started) == 1


def test_a_spec_that_others_changed_since_is_no_reason_to_run_again(jobs, job_api, kube_namespace):
    jobs.apply(job("a", suspend=True), kube_namespace)
    job_api.patch("a", {"spec": {"suspend": False}}, kube_namespace)
    assert jobs.apply(job("a", suspend=True), kube_namespace).action == "unchanged"


def test_a_change_to_metadata_is_patched_in_place(jobs, job_api, kube_namespace):
    old = {"labels": {"kept": "1", "removed": "1"}, "annotations": {"note": "1"}}
    uid = jobs.apply(job("a", metadata=old), kube_namespace).object.uid
    job_api.patch("a", {"metadata": {"labels": {"theirs": "1"}}}, kube_namespace)
    new = job("a", metadata={"labels": {"kept": "2"}})

    outcome = jobs.apply(new, kube_namespace)

    assert (outcome.action, outcome.object.uid) == ("updated", uid)
    assert outcome.object.labels == {"kept": "2", "theirs": "1"}
    assert "note" not in outcome.object.annotations
    assert jobs.apply(new, kube_namespace).action == "unchanged"


@pytest.mark.parametrize("verb", ["apply", "delete"])
def test_replacing_and_deleting_wait_until_the_pods_are_gone(
    kube_client, job_api, kube_namespace, kube_nodes, verb
):
    kube_nodes.add(1)
    kube_nodes.behaviour = lambda _: Outcome(seconds=None, termination_seconds=None)
    pods = kube_client.resource("v1", "Pod")
    uid = Jobs(kube_client).apply(job("a", kube_nodes.labels), kube_namespace).object.uid
    eventually(lambda: kube_nodes.started)

    def work(cancel):
        jobs = Jobs(kube_client, cancel=cancel)
        if verb == "delete":
            return jobs.delete("a", kube_namespace, timeout=120)
        return jobs.apply(job("a", image="app:2"), kube_namespace, timeout=120).action == "replaced"

    with in_background(work) as future:
        eventually(lambda: pods.list(kube_namespace)[0].deletion_timestamp)
        assert not future.done()
        assert {each.uid for each in job_api.list(kube_namespace)} <= {uid}
        kube_nodes.finish()
        assert future.result(120)
    assert kube_nodes.started[0].uid not in {pod.uid for pod in pods.list(kube_namespace)}
    assert len(job_api.list(kube_namespace)) == (verb == "apply")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ({}, {"suspend": True}),
        ({"suspend": True}, {}),
        ({}, {"ttlSecondsAfterFinished": 3600}),
        ({"activeDeadlineSeconds": 3600}, {}),
        ({}, {"backoffLimit": 3}),
        ({}, {"parallelism": 2}),
        ({"suspend": True}, {"suspend": True, "on": {"zone": "none"}}),
        ({}, {"completions": 2}),
        ({"completions": 2}, {}),
        ({}, {"image": "app:2"}),
        (INDEXED, INDEXED | {"completions": 3, "parallelism": 3}),
        (INDEXED, INDEXED | {"completions": 3}),
    ],
    ids=str,
)
def test_a_job_is_patched_where_kubectl_can_patch_it_and_else_replaced(
    jobs, job_api, kube_sandbox, kube_namespace, old, new
):
    def kubectl_applies(spec):
        flags = ("apply", "-n", kube_namespace, "-f", "-")
        text = dump_yaml(job("a", metadata={"name": "theirs"}, **spec))
        return kube_sandbox.kubectl(*flags, input=text, check=False).returncode == 0

    assert kubectl_applies(old)
    mutable = kubectl_applies(new)
    uid = jobs.apply(job("a", **old), kube_namespace).object.uid

    outcome = jobs.apply(job("a", **new), kube_namespace)

    assert outcome.action == ("updated" if mutable else "replaced")
    assert (outcome.object.uid == uid) == mutable
    if mutable:
        assert jobs.get("a", kube_namespace)["spec"] == jobs.get("theirs", kube_namespace)["spec"]
    assert jobs.apply(job("a", **new), kube_namespace).action == "unchanged"
    assert jobs.apply(job("a", **old), kube_namespace).changed


def test_a_ttl_added_to_a_finished_job_does_not_run_it_again(jobs, kube_namespace, kube_nodes):
    kube_nodes.add(1)
    jobs.apply(job("a", kube_nodes.labels), kube_namespace, wait=True, timeout=120)
    brief = job("a", kube_nodes.labels, ttlSecondsAfterFinished=0)
    outcome = jobs.apply(brief, kube_namespace, wait=True, timeout=120)
    assert (outcome.action, outcome.detail) == ("updated", "spec.ttlSecondsAfterFinished")
    eventually(lambda: not jobs.exists("a", kube_namespace))
    assert len(kube_nodes.started) == 1


def test_a_patch_keeps_what_others_did_to_the_job(jobs, job_api, kube_namespace):
    jobs.apply(job("a", suspend=True), kube_namespace)
    placed = {"template": {"spec": {"nodeSelector": {"queue": "a"}}}, "activeDeadlineSeconds": 900}
    job_api.patch("a", {"spec": placed}, kube_namespace)

    outcome = jobs.apply(job("a"), kube_namespace)

    assert (outcome.action, outcome.detail) == ("updated", "spec.suspend")


def test_a_wait_for_a_suspended_job_lasts_until_it_is_complete(jobs, kube_namespace):
    with pytest.raises(WaitTimeout, match="suspended"):
        jobs.apply(job("a", suspend=True), kube_namespace, wait=True, timeout=0)


def test_an_invalid_spec_leaves_the_old_job_alone(jobs, job_api, kube_namespace):
    uid = jobs.apply(job("a"), kube_namespace).object.uid
    with pytest.raises(ObjectError, match="parallelism"):
        jobs.apply(job("a", parallelism=-1), kube_namespace)
    survivor = job_api.get("a", kube_namespace)
    assert (survivor.uid, survivor.deletion_timestamp) == (uid, None)


def test_an_imported_job_applies_unchanged_and_can_be_created_again(jobs, job_api, kube_namespace):
    job_api.create(job("a"), kube_namespace)

    imported = jobs.get("a", kube_namespace)

    assert list(imported) == ["apiVersion", "kind", "metadata", "spec"]
    assert imported["metadata"] == {
        "name": "a",
        "namespace": kube_namespace,
        "labels": {"run": "a"},
    }
    assert imported["spec"]["template"]["metadata"] == {"labels": {"run": "a"}}
    assert "selector" not in imported["spec"]
    assert jobs.apply(imported).action == "unchanged"
    assert jobs.apply(job("a"), kube_namespace).action == "unchanged"
    assert jobs.delete("a", kube_namespace)
    job_api.create(imported)
    assert jobs.get("a", kube_namespace) == imported


def test_a_manual_selector_is_kept(jobs, job_api, kube_namespace):
    selector = {"matchLabels": {"job-name": "mine"}}
    body = job("a", manualSelector=True, selector=selector)
    body["spec"]["template"]["metadata"]["labels"] = {"job-name": "mine"}
    job_api.create(body, kube_namespace)
    imported = jobs.get("a", kube_namespace)
    assert imported["spec"]["selector"] == selector
    assert imported["spec"]["template"]["metadata"]["labels"] == {"job-name": "mine"}
    assert jobs.apply(imported).action == "unchanged"


def test_labels_in_the_spelling_of_older_servers_are_dropped():
    old = job("a", metadata={"labels": {"job-name": "a", "controller-uid": "1"}})
    old["spec"]["selector"] = {"matchLabels": {"controller-uid": "1"}}
    assert portable(old) == job("a")


def test_waiting_on_a_failed_job_fails_with_its_reason(jobs, kube_namespace, kube_nodes):
    kube_nodes.add(1)
    kube_nodes.behaviour = lambda _: Outcome(exit_code=1)
    with pytest.raises(WorkFailed, match="BackoffLimitExceeded"):
        jobs.apply(job("a", kube_nodes.labels), kube_namespace, wait=True, timeout=120)
    with pytest.raises(WorkFailed, match="BackoffLimitExceeded"):
        jobs.wait("a", kube_namespace, timeout=0)


def test_a_wait_reads_the_job_once_and_then_watches(kube_client, kube_namespace, kube_nodes):
    Jobs(kube_client).apply(job("a", kube_nodes.labels), kube_namespace)
    news, verbs = News(), []
    kube_client.add_observer(lambda verb, *_: verbs.append(verb))
    with in_background(
        lambda c: Jobs(kube_client, progress=news, cancel=c).wait("a", kube_namespace, timeout=120)
    ) as future:
        eventually(lambda: news.waits_for("a"))
        kube_nodes.add(1)
        future.result(120)
    assert verbs[0] == "get"
    assert set(verbs[1:]) == {"watch"}


def test_a_job_that_does_not_exist_is_reported(jobs, kube_namespace):
    assert not jobs.exists("a", kube_namespace)
    assert not jobs.delete("a", kube_namespace)
    for operation in (jobs.get, jobs.wait):
        with pytest.raises(ObjectError, match="a: not found"):
            operation("a", kube_namespace)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (config_map("a"), "expected a batch/v1 Job"),
        (job("a") | {"spec": None}, "spec is missing"),
        (job("a", metadata={"namespace": "other"}), "names the namespace other"),
    ],
)
def test_what_is_not_a_job_for_this_namespace_is_refused(jobs, kube_namespace, body, cause):
    with pytest.raises(ManifestError, match=cause):
        jobs.apply(body, kube_namespace)

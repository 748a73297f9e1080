import base64
import copy
import threading
from pathlib import Path

import pytest

from kubeclient import Client, Invalid
from kubeinstall import Bundle, HookError, Hooks, ManifestError, ObjectError, read_manifests
from tests.support.installing import (
    CRD,
    OWNER,
    actions,
    config_map,
    crd,
    find,
    job,
    manifest,
    workload,
)
from tests.support.waiting import eventually

RBAC = "rbac.authorization.k8s.io/v1"


def secret(name, **text):
    return manifest("v1", "Secret", name, stringData=text)


def frozen(name, **data):
    return config_map(name, **data) | {"immutable": True}


def test_values_typed_by_hand_arrive_as_the_strings_that_were_typed(bundle, live):
    sample = Path(__file__).parent / "samples" / "typed-by-hand.yaml"
    outcomes = bundle.apply(read_manifests([sample]))
    assert actions(outcomes) == {"window": "created", "from-a-list": "created"}
    typed = {"day": "2026-01-02", "at": "12:30:45", "operator": "=", "city": "Zürich"}
    assert live("window")["data"] == typed


def test_each_object_gets_the_owner_labels_and_its_own_outcome(bundle, live):
    bundle.apply([config_map("same"), config_map("edited", k="1"), config_map("dropped")])
    given = [config_map("same"), config_map("edited", k="2"), config_map("new")]
    untouched = copy.deepcopy(given)

    outcomes = bundle.apply(given)

    assert actions(outcomes) == {
        "same": "unchanged",
        "edited": "updated",
        "new": "created",
        "dropped": "deleted",
    }
    assert live("new").labels.items() >= OWNER.items()
    assert live("edited")["data"] == {"k": "2"}
    assert live("dropped") is None
    assert given == untouched


def test_an_unchanged_set_writes_nothing(new_bundle, config_maps, kube_namespace):
    claims = [
        {
            "metadata": {"name": "data"},
            "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": 1}}},
        }
    ]
    given = [
        config_map("settings"),
        secret("key", password="x"),
        manifest("v1", "Service", "web", spec={"ports": [{"port": 80}]}),
        workload("Deployment", "web"),
        workload("StatefulSet", "db", replicas=0, serviceName="db", volumeClaimTemplates=claims),
        job("migrate"),
    ]

    def versions():
        stored = config_maps.list(kube_namespace, label_selector="kubeinstall/inventory")
        return [each.resource_version for each in stored]

    new_bundle().apply(given, wait=False)
    before, writes = versions(), []
    hooks = Hooks(before_create=writes.append, before_update=writes.append)

    outcomes = new_bundle(hooks=hooks).apply(given, wait=False)

    assert [outcome.action for outcome in outcomes] == ["unchanged"] * len(given)
    assert writes == []
    assert versions() == before != []


def test_others_fields_survive_and_a_removed_field_goes(bundle, live, config_maps, kube_namespace):
    bundle.apply([config_map("a", kept="1", removed="1"), secret("s", kept="1", removed="1")])
    config_maps.patch("a", {"data": {"theirs": "1", "kept": "drifted"}}, kube_namespace)

    bundle.apply([config_map("a", kept="1"), secret("s", kept="1")])

    assert live("a")["data"] == {"kept": "1", "theirs": "1"}
    assert list(live("s", "Secret")["data"]) == ["kept"]


def test_an_object_saved_from_a_cluster_can_be_applied(bundle, live):
    saved = bundle.apply([config_map("a", k="1")])[0].object.to_dict()
    bundle.purge()
    assert actions(bundle.apply([saved])) == {"a": "created"}
    assert live("a")["data"] == {"k": "1"}


def test_the_namespace_is_made_and_objects_move_into_it(kube_client, new_namespace_name):
    home = new_namespace_name()
    outcomes = Bundle(kube_client, home, OWNER).apply([config_map("a", {"namespace": "other"})])
    assert [str(outcome.ref) for outcome in outcomes] == [
        f"Namespace {home}",
        f"ConfigMap {home}/a",
    ]
    assert find(kube_client, "v1", "ConfigMap", "a", home)


def test_respected_namespaces_are_made_too(bundle, live, kube_client, new_namespace_name):
    other = new_namespace_name()
    given = [config_map("a", {"namespace": other}), config_map("a")]
    with pytest.raises(ManifestError, match="given twice"):
        bundle.apply(given)
    bundle.apply(given, respect_namespaces=True)
    assert find(kube_client, "v1", "ConfigMap", "a", other)
    assert live("a")


def test_an_account_confined_to_its_namespace_can_apply_and_prune(
    bundle, kube_sandbox, kube_namespace
):
    rule = {"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": "deploy"}
    subjects = [{"kind": "ServiceAccount", "name": "default", "namespace": kube_namespace}]
    bundle.apply(
        [
            manifest(RBAC, "RoleBinding", "deploy", roleRef=role, subjects=subjects),
            manifest(RBAC, "Role", "deploy", rules=[rule]),
        ]
    )
    account = f"--as=system:serviceaccount:{kube_namespace}:default"
    question = ("auth", "can-i", "get", "configmaps", "-n", kube_namespace, account)
    eventually(lambda: kube_sandbox.kubectl(*question, check=False).returncode == 0)
    token = kube_sandbox.service_account_token(kube_namespace, "default")
    with Client.from_config(kube_sandbox.write_kubeconfig(token=token)) as client:
        confined = Bundle(client, kube_namespace, {"app": "confined"})
        confined.apply([config_map("a")])
        assert actions(confined.apply([config_map("b")])) == {"b": "created", "a": "deleted"}
        with pytest.raises(ObjectError, match=r"Secret .*/s: .*forbidden"):
            confined.apply([secret("s")])


def test_kinds_go_in_dependency_order_and_are_purged_in_reverse(bundle):
    given = [workload("Deployment", "c"), config_map("b"), manifest("v1", "ServiceAccount", "a")]
    assert list(actions(bundle.apply(given, wait=False))) == ["a", "b", "c"]
    assert list(actions(bundle.purge())) == ["c", "b", "a"]


def test_objects_of_one_kind_are_written_concurrently(new_bundle, kube_client):
    started, together = threading.Event(), threading.Barrier(3)

    def meet():
        if started.is_set():
            together.wait(60)

    kube_client.add_write_guard(meet)
    hooks = Hooks(before_create=lambda _: started.set(), after_create=lambda _: started.clear())
    outcomes = new_bundle(hooks=hooks).apply([config_map(name) for name in "abc"])
    assert [outcome.action for outcome in outcomes] == ["created"] * 3


def test_scope_comes_from_a_crd_in_the_same_set(bundle, group, kube_namespace):
    given = [
        manifest(f"{group}/v1", "Widget", "w"),
        manifest(f"{group}/v1", "Planet", "p", {"namespace": "ignored"}),
        crd(group),
        crd(group, "Planet", "Cluster"),
    ]
    assert {outcome.action for outcome in bundle.diff(given)} == {"created"}
    outcomes = bundle.apply(given, wait=False)
    assert [str(each.ref) for each in outcomes[2:]] == [f"Widget {kube_namespace}/w", "Planet p"]
    assert {status.ref for status in bundle.status()} == {each.ref for each in outcomes}


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (manifest("apps/v1", "Deploymnet", "x"), "no kind 'Deploymnet'"),
        (manifest("v1", "Secret", "x", stringData={"pin": 1234}), r"\['pin'\] must be a string"),
    ],
)
def test_a_bad_manifest_is_refused_before_any_change(bundle, live, bad, cause):
    with pytest.raises(ManifestError, match=cause):
        bundle.apply([config_map("a"), job("might-make-a-crd"), bad])
    assert live("a") is None
    assert bundle.status() == []


def test_a_misspelt_field_is_refused(bundle):
    with pytest.raises(ObjectError, match=r"ConfigMap .*/a: .*dta"):
        bundle.apply([manifest("v1", "ConfigMap", "a", dta={})])


def test_an_empty_input_is_an_error_and_not_a_purge(bundle, live):
    bundle.apply([config_map("a")])
    with pytest.raises(ManifestError, match="no objects"):
        bundle.apply([])
    assert live("a")


def test_by_default_an_outsider_stops_the_run_before_any_change(
    bundle, live, config_maps, kube_namespace
):
    config_maps.create(config_map("taken", {"labels": OWNER}), kube_namespace)
    with pytest.raises(ObjectError, match="taken: exists outside the set"):
        bundle.apply([secret("first"), config_map("taken")])
    assert live("first", "Secret") is None


@pytest.mark.parametrize(
    ("on_exists", "action", "data", "same_object", "purged"),
    [
        ("ignore", "ignored", {"theirs": "1"}, True, False),
        ("update", "updated", {"theirs": "1", "ours": "1"}, True, True),
        ("replace", "replaced", {"ours": "1"}, False, True),
    ],
)
def test_on_exists_decides_about_an_outsider(
    bundle, live, config_maps, kube_namespace, on_exists, action, data, same_object, purged
):
    outsider = config_maps.create(config_map("a", theirs="1"), kube_namespace)
    assert actions(bundle.apply([config_map("a", ours="1")], on_exists=on_exists)) == {"a": action}
    assert live("a")["data"] == data
    assert (live("a").uid == outsider.uid) == same_object
    bundle.purge()
    assert (live("a") is None) == purged


def binding(role):
    reference = {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": role}
    return manifest(RBAC, "RoleBinding", "a", roleRef=reference)


def service(**spec):
    return manifest("v1", "Service", "a", spec={"ports": [{"port": 80}], **spec})


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (frozen("a", k="1"), frozen("a", k="2")),
        (job("a"), job("a", image="app:2")),
        (binding("one"), binding("two")),
        (service(), service(clusterIP="None")),
        (
            workload("StatefulSet", "a", replicas=0, serviceName="one"),
            workload("StatefulSet", "a", replicas=0, serviceName="two"),
        ),
    ],
    ids=lambda body: body["kind"],
)
def test_an_immutable_field_recreates_the_object_only_when_told_to(bundle, live, old, new):
    uid = bundle.apply([old], wait=False)[0].object.uid
    with pytest.raises(ObjectError, match="cannot be changed; --on-exists replace"):
        bundle.apply([new], on_exists="update", wait=False)
    assert live("a", old["kind"], old["apiVersion"]).uid == uid

    (outcome,) = bundle.apply([new], on_exists="replace", wait=False)

    assert outcome.action == "replaced"
    assert outcome.object.uid != uid
    assert actions(bundle.apply([new], on_exists="replace", wait=False)) == {"a": "unchanged"}


@pytest.mark.parametrize(
    "bad",
    [
        frozen("a", k="1") | {"metadata": {"name": "a", "labels": {"x": "field is immutable"}}},
        frozen("a", **{"immutable and also invalid": "2"}),
    ],
)
def test_an_invalid_object_never_costs_the_live_one(bundle, live, bad):
    uid = bundle.apply([frozen("a", k="1")])[0].object.uid
    with pytest.raises(ObjectError) as raised:
        bundle.apply([bad], on_exists="replace")
    assert isinstance(raised.value.__cause__, Invalid)
    assert (live("a").uid, live("a").deletion_timestamp) == (uid, None)


def test_a_conflict_with_another_manager_does_not_recreate(bundle, config_maps, kube_namespace):
    uid = bundle.apply([config_map("a", k="1")])[0].object.uid
    config_maps.apply(config_map("a", k="2"), kube_namespace, field_manager="other", force=True)
    (outcome,) = bundle.apply([config_map("a", k="1")], on_exists="replace")
    assert (outcome.action, outcome.object.uid) == ("updated", uid)


def test_replacing_a_crd_takes_the_flag(bundle, kube_client, group):
    uid = kube_client.resource(*CRD).create(crd(group)).uid
    with pytest.raises(ObjectError, match="--allow-destructive"):
        bundle.apply([crd(group)], on_exists="replace")
    assert find(kube_client, *CRD, f"widgets.{group}").uid == uid
    (outcome,) = bundle.apply([crd(group)], on_exists="replace", allow_destructive=True)
    assert outcome.object.uid != uid


def test_diff_predicts_apply_changes_nothing_and_masks_secrets(bundle, live):
    bundle.apply([secret("s", same="hunter2", edited="hunter3"), secret("old", k="hunter5")])
    given = [secret("s", same="hunter2", edited="hunter4"), config_map("new", colour="red")]
    before = live("s", "Secret")

    preview = bundle.diff(given)

    text = "".join(outcome.diff for outcome in preview)
    assert "-  edited: '*** (before)'\n+  edited: '*** (after)'\n   same: '***'\n" in text
    assert "+  colour: red\n" in text
    assert "hunter" not in text
    assert base64.b64encode(b"hunter").decode() not in text
    assert (live("s", "Secret"), live("new")) == (before, None)
    assert actions(preview) == actions(bundle.apply(given))


def test_diff_works_before_the_namespace_exists(kube_client, new_namespace_name):
    home = new_namespace_name()
    preview = Bundle(kube_client, home, OWNER).diff([secret("s", k="hunter2")])
    assert actions(preview) == {home: "created", "s": "created"}
    assert "+  k: '***'" in preview[1].diff
    assert find(kube_client, "v1", "Namespace", home) is None


STEPS = [
    f"{when}_{what}" for what in ("create", "update", "delete") for when in ("before", "after")
]


def test_hooks_run_around_the_install_and_each_write(new_bundle):
    new_bundle().apply([config_map("edited", k="1"), config_map("same"), secret("dropped")])
    calls = []
    names = ["before_install", *STEPS, "after_install"]
    hooks = Hooks(**{name: lambda _, name=name: calls.append(name) for name in names})
    new_bundle(hooks=hooks).apply([secret("new"), config_map("edited", k="2"), config_map("same")])
    assert calls == names


def test_a_hooks_error_stops_the_work_and_names_the_hook(new_bundle, live):
    def refuse(ref):
        if ref.kind == "ConfigMap":
            raise RuntimeError("not today")

    given = [secret("first"), config_map("a"), config_map("b"), job("last")]
    with pytest.raises(HookError, match=r"before_create hook failed for .*not today") as raised:
        new_bundle(hooks=Hooks(before_create=refuse)).apply(given)
    assert actions(raised.value.outcomes) == {"first": "created"}
    assert (live("a"), live("b"), live("last", "Job", "batch/v1")) == (None, None, None)

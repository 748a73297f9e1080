import itertools
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import pytest

from kubeclient import UnknownKind
from kubeinstall import Bundle, Hooks, InstallError, ObjectError, WaitTimeout, list_bundles
from kubeinstall._inventory import Identity, InventoryStore
from tests.support.installing import CRD, OWNER, actions, config_map, crd, find, manifest, unique
from tests.support.waiting import eventually


@pytest.fixture
def stored(config_maps, kube_namespace):
    return lambda: config_maps.list(kube_namespace, label_selector="kubeinstall/inventory")


@pytest.fixture
def recorded(kube_client, kube_namespace):
    return lambda: {
        ref.name for s in list_bundles(kube_client, kube_namespace) for ref in s.objects
    }


def test_the_names_of_a_set_never_change():
    identity = Identity("shop", {"tier": "web", "app": "shop"})
    assert identity.manager == identity.inventory.name == "kubeinstall-76b74b256c06e3cd"
    assert identity.labels == {"app": "shop", "tier": "web", "kubeinstall/set": "76b74b256c06e3cd"}


def test_version_1_is_stored_exactly_so(new_bundle, stored, kube_namespace):
    bundle, role = new_bundle(owner={"tier": "web", "app": "shop"}), unique("reader")
    try:
        given = [config_map("a"), manifest("rbac.authorization.k8s.io/v1", "ClusterRole", role)]
        set_id = bundle.apply(given)[0].object.labels["kubeinstall/set"]
        (inventory,) = stored()
        assert inventory.name == f"kubeinstall-{set_id}"
        assert inventory.labels == {"kubeinstall/inventory": set_id}
        assert inventory["data"] == {
            "version": "1",
            "owner": '{"app":"shop","tier":"web"}',
            "objects": (
                f'{{"apiVersion":"v1","kind":"ConfigMap","namespace":"{kube_namespace}","name":"a"}}\n'
                f'{{"apiVersion":"rbac.authorization.k8s.io/v1","kind":"ClusterRole","name":"{role}"}}\n'
            ),
        }
    finally:
        bundle.purge()
    assert stored() == []


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ({"version": "2"}, "format version 2.*upgrade"),
        ({"version": None}, "damaged"),
        ({"objects": "[oops"}, "damaged"),
        ({"owner": None}, "damaged .'owner' is missing"),
    ],
)
def test_a_newer_or_damaged_inventory_is_refused(
    bundle, stored, live, config_maps, kube_namespace, data, cause
):
    bundle.apply([config_map("a")])
    config_maps.patch(stored()[0].name, {"data": data}, kube_namespace)
    try:
        for operation in (lambda: bundle.apply([config_map("b")]), bundle.purge, bundle.status):
            with pytest.raises(ObjectError, match=cause):
                operation()
    finally:  # It would fail whoever lists the sets of all namespaces.
        config_maps.delete(stored()[0].name, kube_namespace)
    assert live("a")
    assert live("b") is None


class Crash(BaseException):
    pass


def test_after_a_crash_at_any_write_the_next_run_finishes_the_job(
    bundle, kube_client, config_maps, kube_namespace, recorded
):
    def crash_at(number):
        writes = itertools.count()

        def guard():
            if next(writes) >= number:
                raise Crash

        return kube_client.add_write_guard(guard)

    bundle.apply([config_map("first")])
    for number in itertools.count():
        remove = crash_at(number)
        try:
            bundle.apply([config_map("a"), config_map("b")])
            break
        except Crash:
            pass
        finally:
            remove()
        # A different input, so that only the inventory can tell what the crashed run left.
        bundle.apply([config_map("first")])
        members = config_maps.list(kube_namespace, label_selector="app=shop")
        assert {each.name for each in members} == recorded() == {"first"}
    assert number >= 5


def test_a_write_between_reading_and_writing_the_inventory_is_not_lost(
    bundle, kube_sandbox, kube_client, kube_namespace, recorded
):
    bundle.apply([config_map("shared")])
    with kube_sandbox.client() as other:
        rivals = [Bundle(other, kube_namespace, OWNER)]

        def interfere():
            if rivals:
                theirs = [config_map("shared"), config_map("theirs")]
                with ThreadPoolExecutor(1) as pool:
                    pool.submit(rivals.pop().apply, theirs).result()

        kube_client.add_write_guard(interfere)
        bundle.apply([config_map("shared"), config_map("ours")])
    assert recorded() == {"shared", "ours", "theirs"}


def test_an_object_made_again_while_it_is_pruned_stays_recorded(
    bundle, live, kube_sandbox, kube_namespace, recorded, monkeypatch
):
    bundle.apply([config_map("a"), config_map("contested")])
    forget = InventoryStore.forget

    def rival_then_forget(store, refs):
        with kube_sandbox.client() as other:
            Bundle(other, kube_namespace, OWNER).apply([config_map("a"), config_map("contested")])
        forget(store, refs)

    monkeypatch.setattr(InventoryStore, "forget", rival_then_forget)
    bundle.apply([config_map("a")])
    assert live("contested")
    assert recorded() == {"a", "contested"}


def test_runs_at_once_leave_no_object_unrecorded(bundle, config_maps, kube_namespace, recorded):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda name: bundle.apply([config_map(name)]), "abcd"))
    members = {each.name for each in config_maps.list(kube_namespace, label_selector="app=shop")}
    assert members
    assert members <= recorded()


def test_the_same_labels_are_not_enough_to_be_pruned(
    bundle, live, config_maps, kube_namespace, recorded
):
    labels = dict(bundle.apply([config_map("remade")])[0].object.labels)
    config_maps.delete("remade", kube_namespace)
    for name in ("remade", "lookalike"):
        config_maps.create(config_map(name, {"labels": labels}), kube_namespace)

    assert actions(bundle.apply([config_map("a")])) == {"a": "created", "remade": "released"}
    assert live("remade")
    assert live("lookalike")
    assert recorded() == {"a"}


def test_an_object_swapped_just_before_its_deletion_survives(
    new_bundle, live, config_maps, kube_namespace
):
    def swap(ref):
        config_maps.delete(ref.name, kube_namespace)
        config_maps.create(config_map(ref.name, theirs="1"), kube_namespace)

    new_bundle().apply([config_map("a")])
    assert actions(new_bundle(hooks=Hooks(before_delete=swap)).purge()) == {"a": "released"}
    assert live("a")["data"] == {"theirs": "1"}


def test_an_object_that_another_set_took_over_is_not_pruned(new_bundle, live):
    first, second = new_bundle(), new_bundle(owner={"team": "other"})
    first.apply([config_map("a", k="1")])
    second.apply([config_map("a", k="1")], on_exists="update")
    assert actions(first.purge()) == {"a": "released"}
    assert live("a")


def test_a_stuck_deletion_names_the_finalizer_and_stays_recorded(
    bundle, live, config_maps, kube_namespace, recorded
):
    bundle.apply([config_map("a", {"finalizers": ["example.com/hold"]})])
    try:
        with pytest.raises(WaitTimeout, match=r"held by example\.com/hold"):
            bundle.purge(timeout=0)
        assert recorded() == {"a"}
    finally:
        config_maps.patch("a", {"metadata": {"finalizers": None}}, kube_namespace)
    assert actions(bundle.apply([config_map("a")])) == {"a": "created"}


def test_claims_and_crds_are_kept_until_the_flag_is_given(bundle, kube_client, group, recorded):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claim, name = manifest("v1", "PersistentVolumeClaim", "data", spec=spec), f"widgets.{group}"
    bundle.apply([claim, crd(group), config_map("a")], wait=False)

    assert actions(bundle.purge()) == {"data": "kept", "a": "deleted", name: "kept"}
    assert recorded() == {"data", name}
    assert actions(bundle.purge(allow_destructive=True)) == {"data": "deleted", name: "deleted"}
    assert find(kube_client, *CRD, name) is None
    assert recorded() == set()


def test_a_purge_can_take_the_namespace_that_holds_the_inventory(kube_client, new_namespace_name):
    home = new_namespace_name()
    bundle = Bundle(kube_client, home, OWNER)
    bundle.apply([config_map("a"), manifest("v1", "Namespace", home)])
    assert actions(bundle.purge()) == {"a": "deleted", home: "kept"}
    assert actions(bundle.purge(allow_destructive=True)) == {home: "deleted"}
    assert find(kube_client, "v1", "Namespace", home) is None


def test_a_namespace_or_crd_that_the_set_still_needs_is_kept(
    kube_client, new_namespace_name, group
):
    home, widget = new_namespace_name(), manifest(f"{group}/v1", "Widget", "w")
    bundle = Bundle(kube_client, home, OWNER)
    bundle.apply([widget, crd(group), manifest("v1", "Namespace", home)])
    outcomes = bundle.apply([widget], allow_destructive=True)
    assert actions(outcomes) == {"w": "unchanged", f"widgets.{group}": "kept", home: "kept"}


def test_an_object_is_found_after_its_api_version_was_retired(bundle, live, kube_client, group):
    def in_v2():
        with suppress(UnknownKind):
            return live("w", "Widget", f"{group}/v2")

    crds = kube_client.resource(*CRD)
    bundle.apply([crd(group), manifest(f"{group}/v1", "Widget", "w")])
    (v1,) = crd(group)["spec"]["versions"]
    versions = [v1 | {"served": False, "storage": False}, v1 | {"name": "v2"}]
    crds.patch(f"widgets.{group}", {"spec": {"versions": versions}})
    eventually(lambda: b'/v1"' not in kube_client.request("GET", f"/apis/{group}"))
    eventually(in_v2)
    assert {each.ref.name: each.state for each in bundle.status()}["w"] == "ready"


@pytest.mark.parametrize(
    ("namespace", "owner", "cause"),
    [
        ("ok", {}, "at least one owner"),
        ("ok", {"app": "two words"}, "invalid owner"),
        ("ok", {"kubeinstall/set": "x"}, "reserved"),
        ("Not_OK", OWNER, "not a valid namespace"),
    ],
)
def test_a_bad_name_for_a_set_is_refused(kube_client, namespace, owner, cause):
    with pytest.raises(InstallError, match=cause):
        Bundle(kube_client, namespace, owner)

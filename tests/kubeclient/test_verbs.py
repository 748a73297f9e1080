from functools import partial

import pytest

from kubeclient import (
    AlreadyExists,
    BadRequest,
    Client,
    Conflict,
    Gone,
    Invalid,
    NotFound,
    Unauthorized,
    UnknownKind,
    field_equals,
)


def config_map(name, **data):
    return {"metadata": {"name": name, "labels": {"mine": name}}, "data": data}


def test_object_is_created_read_updated_and_deleted_in_the_contexts_namespace(maps, kube_namespace):
    created = maps.create(config_map("a", v="1"))
    assert created.key == f"{kube_namespace}/a"
    assert maps.get("a") == created

    assert maps.update({**created, "data": {"v": "2"}})["data"] == {"v": "2"}
    with pytest.raises(Conflict):
        maps.update(created)
    with pytest.raises(AlreadyExists):
        maps.create(config_map("a"))

    maps.delete("a")
    with pytest.raises(NotFound, match='configmaps "a" not found'):
        maps.get("a")


def test_each_patch_strategy_changes_only_what_it_names(maps):
    maps.create(config_map("a", keep="1", drop="1"))
    maps.patch("a", {"data": {"drop": None}})
    maps.patch("a", [{"op": "add", "path": "/data/json", "value": "1"}], strategy="json")
    patched = maps.patch("a", {"data": {"strategic": "1"}}, strategy="strategic")
    assert sorted(patched["data"]) == ["json", "keep", "strategic"]
    with pytest.raises(ValueError, match="merge, json, strategic"):
        maps.patch("a", {}, strategy="other")


def test_apply_takes_another_managers_field_only_by_force(maps):
    maps.apply(config_map("a", v="1"), field_manager="one")
    with pytest.raises(Conflict) as raised:
        maps.apply(config_map("a", v="2"), field_manager="two")
    assert raised.value.causes[0].field == ".data.v"
    assert maps.apply(config_map("a", v="2"), field_manager="two", force=True)["data"] == {"v": "2"}


def test_apply_keeps_text_that_yaml_treats_specially(maps):
    text = "a\x7f \x85 \x9f \u2028 \u2029 \ufeff \uffff \x00 \\u0041 / # é 😀\n"
    assert maps.apply(config_map("a", v=text), field_manager="test")["data"]["v"] == text


def test_dry_runs_change_nothing(maps, kube_namespace):
    kept = maps.create(config_map("kept"))
    maps.create(config_map("created"), dry_run=True)
    maps.apply(config_map("applied"), field_manager="test", dry_run=True)
    maps.update({**kept, "data": {"v": "1"}}, dry_run=True)
    maps.patch("kept", {"data": {"v": "1"}}, dry_run=True)
    maps.delete("kept", dry_run=True)
    assert maps.list(kube_namespace, label_selector="mine") == [kept]


def test_delete_honours_preconditions(maps):
    created = maps.create(config_map("a"))
    for precondition in ({"uid": "another"}, {"resource_version": "1"}):
        with pytest.raises(Conflict):
            maps.delete("a", **precondition)
    maps.delete("a", uid=created.uid, resource_version=created.resource_version)
    with pytest.raises(NotFound):
        maps.delete("a")


def test_status_is_patched_through_its_subresource(kube_client, kube_namespace):
    pods = kube_client.resource("v1", "Pod")
    spec = {"schedulerName": "nobody", "containers": [{"name": "c", "image": "i"}]}
    pod = pods.create({"metadata": {"name": "p"}, "spec": spec}, kube_namespace)
    patched = pods.patch_status("p", {"message": "hello"}, kube_namespace)
    assert patched.to_model().status.message == "hello"
    with pytest.raises(Conflict):
        pods.patch_status("p", {}, kube_namespace, resource_version=pod.resource_version)


def test_refusals_name_the_field(maps):
    with pytest.raises(Invalid) as raised:
        maps.create({"metadata": {"name": "Not Valid"}})
    assert (raised.value.code, raised.value.causes[0].field) == (422, "metadata.name")
    with pytest.raises(BadRequest, match='unknown field "dada"'):
        maps.create({"metadata": {"name": "a"}, "dada": {}}, field_validation="Strict")
    misspelt = {**maps.create(config_map("a")), "dada": {}}
    for write in (maps.update, partial(maps.patch, "a")):
        with pytest.raises((BadRequest, Invalid), match='unknown field "dada"'):
            write(misspelt, field_validation="Strict")


def test_pages_are_one_snapshot(maps, kube_namespace):
    for name in "abc":
        maps.create(config_map(name))
    pages = maps.pages(kube_namespace, label_selector="mine", page_size=2)
    first = next(pages)
    maps.delete("c")
    [second] = pages
    assert [obj.name for obj in first + second] == ["a", "b", "c"]
    assert first.resource_version == second.resource_version
    assert (first[0].api_version, first[0].kind) == ("v1", "ConfigMap")


def test_list_starts_over_when_its_continue_token_expires(
    kube_sandbox, kube_client, kube_namespace
):
    maps = kube_client.resource("v1", "ConfigMap")
    for name in "abc":
        maps.create(config_map(name), kube_namespace)
    codes = []

    def expire_after_the_first_page(verb, code, seconds):
        codes.append(code)
        if len(codes) == 1:
            maps.delete("a", kube_namespace)
            kube_sandbox.compact()

    kube_client.add_observer(expire_after_the_first_page)
    listed = maps.list(kube_namespace, label_selector="mine", page_size=1)
    assert [obj.name for obj in listed] == ["b", "c"]
    assert codes[codes.index(410) :] == [410, 200]


def test_watch_gives_the_changes_after_a_version_and_ends_at_its_timeout(maps, kube_namespace):
    start = maps.create(config_map("a")).resource_version
    maps.patch("a", {"data": {"v": "2"}})
    maps.delete("a")
    options = {"resource_version": start, "label_selector": "mine"}
    with maps.watch(kube_namespace, **options) as watch:
        changes = (event.type for event in watch if event.type != "BOOKMARK")
        assert [next(changes), next(changes)] == ["MODIFIED", "DELETED"]
    quiet = maps.watch(kube_namespace, label_selector="absent", timeout_seconds=1)
    assert {event.type for event in quiet} <= {"BOOKMARK"}


def test_watch_from_an_expired_version_raises_gone(kube_sandbox, maps, kube_namespace):
    start = maps.create(config_map("a")).resource_version
    maps.create(config_map("b"))
    maps.create(config_map("c"))
    kube_sandbox.compact()
    with pytest.raises(Gone):
        list(maps.watch(kube_namespace, resource_version=start))


@pytest.mark.parametrize("name", ["a b?watch=true#c", "system:a,b=c\\d", "é+&"])
def test_odd_names_stay_names_in_paths_and_selectors(kube_client, kube_namespace, name):
    roles = kube_client.resource("rbac.authorization.k8s.io/v1", "Role")
    roles.create({"metadata": {"name": name}}, kube_namespace)
    assert roles.get(name, kube_namespace).name == name
    listed = roles.list(kube_namespace, field_selector=field_equals("metadata.name", name))
    assert [role.name for role in listed] == [name]


@pytest.mark.parametrize("name", ["", ".", "..", "../secrets/a", "a%2Fb"])
def test_name_that_would_change_the_path_is_refused_unsent(server, name):
    with pytest.raises(BadRequest, match="not a valid name"):
        server.client().resource("v1", "ConfigMap").delete(name)
    assert server.requests == []


def test_discovery_describes_kinds_and_names_missing_ones(kube_client):
    nodes = kube_client.resource("v1", "Node")
    assert (nodes.plural, nodes.namespaced, "watch" in nodes.verbs) == ("nodes", False, True)
    for api_version in ("v1", "nothing.example.com/v1"):
        with pytest.raises(UnknownKind, match="no kind 'Nothing'"):
            kube_client.resource(api_version, "Nothing")


def test_rejected_token_is_not_quoted(kube_sandbox):
    with (
        Client.from_config(kube_sandbox.write_kubeconfig(token="s3cret")) as client,
        pytest.raises(Unauthorized, match="rejected the credentials") as raised,
    ):
        client.resource("v1", "Pod")
    assert "s3cret" not in repr(raised.value)


@pytest.mark.parametrize(
    "write",
    [
        lambda maps, body, **options: maps.create(body, **options),
        lambda maps, body, **options: maps.update(body, **options),
        lambda maps, body, **options: maps.apply(body, field_manager="me", **options),
        lambda maps, body, **options: maps.patch("a", body, **options),
        lambda maps, body, **options: maps.patch_status("a", body, **options),
    ],
    ids=["create", "update", "apply", "patch", "patch_status"],
)
def test_misspelt_option_raises_before_anything_is_sent(server, write):
    with server.client() as client, pytest.raises(TypeError, match="dryrun"):
        write(client.resource("v1", "ConfigMap"), {"metadata": {"name": "a"}}, dryrun=True)
    assert server.requests == []

"""Writes and reads that would lose data in silence, and objects that are too large."""

import dataclasses
import json
import warnings

import msgspec
import pytest
from kubernetes import client as models
from structlog.testing import capture_logs

from kubeclient import ApiError, BadRequest, NotFound, Object, ServerError, TransportError
from tests.support.scripted import answer, hang_up, item

MIB = 1024 * 1024
POD_SPEC = {"schedulerName": "nobody", "containers": [{"name": "c", "image": "i"}]}


def labelled(obj):
    body = obj.to_dict()
    body["metadata"]["labels"] = {"seen": "yes"}
    return body


@pytest.mark.parametrize(
    "write",
    [
        lambda api, partial: api.update(partial),
        lambda api, partial: api.update(labelled(partial)),
        lambda api, partial: api.update(labelled(partial) | {"type": "Opaque"}),
        lambda api, partial: api.update(
            labelled(partial) | {"type": api.get(partial.name, partial.namespace).to_dict()["type"]}
        ),
        lambda api, partial: api.update({**partial, "type": "Opaque", "data": {"new": ""}}),
        lambda api, partial: api.update(json.loads(partial.to_json()) | {"data": None}),
        lambda api, partial: api.update(Object.from_dict(labelled(partial)), dry_run=True),
        lambda api, partial: api.apply(labelled(partial), field_manager="owner"),
    ],
)
def test_metadata_only_object_cannot_replace_the_whole(kube_client, kube_namespace, write):
    secrets = kube_client.resource("v1", "Secret")
    body = {"metadata": {"name": "s"}, "data": {"password": "czNjcmV0"}}
    whole = secrets.apply(body, kube_namespace, field_manager="owner")
    [partial] = secrets.list(kube_namespace, metadata_only=True, managed_fields=False)
    with pytest.raises(BadRequest, match=rf"Secret {whole.key} has only metadata.*data.*patch"):
        write(kube_client.fork().resource("v1", "Secret"), partial)
    assert secrets.get("s", kube_namespace) == whole
    assert secrets.patch("s", labelled(partial), kube_namespace)["data"] == body["data"]


def test_watched_metadata_can_carry_a_status_but_not_erase_one(kube_client, kube_namespace):
    pods = kube_client.resource("v1", "Pod")
    start = pods.list(kube_namespace).resource_version
    pods.create({"metadata": {"name": "p"}, "spec": POD_SPEC}, kube_namespace)
    with pods.watch(kube_namespace, resource_version=start, metadata_only=True) as watch:
        partial = next(event.object for event in watch if event.type == "ADDED")
    with pytest.raises(BadRequest, match="only metadata"):
        pods.update(partial, subresource="status")
    body = {**partial, "status": {"message": "hello"}}
    with pytest.raises(BadRequest, match="only metadata"):
        pods.update(body)
    with pytest.raises(BadRequest, match=r"lacks the stored status\.phase"):
        pods.update(body, subresource="status")
    body["status"] |= {"phase": "Pending", "qosClass": "BestEffort"}
    assert pods.update(body, subresource="status")["status"]["message"] == "hello"


def test_object_can_still_be_emptied_or_labelled_on_purpose(maps, kube_namespace):
    body = {"metadata": {"name": "a"}, "data": {"v": "1"}}
    assert "data" not in maps.update({"metadata": maps.create(body)["metadata"]})

    maps.list(kube_namespace, metadata_only=True)
    assert maps.update(labelled(maps.get("a"))).labels == {"seen": "yes"}
    maps.update(body)
    assert "data" in maps.apply({"metadata": {"name": "a", "labels": {}}}, field_manager="other")
    assert "data" not in maps.update(body | {"data": {}})
    with pytest.raises(NotFound):
        maps.update({"metadata": {"name": "absent"}})


def test_warnings_are_kubectls_and_are_logged_once_unless_handled(
    kube_sandbox, kube_client, kube_namespace
):
    pods = kube_client.resource("v1", "Pod")
    containers = [models.V1Container(name="c", image="i")]
    spec = models.V1PodSpec(node_name="n", containers=containers)
    model = models.V1Pod(metadata=models.V1ObjectMeta(name="p"), spec=spec)
    body = model.to_dict() | {"apiVersion": "v1", "kind": "Pod", 'é, "\\': 1}

    right = models.ApiClient().sanitize_for_serialization(model)

    def create(body):
        return pods.create(body, kube_namespace, dry_run=True)

    with capture_logs() as logs:
        handled = []
        remove = kube_client.add_warning_handler(handled.append)
        create(body)
        remove()
        assert [line for line in logs if "warning" in line] == []
        create(body)
        create(body)
        assert create(right)["spec"]["nodeName"] == "n"
    assert [line["warning"] for line in logs if "warning" in line] == handled
    assert 'unknown field "spec.node_name"' in handled

    flags = ["-n", kube_namespace, "--dry-run=server", "--validate=warn", "-f", "-"]
    shown = kube_sandbox.kubectl("create", *flags, input=json.dumps(body)).stderr.splitlines()
    assert sorted(shown) == sorted(f"Warning: {text}" for text in handled)


def test_warnings_of_a_refusal_reach_every_handler_even_if_a_proxy_joined_them(server):
    header = '299 - "a, 299 - \\"b\\"" "Sat, 25 Aug 2012 23:34:45 GMT", 110 - "stale", 299 x "c"'
    server.default = answer({}, 404, {"Warning": header})
    client, handled = server.client(), []
    client.add_warning_handler(lambda _: 1 / 0)
    client.add_warning_handler(handled.append)
    with pytest.raises(NotFound):
        client.request("GET", "/a")
    assert handled == ['a, 299 - "b"', "c"]


def test_edit_that_was_lost_is_pointed_out_at_the_write(maps):
    obj = maps.create({"metadata": {"name": "a"}, "data": {"v": "1"}})
    obj["data"]["v"] = "2"
    with pytest.warns(UserWarning, match=r"written back unchanged.*to_dict") as caught:
        maps.update(obj)
    assert caught[0].filename == __file__

    with warnings.catch_warnings(action="error", category=UserWarning):
        maps.update(obj.to_dict())
        edited = Object.from_dict({**obj, "data": {"v": "2"}})
        maps.update(edited, dry_run=True)
        assert maps.update(edited)["data"] == {"v": "2"}


@dataclasses.dataclass
class Address:
    pod_ip: str = ""
    more: "list[Address] | None" = None


class Holder(msgspec.Struct):
    status: dict[str, Address]


def test_view_says_when_it_misses_a_field_by_its_spelling():
    with pytest.warns(UserWarning, match=r"'pod_ip'.*'podIP'.*rename") as caught:
        assert (
            Object.from_dict({"status": {"a": {"podIP": "x"}}}).view(Holder).status["a"]
            == Address()
        )
    assert caught[0].filename == __file__

    with warnings.catch_warnings(action="error", category=UserWarning):
        for address in ({}, {"pod_ip": "x", "podIP": "y"}):
            Object.from_dict({"status": {"a": address}}).view(Holder)


@pytest.mark.parametrize("mib", [4, 8, 24])
def test_body_beyond_the_servers_limit_names_the_object_and_the_limit(maps, mib):
    body = {"metadata": {"name": "big"}, "data": {"v": "x" * mib * MIB}}
    for write in (maps.create, lambda body: maps.apply(body, field_manager="test")):
        with pytest.raises(ApiError, match=rf"ConfigMap 'big' .* {mib}\.0 MiB.* 3145728") as raised:
            write(body)
        assert raised.value.code == 413
    maps.create({"metadata": {"name": "small"}})


@pytest.mark.parametrize("mib", [1.7, 2.5])
def test_object_beyond_etcds_limit_is_named(kube_client, kube_namespace, mib):
    container = {"name": "c", "image": "i", "args": ["x" * int(mib * MIB)]}
    body = {"metadata": {"name": "big"}, "spec": {"containers": [container]}}
    with pytest.raises(ServerError, match=r"Pod 'big' is too large for etcd.* 1\.5 MiB"):
        kube_client.resource("v1", "Pod").create(body, kube_namespace)


def test_large_write_whose_answer_is_lost_still_names_the_limit(server):
    server.default = hang_up
    with pytest.raises(TransportError, match=r"ConfigMap 'a'.* 3 MiB.*lost the connection"):
        server.client().resource("v1", "ConfigMap").create(item("a", data="x" * 4 * MIB))

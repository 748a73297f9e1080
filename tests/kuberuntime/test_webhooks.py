"""Webhooks, called by the real API server."""

import base64
from contextlib import contextmanager

import jsonpatch
import msgspec
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from structlog.testing import capture_logs

from kubeclient import BadRequest, Forbidden, ServerError, TypedObject, custom_resource
from kuberuntime import (
    Denied,
    LeaderElection,
    Manager,
    ManagerError,
    WebhookServer,
    admission_request,
)
from kubesandbox import SandboxError
from tests.support.runtime import OURS, Calls, config_map
from tests.support.settings import Settings


@pytest.fixture
def server(kube_sandbox):
    return WebhookServer(listen="127.0.0.1:0", cert_dir=kube_sandbox.cert_dir)


@pytest.fixture
def manager(client, server):
    return Manager(client, name="guard", namespace=client.namespace, webhooks=server)


@pytest.fixture
def called(kube_sandbox):
    @contextmanager
    def called(manager):
        with manager, kube_sandbox.webhooks(manager):
            yield

    return called


def deny(obj, old):
    raise Denied("not today")


def test_server_stores_what_the_mutating_handler_returns(manager, called, config_maps):
    def edit(body):
        body["metadata"]["annotations"]["example.com/a"] = "é"
        body["data"] = {"kept": body["data"]["kept"], "new": "3"}
        return body

    manager.mutate("v1", "ConfigMap", edit)
    with called(manager):
        stored = config_maps.create(
            config_map("a", {"kept": "1", "dropped": "2"}, annotations={"example.com/a": ""})
        )
    assert stored["data"] == {"kept": "1", "new": "3"}
    assert stored.annotations == {"example.com/a": "é"}


class Container(msgspec.Struct):
    name: str
    image: str


class PodSpec(msgspec.Struct):
    containers: list[Container]


@custom_resource("v1", plural="pods")
class Pod(TypedObject):
    spec: PodSpec


@pytest.mark.parametrize("anew", [False, True], ids=["edited", "built anew"])
def test_typed_patch_keeps_the_fields_that_the_class_lacks(manager, called, client, anew):
    async def add_proxy(pod):
        if anew:
            containers = [Container(each.name, each.image) for each in pod.spec.containers]
            pod = Pod(metadata=pod.metadata, spec=PodSpec(containers))
        pod.spec.containers[0].image += ":1"
        pod.spec.containers.insert(0, Container("proxy", "proxy"))
        return pod

    manager.mutate(Pod, add_proxy, operations=["CREATE"])
    main = {"name": "main", "image": "web", "args": ["--serve"]}
    body = {"metadata": {"name": "a"}, "spec": {"hostname": "shop", "containers": [main]}}
    with called(manager):
        spec = client.resource("v1", "Pod").create(body, dry_run=True)["spec"]
    assert spec["hostname"] == "shop"
    assert [(each["image"], each.get("args")) for each in spec["containers"]] == [
        ("proxy", None),
        ("web:1", ["--serve"]),
    ]


def test_validating_handler_sees_each_operation_and_who_sent_it(manager, called, config_maps):
    seen = []

    def check(obj, old):
        request = admission_request()
        assert (request.username, "system:masters" in request.groups) == ("admin", True)
        seen.append((request.operation, request.dry_run, obj["data"], old and old["data"]))

    manager.validate("v1", "ConfigMap", check, operations=["CREATE", "UPDATE", "DELETE"])
    with called(manager):
        config_maps.create(config_map("a", {"n": "1"}))
        config_maps.patch("a", {"data": {"n": "2"}}, dry_run=True)
        config_maps.delete("a")
    assert seen == [
        ("CREATE", False, {"n": "1"}, None),
        ("UPDATE", True, {"n": "2"}, {"n": "1"}),
        ("DELETE", False, {"n": "1"}, {"n": "1"}),
    ]
    with pytest.raises(RuntimeError, match="only in a webhook's handler"):
        admission_request()


def test_sender_gets_the_denial_and_the_warnings(manager, called, client, config_maps):
    async def check(obj, old):
        admission_request().warn(f"{obj.name} is\ndeprecated")
        if obj.name == "b":
            raise Denied("b is «reserved»")

    warnings = []
    client.add_warning_handler(warnings.append)
    manager.validate("v1", "ConfigMap", check)
    with called(manager):
        config_maps.create(config_map("a"))
        with pytest.raises(Forbidden, match=r"configmap.v1.core.* denied .*: b is «reserved»"):
            config_maps.create(config_map("b"))
    assert warnings == ["a is deprecated", "b is deprecated"]


def test_handler_that_fails_or_breaks_its_contract_denies(manager, called, config_maps):
    cases = {
        "raises": (manager.validate, lambda obj, old: 1 / 0, "failed with ZeroDivisionError"),
        "false": (manager.validate, lambda obj, old: False, "None or raises Denied; got bool"),
        "none": (manager.mutate, lambda obj: None, "must return the object, not NoneType"),
    }
    for name, (add, handler, _) in cases.items():
        # Ignore is for a webhook that gives no answer, and these do.
        add("v1", "ConfigMap", handler, name=name, label_selector=name, failure_policy="Ignore")
    with called(manager):
        for name, (_, _, message) in cases.items():
            with pytest.raises(ServerError, match=message):
                config_maps.create(config_map(name, labels={name: ""}))
    labels = {"webhook": "/validate--v1-raises"}
    assert manager.registry.get_sample_value("controller_runtime_webhook_panics_total", labels) == 1


def test_error_that_quotes_a_secret_reaches_neither_the_log_nor_the_sender(manager, called, client):
    def parse_pin(obj, old):
        int(base64.b64decode(obj["data"]["pin"]))

    manager.validate("v1", "Secret", parse_pin)
    secret = {"metadata": {"name": "a"}, "stringData": {"pin": "hunter2"}}
    with called(manager), capture_logs() as logs, pytest.raises(ServerError) as refusal:
        client.resource("v1", "Secret").create(secret)
    assert "in parse_pin" in str(logs)
    assert "ValueError" in str(logs)
    assert "hunter2" not in f"{logs} {refusal.value}"


def test_object_that_does_not_fit_is_refused_but_a_stored_one_can_be_repaired(
    manager, called, config_maps
):
    olds = []
    config_maps.create(config_map("stored", {"size": "huge"}))
    manager.validate(Settings, lambda obj, old: olds.append(old and old.data.size))
    with called(manager):
        with pytest.raises(BadRequest, match=r"does not fit the class Settings.*\$.data.size"):
            config_maps.create(config_map("new", {"size": "huge"}))
        for size in "12":
            config_maps.patch("stored", {"data": {"size": size}})
    assert olds == ["1", "1"]


def test_standby_serves_its_own_namespaces_and_labels_for_the_length_of_the_block(
    kube_sandbox, kube_client, client, server
):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 3000}
    leases = client.resource("coordination.k8s.io/v1", "Lease")
    leases.create({"metadata": {"name": "lock"}, "spec": spec})
    election = LeaderElection(client.namespace, "lock")
    manager = Manager(client, namespace=client.namespace, leader_election=election, webhooks=server)
    manager.validate("v1", "ConfigMap", deny, label_selector=OURS)
    config_maps = kube_client.resource("v1", "ConfigMap")
    with manager:
        with kube_sandbox.webhooks(manager):
            with pytest.raises(Forbidden, match="not today"):
                config_maps.create(config_map("a"), client.namespace)
            config_maps.create(config_map("a"), "default", dry_run=True)
            config_maps.create(config_map("unlabelled", labels={}), client.namespace)
        config_maps.create(config_map("a"), client.namespace)
        assert not manager.is_leader


def test_workers_last_write_still_passes_the_webhook(kube_sandbox, manager, config_maps):
    began = Calls()

    def last_write():
        began(None)
        manager.stopping.wait(60)
        began(config_maps.create(config_map("last"))["data"])

    manager.mutate("v1", "ConfigMap", lambda body: body | {"data": {"seen": "yes"}})
    manager.add_task(last_write)
    with manager, kube_sandbox.webhooks(manager):
        began.next()
        manager.stop()
    assert began.next() == {"seen": "yes"}


def test_configurations_for_a_service_are_valid(kube_sandbox, manager, client):
    manager.mutate("apps/v1", "Deployment", dict, failure_policy="Ignore", timeout=3)
    manager.validate(Settings, deny)
    service = {"namespace": "ops", "name": "guard", "port": 9443}
    bundle = kube_sandbox.ca_file.read_text()
    mutating, validating = (
        client.resource(each["apiVersion"], each["kind"]).create(each, dry_run=True)["webhooks"][0]
        for each in manager.webhook_configurations(service=service, ca_bundle=bundle)
    )
    assert mutating["clientConfig"]["service"] == service | {"path": "/mutate-apps-v1-deployment"}
    assert (mutating["failurePolicy"], mutating["timeoutSeconds"]) == ("Ignore", 3)
    assert validating["rules"][0]["resources"] == ["configmaps"]
    assert base64.b64decode(validating["clientConfig"]["caBundle"]).decode() == bundle


def test_mistakes_in_wiring_are_named(kube_sandbox, manager, client):
    def refused(message, function, *arguments, **options):
        with pytest.raises((ValueError, ManagerError, SandboxError), match=message):
            function(*arguments, **options)

    manager.validate(Settings, deny)
    refused("pass another name=", manager.validate, "v1", "ConfigMap", deny)
    refused("operations must be", manager.mutate, Settings, dict, operations=["DELETE"])
    refused("name takes a-z", manager.mutate, Settings, dict, name="a/b")
    refused("from 1 to 30", manager.mutate, Settings, dict, timeout=60)
    refused("'Fail' or 'Ignore'", manager.mutate, Settings, dict, failure_policy="fail")
    refused(r"needs Manager\(\.\.\., webhooks=", Manager(client).mutate, Settings, dict)
    refused("start a manager", kube_sandbox.webhooks(manager).__enter__)
    configure, url = manager.webhook_configurations, "https://127.0.0.1"
    with_key = b"".join(file.read_bytes() for file in kube_sandbox.cert_dir.iterdir())
    refused("either url= or service=", configure)
    refused("only an https://", configure, url="http://127.0.0.1")
    refused("dict of namespace, name", configure, service="ops/guard")
    refused("not a path", configure, url=url, ca_bundle="ca.crt")
    refused("holds a private key", configure, url=url, ca_bundle=with_key)


_JSON = st.recursive(
    st.sampled_from([None, True, False, 0, 1, "", "a"]),
    lambda inner: (
        st.lists(inner, max_size=4)
        | st.dictionaries(st.sampled_from(["a", "0", "a/b", "~1"]), inner, max_size=3)
    ),
    max_leaves=6,
)


@given(_JSON, _JSON)
@example([1], [True])
@example({"a": [{}, [], 0], "b": []}, {"a": [0, [{}]], "b": [None]})
def test_installed_jsonpatch_turns_the_old_document_into_the_new(old, new):
    old, new = {"spec": old}, {"spec": new}
    patched = jsonpatch.make_patch(old, new).apply(old)
    assert msgspec.json.encode(patched, order="sorted") == msgspec.json.encode(new, order="sorted")
    assert jsonpatch.make_patch(new, patched).patch == []

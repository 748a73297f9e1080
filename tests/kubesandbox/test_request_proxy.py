import gzip
import http.client
import json
import queue
import ssl
import threading
from contextlib import closing
from urllib.parse import urlsplit

import pytest

from kubeclient import AlreadyExists, Client, Unauthorized
from kubesandbox import ProxiedRequest, RequestProxy
from kubesandbox._request_proxy import Message
from kubesandbox._request_proxy._requests import classify
from tests.support.waiting import eventually


@pytest.fixture
def proxy(kube_sandbox):
    with RequestProxy(kube_sandbox) as proxy:
        yield proxy


@pytest.fixture
def client(proxy):
    with Client.from_config(proxy.kubeconfig) as client:
        yield client


@pytest.fixture
def send(kube_sandbox, proxy):
    """Returns a function that makes a request on one bare connection."""
    tls = ssl.create_default_context(cafile=kube_sandbox.ca_file)
    address = urlsplit(proxy.server).netloc
    with closing(http.client.HTTPSConnection(address, timeout=60, context=tls)) as connection:

        def send(method, path, body=None, **headers):
            headers = {name.replace("_", "-"): value for name, value in headers.items()}
            headers["Authorization"] = f"Bearer {kube_sandbox.token}"
            connection.request(method, path, body, headers)
            return connection.getresponse()

        yield send


def named(name):
    return {"metadata": {"name": name}}


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("GET /apis/apps/v1", None),
        ("GET /openapi/v3/apis/apps/v1", None),
        ("GET /api/v1/pods?watch=false", ("list", "pods")),
        ("GET /api/v1/namespaces/a/pods?watch=1", ("watch", "pods", "a")),
        ("GET /api/v1/watch/namespaces/a/pods/b", ("watch", "pods", "a", "b")),
        ("GET /api/v1/namespaces/a", ("get", "namespaces", "", "a")),
        ("PUT /api/v1/namespaces/a/finalize", ("update", "namespaces/finalize", "", "a")),
        ("POST /api/v1/namespaces/a/pods/b/eviction", ("create", "pods/eviction", "a", "b")),
        ("PATCH /apis/x.io/v2/ys/a%3Ab/status", ("patch", "ys/status", "", "a:b", 0, "x.io/v2")),
        ("DELETE /api/v1/nodes?dryRun=All", ("deletecollection", "nodes", "", "", 0, "v1", True)),
    ],
)
def test_request_is_named_as_the_server_names_it(line, expected):
    request = classify(Message(*line.split(), http.client.HTTPMessage()))
    assert request == (expected and ProxiedRequest(*expected))


def test_every_verb_is_recorded_with_its_object_and_code(proxy, client, kube_namespace):
    maps = client.resource("v1", "ConfigMap")
    made = maps.create({"metadata": {"generateName": "a-"}}, kube_namespace).name
    with pytest.raises(AlreadyExists):
        maps.create(named(made), kube_namespace)
    maps.update(maps.get(made, kube_namespace).to_dict() | {"data": {"a": "a"}})
    maps.patch(made, {"data": {"a": "b"}}, kube_namespace)
    maps.apply(named("b"), kube_namespace, field_manager="test")
    maps.delete("b", kube_namespace, dry_run=True)
    maps.delete_collection(kube_namespace, everything=True)
    assert maps.list(kube_namespace) == []

    assert {(r.resource, r.namespace) for r in proxy.requests} == {("configmaps", kube_namespace)}
    assert [(r.verb, r.name, r.code, r.dry_run) for r in proxy.requests] == [
        ("create", made, 201, False),
        ("create", made, 409, False),
        ("get", made, 200, False),
        ("update", made, 200, False),
        ("patch", made, 200, False),
        ("apply", "b", 201, False),
        ("delete", "b", 200, True),
        ("deletecollection", "", 200, False),
        ("list", "", 200, False),
    ]


def test_proxy_adds_no_credentials(kube_sandbox, proxy):
    kubeconfig = kube_sandbox.write_kubeconfig(server=proxy.server, token="wrong")
    with Client.from_config(kubeconfig) as client, pytest.raises(Unauthorized):
        client.request("GET", "/api/v1/nodes")


def test_held_watches_deliver_in_order_afterwards_while_others_flow(proxy, client, kube_namespace):
    maps, secrets = (client.resource("v1", kind) for kind in ("ConfigMap", "Secret"))
    seen, now = queue.Queue(), secrets.list(kube_namespace).resource_version

    def follow(watch):
        thread = threading.Thread(
            target=lambda: [seen.put(e.object.name) for e in watch if e.type == "ADDED"]
        )
        thread.start()
        return thread

    with (
        maps.watch(kube_namespace, resource_version=now) as old,
        secrets.watch(kube_namespace, resource_version=now) as other,
    ):
        threads = [follow(old), follow(other)]
        with proxy.watches_held("configmaps"):
            new = maps.watch(kube_namespace, resource_version=now, field_selector="metadata.name=a")
            for name in "abc":
                maps.create(named(name), kube_namespace)
            eventually(lambda: sum(bool(stream._waiting) for stream in list(proxy._streams)) == 2)
            secrets.create(named("secret"), kube_namespace)
            assert seen.get(timeout=60) == "secret"
            assert seen.empty()
        assert [seen.get(timeout=60) for _ in "abc"] == ["a", "b", "c"]
        assert next(e.object.name for e in new if e.type == "ADDED") == "a"
        new.close()
    for thread in threads:
        thread.join()


def test_watch_that_ends_while_held_keeps_its_events(proxy, client, send, kube_namespace):
    client.resource("v1", "ConfigMap").create(named("a"), kube_namespace)
    with proxy.watches_held():
        watch = send(
            "GET", f"/api/v1/namespaces/{kube_namespace}/configmaps?watch&timeoutSeconds=1"
        )
        eventually(lambda: any(b"" in list(stream._waiting) for stream in list(proxy._streams)))
    assert json.loads(watch.read())["object"]["metadata"]["name"] == "a"


def test_kind_in_place_of_a_plural_is_refused(proxy):
    with pytest.raises(ValueError, match="plural"), proxy.watches_held("ConfigMap"):
        pass


def test_kubectl_works_through_it(kube_sandbox, proxy, kube_namespace):
    flags = "--kubeconfig", proxy.kubeconfig, "--namespace", kube_namespace
    kube_sandbox.kubectl(*flags, "create", "configmap", "a", "--from-literal=b=c")
    kube_sandbox.kubectl(*flags, "wait", "configmap/a", "--for=jsonpath={.data.b}=c")

    assert ProxiedRequest("create", "configmaps", kube_namespace, "a", 201) in proxy.requests


def test_chunked_request_and_gzip_answer_pass(proxy, send, kube_namespace):
    body = json.dumps({"metadata": {"generateName": "a-"}, "data": {"b": "c" * 200_000}}).encode()
    response = send(
        "POST",
        f"/api/v1/namespaces/{kube_namespace}/configmaps",
        iter([body[:10], body[10:]]),
        Content_Type="application/json",
        Accept="application/vnd.kubernetes.protobuf, */*",
        Accept_Encoding="gzip",
    )
    made = json.loads(gzip.decompress(response.read()))
    assert len(made["data"]["b"]) == 200_000
    assert [each.name for each in proxy.requests] == [made["metadata"]["name"]]


def test_upgrade_is_refused_with_the_reason(send):
    response = send("GET", "/api/v1/namespaces/a/pods/b/exec", Upgrade="websocket")
    assert response.status == 501
    assert "does not carry exec" in json.loads(response.read())["message"]


def test_close_ends_every_thread_even_with_a_watch_held(kube_sandbox, proxy, send):
    with proxy.watches_held():
        assert send("GET", "/api/v1/namespaces?watch=true").status == 200
        proxy.close()

    assert [t.name for t in threading.enumerate() if t.name.startswith("request-proxy")] == []

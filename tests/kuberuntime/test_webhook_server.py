"""The webhooks' HTTPS server, with clients that the API server never is."""

import asyncio
import http.client
import json
import socket
import ssl
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import pytest

from kuberuntime import Manager, ManagerError, WebhookServer
from tests.support.runtime import Calls, config_map
from tests.support.waiting import eventually

PATH = "/validate--v1-configmap"


def review(**changes):
    kind = {"group": "", "version": "v1", "kind": "ConfigMap"}
    request = {"uid": "7", "kind": kind, "operation": "CREATE", "object": config_map("a")}
    head = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    return json.dumps(head | {"request": request | changes}).encode()


def issue(folder):
    """Puts a new certificate for loopback into the folder."""
    command = "openssl req -x509 -nodes -days 2 -newkey ec -pkeyopt ec_paramgen_curve:P-256"
    command += " -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -keyout tls.key -out tls.crt"
    folder.mkdir()
    subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


def serving(client, cert_dir, check=lambda obj, old: None, **options):
    manager = Manager(client, webhooks=WebhookServer(listen="127.0.0.1:0", cert_dir=cert_dir))
    manager.validate("v1", "ConfigMap", check, **options)
    return manager


def connect(manager, cert_dir):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cert_dir / "tls.crt")
    return closing(
        http.client.HTTPSConnection("127.0.0.1", manager.webhook_port, timeout=60, context=context)
    )


def send(connection, body=None, method="POST", path=PATH, content_type="application/json"):
    connection.request(method, path, body or review(), {"Content-Type": content_type})
    response = connection.getresponse()
    return response.status, response.read().decode()


def sample(manager, name, **labels):
    return manager.registry.get_sample_value(name, labels)


@pytest.fixture
def certs(tmp_path):
    return issue(tmp_path / "first")


def test_request_that_is_no_review_gets_a_refusal_that_says_why(kube_client, certs):
    cases = [
        ({"body": b"{"}, 400, "not an AdmissionReview"),
        ({"body": b'{"kind": "\xff"}'}, 400, "not an AdmissionReview"),
        ({"body": review().replace(b"{}", b"[" * 100_000)}, 400, "not an AdmissionReview"),
        ({"body": review(uid=7)}, 400, "$.request.uid"),
        ({"body": review(object={"metadata": {"name": 1}})}, 400, "metadata is malformed"),
        ({"body": review(object=None)}, 400, "has no object"),
        ({"body": review(kind={"version": "v1", "kind": "Pod"})}, 400, "only ConfigMap in v1"),
        ({"body": review(operation="DELETE")}, 400, "only CREATE and UPDATE"),
        ({"path": "/other"}, 404, f"try {PATH}"),
        ({"method": "GET"}, 405, "POST"),
        ({"body": iter([review()])}, 411, "Content-Length"),
        ({"body": review().ljust(7 * 2**20 + 1)}, 413, "limit of 7 MiB"),
        ({"content_type": "text/plain"}, 415, "application/json"),
        ({"body": review().ljust(7 * 2**20)}, 200, '"allowed":true'),
    ]
    with serving(kube_client, certs) as manager, connect(manager, certs) as connection:
        for request, code, why in cases:
            status, text = send(connection, **request)
            assert (status, why in text) == (code, True), text
    requests = "controller_runtime_webhook_requests_total"
    counts = [sample(manager, requests, webhook=PATH, code=code) for code in ("200", "400", "413")]
    assert counts == [1, 8, 1]


def test_idle_and_slow_clients_stop_no_other_and_do_not_outlive_the_manager(kube_client, certs):
    began, release = Calls(), Calls()

    def check(obj, old):
        if obj.name == "patient":
            began(None)
            release.next()

    before = set(threading.enumerate())
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        with serving(kube_client, certs, check) as manager:
            patient, slow, quick = (stack.enter_context(connect(manager, certs)) for _ in range(3))
            answer = pool.submit(send, patient, review(object=config_map("patient")))
            began.next()
            slow.request(
                "POST", PATH, b"{", {"Content-Length": "99", "Content-Type": "application/json"}
            )
            address = ("127.0.0.1", manager.webhook_port)
            idle = [stack.enter_context(socket.create_connection(address, 60)) for _ in range(270)]
            assert send(quick)[0] == 200
            assert idle[0].recv(1) == b""
            assert (
                sample(manager, "controller_runtime_webhook_requests_in_flight", webhook=PATH) == 1
            )
            release(None)
            assert answer.result()[0] == 200
        left = set(threading.enumerate()) - before
        assert [thread.name for thread in left if thread.name.startswith("webhooks")] == []


def test_coroutine_that_outlasts_the_timeout_is_cancelled_and_denies(kube_client, certs):
    running = set()

    async def hang(obj, old):
        running.add(obj.name)
        try:
            await asyncio.Future()
        finally:
            running.clear()

    with serving(kube_client, certs, hang, timeout=1) as manager, connect(manager, certs) as https:
        response = json.loads(send(https)[1])["response"]
        assert (response["allowed"], response["uid"]) == (False, "7")
        assert "TimeoutError" in response["status"]["message"]
        eventually(lambda: not running)


def test_review_under_way_is_answered_before_the_server_stops(kube_client, certs):
    def refuses_connections():
        try:
            socket.create_connection(("127.0.0.1", manager.webhook_port), 60).close()
        except ConnectionError:
            return True

    def check(obj, old):
        manager.stop()
        eventually(refuses_connections)

    with serving(kube_client, certs, check) as manager, connect(manager, certs) as connection:
        assert '"allowed":true' in send(connection)[1]


def test_new_connection_gets_the_new_certificate_unless_that_is_unusable(
    kube_client, certs, tmp_path
):
    def mount(folder):
        """As the kubelet does."""
        (tmp_path / "next").symlink_to(folder)
        (tmp_path / "next").replace(tmp_path / "current")

    def is_served(folder):
        with connect(manager, folder) as connection:
            return send(connection)[0] == 200

    second, mismatched = issue(tmp_path / "second"), issue(tmp_path / "mismatched")
    (mismatched / "tls.key").write_bytes((certs / "tls.key").read_bytes())
    mount(certs)
    with serving(kube_client, tmp_path / "current") as manager, connect(manager, certs) as early:
        assert send(early)[0] == 200
        for broken in (mismatched, tmp_path / "missing"):
            mount(broken)
            assert is_served(certs)
        mount(second)
        assert is_served(second)
        assert send(early)[0] == 200
    assert sample(manager, "certwatcher_read_certificate_total") == 4
    assert sample(manager, "certwatcher_read_certificate_errors_total") == 2


def test_certificate_that_cannot_be_loaded_fails_the_start(kube_client, certs):
    (certs / "tls.key").write_text("not a key")
    with pytest.raises(ManagerError, match="not a PEM certificate and its unencrypted key"):
        serving(kube_client, certs).start()
    with pytest.raises(ManagerError, match=r"cannot load .*/absent/tls.crt.*No such file"):
        serving(kube_client, certs / "absent").start()

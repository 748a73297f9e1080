import gzip

import pytest

from kubeclient import Client, Forbidden, TransportError
from kubeclient._http.pool import Pool
from tests.support.scripted import answer, write_kubeconfig

# The server compresses nothing under 128 KiB.
LARGE = {"text": "many words " * 20_000}


@pytest.mark.parametrize(("disabled", "encoding"), [(False, "gzip"), (True, None)])
def test_list_comes_compressed_unless_the_kubeconfig_disables_that(
    kube_sandbox, maps, client, tmp_path, monkeypatch, disabled, encoding
):
    maps.create({"metadata": {"name": "large"}, "data": LARGE})
    kubeconfig = write_kubeconfig(
        tmp_path / "config",
        kube_sandbox.server,
        user={"token": kube_sandbox.token},
        cluster={
            "certificate-authority": str(kube_sandbox.ca_file),
            "disable-compression": disabled,
        },
    )
    encodings, send = {}, Pool.send

    def record(pool, call, before_send, method, target, **options):
        response = send(pool, call, before_send, method, target, **options)
        encodings[target.partition("?")[0]] = response.headers.get("Content-Encoding")
        return response

    monkeypatch.setattr(Pool, "send", record)
    with Client.from_config(kubeconfig) as own:
        (listed,) = own.resource("v1", "ConfigMap").list(client.namespace)
    assert listed["data"] == LARGE
    assert encodings[f"/api/v1/namespaces/{client.namespace}/configmaps"] == encoding


@pytest.mark.parametrize("body", [b"not gzip", b"", gzip.compress(b"{}" * 100, mtime=0)[:-9]])
def test_garbled_gzip_is_a_transport_error(server, pauses, body):
    server.default = answer(body, headers={"Content-Encoding": "gzip"})
    with Client.from_config(server.kubeconfig) as client, pytest.raises(TransportError) as raised:
        client.resource("v1", "ConfigMap").list()
    assert "gzip is garbled" in str(raised.value)


def test_compressed_refusal_keeps_its_message(server):
    status = gzip.compress(b'{"kind": "Status", "code": 403, "message": "not for you"}')
    server.default = answer(status, 403, headers={"Content-Encoding": "gzip"})
    with Client.from_config(server.kubeconfig) as client, pytest.raises(Forbidden, match="for you"):
        client.resource("v1", "ConfigMap").list()

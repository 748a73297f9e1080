import socket
import ssl
import subprocess
from urllib.parse import urlsplit

import pytest

from kubeclient import Client, Forbidden, Gone
from kubesandbox import Outcome, RealNodes, Sandbox, SandboxError, SimulatedNodes
from tests.support.simulated_pods import Pods
from tests.support.waiting import eventually

WIDGETS = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "widgets.example.com"},
    "spec": {
        "group": "example.com",
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object"}},
            }
        ],
    },
}
WIDGET = {"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"name": "first"}}


def test_own_sandbox_takes_manifests_survives_a_restart_and_leaves_nothing():
    held = Outcome(seconds=None)
    with Sandbox(manifests=[WIDGETS, WIDGET]) as sandbox, sandbox.client() as client:
        folder, port = sandbox.kubeconfig.parent, urlsplit(sandbox.server).port
        assert folder.stat().st_mode & 0o077 == 0
        widgets = client.resource("example.com/v1", "Widget")
        configmaps = client.resource("v1", "ConfigMap")

        owner = {**WIDGET, "name": "first", "uid": widgets.get("first").uid}
        del owner["metadata"]
        configmaps.create({"metadata": {"name": "owned", "ownerReferences": [owner]}})
        widgets.delete("first")
        eventually(lambda: not configmaps.list("default"))

        pods = Pods(client, "default")
        with SimulatedNodes(sandbox, behaviour=lambda pod: held) as nodes:
            [node] = nodes.add(1)
            before = pods.create("before", node)
            pods.wait("before", "Running")
            sandbox.restart_apiserver()
            nodes.finish(before)
            pods.create("scheduled-after", "")
            pods.wait("before", "Succeeded")
            pods.wait("scheduled-after", "Running")
            assert nodes.run_counts() == {node: 2}

        widgets.create(WIDGET, sandbox.create_namespace("doomed"))
        Pods(client, "doomed").create("pending", "no-such-node")
        sandbox.delete_namespace("doomed")
        assert widgets.list("doomed") == pods.api.list("doomed") == []

    assert not folder.exists()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))
    with pytest.raises(SandboxError, match="not running"):
        sandbox.client()


def test_certificate_passes_strict_verification_and_only_with_the_ca(kube_sandbox):
    def shake_hands(tls):
        address = urlsplit(kube_sandbox.server)
        with (
            socket.create_connection((address.hostname, address.port)) as connection,
            tls.wrap_socket(connection, server_hostname=address.hostname),
        ):
            pass

    trusting = ssl.create_default_context(cafile=kube_sandbox.ca_file)
    trusting.verify_flags |= ssl.VERIFY_X509_STRICT
    shake_hands(trusting)
    with pytest.raises(ssl.SSLCertVerificationError):
        shake_hands(ssl.create_default_context())


def test_clients_bypass_the_environments_proxy(kube_sandbox, kube_proxy, monkeypatch):
    kube_sandbox.program("kubectl")  # Its first use downloads it, and that does obey the proxy.
    kube_proxy.refuse()
    for name in ("NO_PROXY", "no_proxy"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HTTPS_PROXY", kube_proxy.server.replace("https", "http"))

    with kube_sandbox.client() as client:
        assert client.request("GET", "/livez") == b"ok"
    assert kube_sandbox.kubectl("get", "--raw", "/livez").stdout == "ok"


def test_service_account_token_has_that_accounts_rights(kube_sandbox, kube_namespace):
    token = kube_sandbox.service_account_token(kube_namespace, "default")
    kubeconfig = kube_sandbox.write_kubeconfig(token=token, namespace=kube_namespace)

    with Client.from_config(kubeconfig) as client:
        assert client.namespace == kube_namespace
        with pytest.raises(Forbidden, match=f"serviceaccount:{kube_namespace}:default"):
            client.resource("v1", "Pod").list()


def test_compaction_expires_the_latest_version(kube_sandbox, kube_client, kube_namespace):
    configmaps = kube_client.resource("v1", "ConfigMap")
    version = configmaps.list(kube_namespace).resource_version
    kube_sandbox.compact()

    with (
        pytest.raises(Gone),
        configmaps.watch(kube_namespace, resource_version=version, timeout_seconds=60) as watch,
    ):
        next(iter(watch))


def test_requests_are_counted_by_verb_resource_and_code(kube_sandbox, kube_client, kube_namespace):
    before = kube_sandbox.request_counts()
    for name in "ab":
        kube_client.resource("v1", "LimitRange").create(
            {"metadata": {"name": name}}, kube_namespace
        )

    eventually(lambda: (kube_sandbox.request_counts() - before)["POST", "limitranges", 201] == 2)


def test_failed_kubectl_shows_its_error(kube_sandbox):
    with pytest.raises(subprocess.CalledProcessError) as raised:
        kube_sandbox.kubectl("get", "namespace", "absent")
    assert "not found" in raised.value.__notes__[0]
    assert kube_sandbox.kubectl("get", "namespace", "absent", check=False).returncode == 1


def test_real_nodes_on_a_sandbox_without_room_for_them_name_the_option(kube_sandbox):
    with pytest.raises(SandboxError, match=r"Sandbox\(real_nodes=True\)"):
        RealNodes(kube_sandbox)

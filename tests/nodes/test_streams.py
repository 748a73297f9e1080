"""exec and port forwarding, through a real kubelet."""

import random
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeclient import ApiError, BadRequest, Cancellation, Cancelled, Client, NotFound, TimedOut
from kubesandbox import RealNodes
from tests.support.docs import code_blocks
from tests.support.informing import check_example
from tests.support.real_pods import script
from tests.support.waiting import eventually

NOISE = random.Random(0).randbytes(4 * 1024 * 1024)


@pytest.fixture(scope="module")
def client(kube_sandbox):
    """Its namespace has the Pod `web`, which serves /tmp on port 80."""
    kube_sandbox.create_namespace("streams")
    kubeconfig = kube_sandbox.write_kubeconfig(namespace="streams")
    with RealNodes(kube_sandbox) as nodes, Client.from_config(kubeconfig) as client:
        [node] = nodes.add(1)
        container = script("echo hello > /tmp/index.html; exec httpd -f -p 80 -h /tmp")
        spec = {"nodeName": node, "containers": [container], "terminationGracePeriodSeconds": 0}
        pods = client.resource("v1", "Pod")
        pods.create({"metadata": {"name": "web"}, "spec": spec})
        pods.wait_for("web", "Ready")
        eventually(lambda: b":80 " in client.pod_exec("web", ["netstat", "-ltn"]).stdout)
        yield client
    kube_sandbox.delete_namespace("streams")


def fetch(forward, path=""):
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{forward.local_port}/{path}", timeout=60) as response:
        return response.read()


def test_example_of_the_manual_prints_what_its_comments_say(client, kube_sandbox, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kube_sandbox.write_kubeconfig(namespace="streams")))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    check_example(*code_blocks("docs/authors/client.md", "py"))


def test_exec_gives_both_outputs_and_the_exit_code(client):
    result = client.pod_exec("web", ["sh", "-c", "echo out; echo err >&2; exit 3"])
    assert (result.returncode, result.stdout, result.stderr) == (3, b"out\n", b"err\n")


def test_arguments_stay_text(client):
    arguments = ["a b&command=c", "", "$HOME;é\n"]
    result = client.pod_exec("web", ["printf", "%s|", *arguments])
    assert result.stdout.decode().split("|")[:-1] == arguments


def test_large_input_and_output_pass_each_other(client):
    assert client.pod_exec("web", ["cat"], input=NOISE).stdout == NOISE
    assert client.pod_exec("web", ["wc", "-c"], input="").stdout == b"0\n"


def test_exec_that_cannot_start_says_why(client):
    with pytest.raises(NotFound):
        client.pod_exec("absent", ["true"])
    with pytest.raises(BadRequest, match="container other is not valid"):
        client.pod_exec("web", ["true"], container="other")
    with pytest.raises(ApiError, match="executable file not found"):
        client.pod_exec("web", ["no-such-program"])
    with pytest.raises(ValueError, match="list of arguments"):
        client.pod_exec("web", "ls -l")


def test_exec_ends_at_a_timeout_a_cancellation_or_a_guard(client):
    with pytest.raises(TimedOut, match="'sleep', which may still run"):
        client.pod_exec("web", ["sleep", "600"], timeout=0.2)
    cancel = Cancellation()
    with ThreadPoolExecutor() as pool:
        command = ["sh", "-c", "touch /tmp/began; sleep 600"]
        running = pool.submit(client.pod_exec, "web", command, cancel=cancel)
        eventually(lambda: client.pod_exec("web", ["ls", "/tmp/began"]).returncode == 0)
        cancel.cancel()
        with pytest.raises(Cancelled):
            running.result()
    remove = client.add_write_guard(lambda: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        client.pod_exec("web", ["true"])
    remove()


def test_forwarded_port_serves_connections_at_once(client):
    client.pod_exec("web", ["tee", "/tmp/noise"], input=NOISE).check_returncode()
    with client.pod_port_forward("web", 80) as forward, ThreadPoolExecutor() as pool:
        pages = pool.map(lambda path: fetch(forward, path), ["", "noise", ""])
        assert list(pages) == [b"hello\n", NOISE, b"hello\n"]
        assert forward.error is None


def test_closing_a_forward_ends_its_connections_and_threads(client):
    with socket.socket() as idle:
        idle.settimeout(60)
        with client.pod_port_forward("web", 80) as forward:
            idle.connect(("127.0.0.1", forward.local_port))
            assert fetch(forward) == b"hello\n"
        assert idle.recv(1) == b""
    names = {"kubeclient-forward", "kubeclient-relay"}
    eventually(lambda: not names & {thread.name for thread in threading.enumerate()})


def test_forward_that_leads_nowhere_says_why(client):
    with pytest.raises(NotFound):
        client.pod_port_forward("absent", 80)
    with pytest.raises(ValueError, match="up to 65535"):
        client.pod_port_forward("web", 65536)
    with client.pod_port_forward("web", 81) as forward:
        with socket.create_connection(("127.0.0.1", forward.local_port), 60) as connection:
            assert connection.recv(1) == b""
        assert "connection refused" in str(eventually(lambda: forward.error))

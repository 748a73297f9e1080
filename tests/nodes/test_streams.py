"""exec and port forwarding, through a real kubelet."""

import random
import socket
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

import pytest

from kubeclient import (
    ApiError,
    BadRequest,
    Cancellation,
    Cancelled,
    Client,
    NotFound,
    TimedOut,
    TransportError,
)
from kubesandbox import RealNodes
from tests.support.docs import code_blocks
from tests.support.idle_proxy import IdleProxy
from tests.support.informing import check_example
from tests.support.real_pods import script
from tests.support.waiting import eventually

NOISE = random.Random(0).randbytes(4 * 1024 * 1024)


@pytest.fixture(scope="module")
def nodes(kube_sandbox):
    with RealNodes(kube_sandbox) as nodes:
        yield nodes


@pytest.fixture(scope="module")
def client(kube_sandbox, nodes):
    """Its namespace has the Pod `web`, which serves /tmp on port 80."""
    kube_sandbox.create_namespace("streams")
    kubeconfig = kube_sandbox.write_kubeconfig(namespace="streams")
    with Client.from_config(kubeconfig) as client:
        text = "echo hello > /tmp/index.html; exec httpd -f -p 80 -h /tmp"
        start_pod(client, "web", *nodes.add(1), text)
        eventually(lambda: b":80 " in client.pod_exec("web", ["netstat", "-ltn"]).stdout)
        yield client
    kube_sandbox.delete_namespace("streams")


def start_pod(client, name, node, text):
    spec = {"nodeName": node, "containers": [script(text)], "terminationGracePeriodSeconds": 0}
    pods = client.resource("v1", "Pod")
    pods.create({"metadata": {"name": name}, "spec": spec})
    pods.wait_for(name, "Ready")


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


@pytest.mark.parametrize("size", [0, 5, len(NOISE)])
def test_command_sees_the_end_of_its_input(client, size):
    assert int(client.pod_exec("web", ["wc", "-c"], input=NOISE[:size]).stdout) == size


def test_command_may_leave_its_input_unread(client):
    result = client.pod_exec("web", ["sh", "-c", "echo out; exit 3"], input=NOISE[:50_000])
    assert (result.returncode, result.stdout) == (3, b"out\n")


def test_quiet_streams_outlast_the_idle_timeout_of_a_proxy(client, kube_sandbox, monkeypatch):
    monkeypatch.setattr("kubeclient._streams.channels._PING_SECONDS", 0.02)
    command = ["sh", "-c", "touch /tmp/quiet; until [ -e /tmp/go ]; do sleep 0.1; done; echo late"]
    with (
        IdleProxy(kube_sandbox) as proxy,
        ThreadPoolExecutor() as pool,
        Client.from_config(proxy.kubeconfig) as proxied,
        proxied.pod_port_forward("web", 80, "streams") as forward,
        closing(HTTPConnection("127.0.0.1", forward.local_port, timeout=60)) as connection,
    ):
        connection.connect()
        running = pool.submit(proxied.pod_exec, "web", command, "streams")
        eventually(lambda: client.pod_exec("web", ["ls", "/tmp/quiet"]).returncode == 0)
        proxy.cut_idle_connections()
        client.pod_exec("web", ["touch", "/tmp/go"])
        assert running.result().stdout == b"late\n"
        connection.request("GET", "/")
        assert connection.getresponse().read() == b"hello\n"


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


def test_exec_on_a_node_that_is_lost_is_no_success(client, nodes):
    [node] = nodes.add(1)
    start_pod(client, "doomed", node, "sleep 600")
    with ThreadPoolExecutor() as pool:
        command = ["sh", "-c", "touch /tmp/began; sleep 600"]
        running = pool.submit(client.pod_exec, "doomed", command, timeout=120)
        eventually(lambda: client.pod_exec("doomed", ["ls", "/tmp/began"]).returncode == 0)
        nodes.power_off(node)
        with pytest.raises(TransportError):
            running.result()


def test_forwarded_port_serves_connections_at_once(client):
    client.pod_exec("web", ["tee", "/tmp/noise"], input=NOISE).check_returncode()
    with client.pod_port_forward("web", 80) as forward, ThreadPoolExecutor() as pool:
        pages = pool.map(lambda path: fetch(forward, path), ["", "noise", ""])
        assert list(pages) == [b"hello\n", NOISE, b"hello\n"]
        assert forward.error is None


def test_forward_delivers_all_that_was_sent_before_the_program_hung_up(client):
    with ThreadPoolExecutor() as pool, client.pod_port_forward("web", 82) as forward:
        command = ["nc", "-l", "-p", "82", "-e", "sh", "-c", "cat > /tmp/upload"]
        listening = pool.submit(client.pod_exec, "web", command, timeout=60)
        eventually(lambda: b":82 " in client.pod_exec("web", ["netstat", "-ltn"]).stdout)
        with socket.create_connection(("127.0.0.1", forward.local_port), 60) as connection:
            connection.sendall(NOISE)
        listening.result().check_returncode()
        assert client.pod_exec("web", ["cat", "/tmp/upload"]).stdout == NOISE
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

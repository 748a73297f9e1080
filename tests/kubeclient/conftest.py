import threading

import pytest

from kubeclient import Client
from kubeclient._call import Call
from tests.support.scripted import ScriptedServer


@pytest.fixture
def server(tmp_path):
    with ScriptedServer(tmp_path) as server:
        yield server


@pytest.fixture
def pauses(monkeypatch):
    """Records this thread's waits for a retry or for the rate limit, and skips them."""
    recorded = []
    sleep, tester = Call.sleep, threading.current_thread()

    def record(call, seconds):
        if threading.current_thread() is not tester:
            return sleep(call, seconds)
        if seconds > 0:
            recorded.append(seconds)
        return call.check()

    monkeypatch.setattr(Call, "sleep", record)
    return recorded


@pytest.fixture
def maps(kube_sandbox, kube_namespace):
    """ConfigMaps, through a client whose context has a fresh namespace."""
    with Client.from_config(kube_sandbox.write_kubeconfig(namespace=kube_namespace)) as client:
        yield client.resource("v1", "ConfigMap")

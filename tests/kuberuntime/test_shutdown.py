import os
import signal
import sys
import textwrap
import threading

import pytest
from structlog.testing import capture_logs

from kubeclient import Client
from kuberuntime import LeaderElection, Manager, ManagerError, NotLeader
from tests.support.runtime import OURS, Calls, config_map, running
from tests.support.waiting import eventually


def leading_manager(client, namespace, reconcile, **options):
    election = LeaderElection(namespace, "lock", "me", 3000, 2000, 1000)
    manager = Manager(client, namespace=namespace, leader_election=election, **options)
    manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, workers=2, resync=600)
    return manager


def holder(client):
    return client.resource("coordination.k8s.io/v1", "Lease").get("lock")["spec"]["holderIdentity"]


def new_threads(before):
    return [t.name for t in set(threading.enumerate()) - before if "fault-proxy" not in t.name]


def test_work_finishes_then_callbacks_run_then_the_lease_is_released(client, config_maps):
    steps, began = [], Calls()

    def reconcile(obj):
        began(obj)
        manager.stopping.wait(60)
        config_maps.create(config_map("last-write", labels={}))
        eventually(lambda: everything.get(f"{client.namespace}/last-write"))
        steps.append(("reconciled", holder(client)))

    config_maps.create(config_map("a"))
    before = set(threading.enumerate())
    manager = leading_manager(client, client.namespace, reconcile, listen="127.0.0.1:0")
    everything = manager.informers.informer("v1", "ConfigMap", namespace=client.namespace)
    manager.on_stop(lambda: steps.append(("callback", holder(client))))
    manager.on_stop(lambda: 1 / 0)
    with manager:
        began.next()
    assert steps == [("reconciled", "me"), ("callback", "me")]
    assert holder(client) == ""
    assert new_threads(before) == []
    config_maps.create(config_map("the-client-is-free-again"))


def test_stuck_worker_is_named_keeps_the_lease_and_cannot_write(client, config_maps):
    began, unstick, late = Calls(), threading.Event(), Calls()

    def stuck_in_here(obj):
        began(obj)
        unstick.wait(60)
        with pytest.raises(NotLeader) as refusal:
            config_maps.delete("a")
        late(refusal)

    config_maps.create(config_map("a"))
    manager = leading_manager(client, client.namespace, stuck_in_here, shutdown_timeout=0.1)
    with (
        capture_logs() as logs,
        pytest.raises(ManagerError, match=r"did not stop within 0.1 s, while reconciling .*/a"),
        manager,
    ):
        began.next()
    assert any("stuck_in_here" in entry.get("stack", "") for entry in logs)
    assert holder(client) == "me"
    unstick.set()
    assert late.next()


def test_stop_ends_a_manager_whose_server_is_silent(kube_proxy, kube_namespace):
    kube_proxy.blackhole()
    before = set(threading.enumerate())
    with (
        Client.from_config(kube_proxy.kubeconfig, timeout=3600) as client,
        leading_manager(client, kube_namespace, print) as manager,
    ):
        assert manager.wait(timeout=0.1) is False
    assert manager.wait(timeout=0) is True
    assert new_threads(before) == []


def test_stop_before_start_is_remembered(client):
    before = set(threading.enumerate())
    manager = leading_manager(client, client.namespace, print)
    manager.stop()
    manager.run()
    assert new_threads(before) == []


def test_reconcile_can_stop_its_own_manager(client, config_maps):
    config_maps.create(config_map("a"))
    handler = signal.getsignal(signal.SIGTERM)
    manager = leading_manager(client, client.namespace, lambda _: manager.stop())
    manager.run()
    assert holder(client) == ""
    assert signal.getsignal(signal.SIGTERM) is handler


@pytest.fixture
def program(kube_sandbox, kube_namespace, config_maps, tmp_path):
    """Starts a controller process with the given body for its reconcile function."""
    config_maps.create(config_map("a"))
    environment = os.environ | {
        "KUBECONFIG": str(kube_sandbox.write_kubeconfig(namespace=kube_namespace))
    }

    def start(body):
        script = f"""
            import signal, threading
            from kubeclient import Client
            from kuberuntime import LeaderElection, Manager

            def reconcile(obj):
                {body}

            client = Client.from_config()
            election = LeaderElection(client.namespace, "lock", "me", 3000, 2000, 1000)
            manager = Manager(
                client, namespace=client.namespace, leader_election=election, shutdown_timeout=600
            )
            manager.control("v1", "ConfigMap", reconcile, label_selector="{OURS}")
            manager.run()
        """
        command = [sys.executable, "-uc", textwrap.dedent(script)]
        return running(command, tmp_path / "output", env=environment)

    return start


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT"])
def test_signal_delivered_to_a_worker_thread_stops_the_process(program, client, name):
    with program(f"signal.pthread_kill(threading.get_ident(), signal.{name})") as process:
        assert process.wait(120) == 0
    assert holder(client) == ""


def test_second_signal_exits_without_waiting_for_a_stuck_worker(program, tmp_path):
    with program("print('stuck'); threading.Event().wait()") as process:
        for sign in ("stuck", "stopping"):
            eventually(lambda sign=sign: sign in (tmp_path / "output").read_text())
            process.terminate()
        assert process.wait(60) == 128 + signal.SIGTERM

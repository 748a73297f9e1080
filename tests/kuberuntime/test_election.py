import json
import threading
from contextlib import ExitStack
from datetime import UTC, datetime

import pytest
from structlog.testing import capture_logs

from kubeclient import Client
from kuberuntime import LeaderElection, LeadershipLost, Manager, NotLeader
from tests.support.runtime import OURS, Calls, config_map, fetch, running, scrape
from tests.support.waiting import eventually
from workqueue import FakeClock

# So long that on a real clock nothing expires, and nothing is retried, within a test.
DURATION, DEADLINE, RETRY = 3000, 2000, 400


@pytest.fixture
def candidate(kube_sandbox, kube_namespace):
    with ExitStack() as stack:

        def start(
            identity,
            reconcile=lambda _: None,
            *,
            kubeconfig=None,
            transform=None,
            qps=None,
            clock=None,
        ):
            client = Client.from_config(kubeconfig or kube_sandbox.kubeconfig, qps=qps, burst=10)
            manager = Manager(
                stack.enter_context(client),
                listen="127.0.0.1:0",
                namespace=kube_namespace,
                leader_election=LeaderElection(
                    kube_namespace, "lock", identity, DURATION, DEADLINE, RETRY
                ),
                clock=clock,
            )
            manager.control("v1", "ConfigMap", reconcile, label_selector=OURS, transform=transform)
            stack.callback(manager.stop)
            manager.start()
            return manager

        yield start


@pytest.fixture
def logs():
    with capture_logs() as entries:
        yield entries


@pytest.fixture
def leases(client):
    return client.resource("coordination.k8s.io/v1", "Lease")


def held_by_another(renewed):
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 1000, "renewTime": renewed}
    return {
        "apiVersion": "coordination.k8s.io/v1",
        "kind": "Lease",
        "metadata": {"name": "lock", "labels": {"kept": "yes"}},
        "spec": spec,
    }


def wait_for_log(logs, event, **fields):
    wanted = {"event": event, **fields}.items()
    eventually(lambda: any(wanted <= entry.items() for entry in list(logs)))


def write(manager, name):
    [namespace] = manager.namespaces
    manager.client.resource("v1", "ConfigMap").create(config_map(name), namespace)


def run_for(clock, manager, seconds):
    """Moves time on, and waits until the manager has looked at the Lease and gone back to sleep."""
    clock.wait_for_waiters()
    verbs = []
    stop_observing = manager.client.add_observer(lambda verb, *_: verbs.append(verb))
    clock.advance(seconds)
    eventually(lambda: "get" in verbs)  # Discovery aside, it gets only the Lease.
    stop_observing()
    clock.wait_for_waiters()


def test_standby_is_warm_and_ready_and_takes_over_without_waiting_for_a_retry(
    logs, candidate, config_maps, leases
):
    first_saw, second_saw = Calls(), Calls()
    config_maps.create(config_map("a"))
    first = candidate("first", first_saw)
    first_saw.next()
    second = candidate("second", second_saw)
    wait_for_log(logs, "another process leads", leader="first")

    assert fetch(second, "/readyz")[0] == 200
    assert scrape(second)["informer_cache_objects", "ConfigMap"] == 1
    assert scrape(second)["workqueue_depth", "configmap"] == 0
    assert [scrape(m)["leader_election_master_status", "lock"] for m in (first, second)] == [1, 0]
    with pytest.raises(NotLeader, match="does not hold the Lease"):
        write(second, "too-early")
    assert second_saw.none_waiting()

    first.stop()
    assert second_saw.next().name == "a"
    write(second, "now-allowed")
    spec = leases.get("lock")["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)


def test_of_candidates_that_start_together_one_leads(logs, candidate):
    managers = [candidate(f"candidate-{index}") for index in range(3)]
    eventually(lambda: sum(entry["event"] == "another process leads" for entry in logs) == 2)
    assert eventually(lambda: sum(manager.is_leader for manager in managers)) == 1


def test_new_leader_works_only_once_its_cache_has_caught_up(logs, candidate, config_maps, leases):
    seen, lagging, resume = Calls(), Calls(), threading.Event()

    def slow_cache(obj):
        if obj["data"]["state"] == "last write":
            lagging(obj)
            resume.wait(60)
        return obj

    leases.create(held_by_another("2020-01-01T00:00:00.000000Z"))
    config_maps.create(config_map("a", {"state": "stale"}))
    candidate("me", seen, transform=slow_cache)
    wait_for_log(logs, "another process leads")
    config_maps.patch("a", {"data": {"state": "last write"}})
    lagging.next()
    leases.patch("lock", {"spec": {"holderIdentity": ""}})
    wait_for_log(logs, "became the leader")
    # Only makes a wrong start likelier to show. A right one passes however the threads fall.
    threading.Event().wait(0.3)
    resume.set()
    assert seen.next()["data"] == {"state": "last write"}


@pytest.mark.parametrize("year", [1999, 2999])
def test_lease_expires_by_the_standbys_own_clock_whatever_its_timestamps_say(
    logs, candidate, leases, year
):
    leases.create(held_by_another(f"{year}-01-01T00:00:00.000000Z"))
    clock = FakeClock(datetime(2030, 1, 1, tzinfo=UTC))
    manager = candidate("me", clock=clock)
    wait_for_log(logs, "another process leads")
    run_for(clock, manager, 999)
    assert not manager.is_leader
    clock.advance(1)
    eventually(lambda: manager.is_leader)
    assert leases.get("lock").labels == {"kept": "yes"}


def test_deleting_the_lease_does_not_make_a_second_leader(logs, candidate, leases):
    leases.create(held_by_another("2020-01-01T00:00:00.000000Z"))
    clock = FakeClock()
    manager = candidate("me", clock=clock)
    wait_for_log(logs, "another process leads")
    leases.delete("lock")
    eventually(lambda: ("rest_client_requests_total", "404", "GET") in scrape(manager))
    run_for(clock, manager, 999)
    assert not manager.is_leader
    clock.advance(1)
    eventually(lambda: manager.is_leader)


def test_leader_renews_with_its_rate_limit_used_up_and_restores_a_deleted_lease(
    logs, candidate, leases
):
    clock = FakeClock()
    manager = candidate("me", clock=clock, qps=0.001)
    wait_for_log(logs, "workers started")
    leases.delete("lock")

    def renewed():
        now = f"{clock.now():%Y-%m-%dT%H:%M:%S.%fZ}"
        return [lease["spec"]["renewTime"] for lease in leases.list(*manager.namespaces)] == [now]

    for _ in range(12):  # past the Lease's duration, and past the client's burst
        clock.wait_for_waiters()
        clock.advance(RETRY)
        eventually(renewed)
    assert manager.is_leader


def test_leader_frozen_past_its_deadline_begins_no_write(logs, candidate, config_maps):
    clock = FakeClock()
    manager = candidate("me", clock=clock)
    wait_for_log(logs, "workers started")
    clock.wait_for_waiters()
    clock.advance(DEADLINE)
    with pytest.raises(LeadershipLost):
        write(manager, "after-the-thaw")
    with pytest.raises(LeadershipLost, match=f"not renewed within {DEADLINE} s"):
        manager.wait(60)
    status, text = fetch(manager, "/livez")
    assert status == 503
    assert "lost the Lease" in text
    with pytest.raises(LeadershipLost):
        write(manager, "after-the-halt")
    assert list(config_maps.list(*manager.namespaces, label_selector=OURS)) == []


def test_leader_halts_at_its_deadline_while_a_renewal_hangs(logs, candidate, kube_proxy):
    clock = FakeClock()
    manager = candidate("me", clock=clock, kubeconfig=kube_proxy.kubeconfig)
    wait_for_log(logs, "workers started")
    clock.wait_for_waiters()  # First: a renewal that the blackhole caught would never wait again.
    kube_proxy.blackhole()
    clock.advance(DEADLINE - 1)
    assert fetch(manager, "/livez")[0] == 200
    assert manager.is_leader
    clock.advance(1)
    with pytest.raises(LeadershipLost):
        manager.wait(60)


def test_run_raises_when_another_takes_the_lease_and_leaves_it_to_them(
    client, kube_client, config_maps
):
    clock, leases = FakeClock(), kube_client.resource("coordination.k8s.io/v1", "Lease")

    def usurp(_):
        clock.wait_for_waiters()
        leases.patch("lock", {"spec": {"holderIdentity": "other"}}, client.namespace)
        clock.advance(RETRY)

    config_maps.create(config_map("a"))
    election = LeaderElection(client.namespace, "lock", "me", DURATION, DEADLINE, RETRY)
    manager = Manager(client, namespace=client.namespace, leader_election=election, clock=clock)
    manager.control("v1", "ConfigMap", usurp, label_selector=OURS)
    with pytest.raises(LeadershipLost, match="now held by other"):
        manager.run()
    assert leases.get("lock", client.namespace)["spec"]["holderIdentity"] == "other"


def test_lease_is_shared_with_client_go(logs, candidate, leases, kube_sandbox, client, tmp_path):
    # A real scheduler, for a scheduler name that no Pod has.
    configuration = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kube_sandbox.kubeconfig)},
        "profiles": [{"schedulerName": client.namespace}],
        "leaderElection": {
            "resourceNamespace": client.namespace,
            "resourceName": "lock",
            "leaseDuration": "600s",
            "renewDeadline": "500s",
            "retryPeriod": "200ms",
        },
    }
    (tmp_path / "config").write_text(json.dumps(configuration))
    program, output = kube_sandbox.program("kube-scheduler"), tmp_path / "output"
    command = [program, f"--config={tmp_path / 'config'}", "--secure-port=0", "-v=4"]

    first = candidate("python-1")
    eventually(lambda: first.is_leader)
    with running(command, output):
        eventually(lambda: "lock is held by python-1" in output.read_text(), timeout=120)
        first.stop()
        eventually(lambda: "successfully acquired lease" in output.read_text())
        second = candidate("python-2")
        wait_for_log(logs, "another process leads", identity="python-2")
        assert not second.is_leader
    # The scheduler was killed. This spares the test the ten minutes until its Lease expires.
    leases.patch("lock", {"spec": {"leaseDurationSeconds": 1}})
    eventually(lambda: second.is_leader)
    assert leases.get("lock")["spec"]["leaseTransitions"] == 2


@pytest.mark.parametrize("timing", [{"renew_deadline": 15}, {"retry_period": 0}])
def test_unsafe_timing_is_refused(timing):
    with pytest.raises(ValueError, match="retry_period < renew_deadline < lease_duration"):
        LeaderElection("default", "lock", **timing)

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from kubeclient import BadRequest, Cancellation, Cancelled, Client, NotFound, TimedOut


@pytest.fixture
def start():
    """Runs a wait on a thread, and returns its future once its watch is open."""
    with ThreadPoolExecutor() as pool:

        def start(client, wait):
            watching = threading.Event()
            client.add_observer(lambda verb, *_: verb == "watch" and watching.set())
            future = pool.submit(wait)
            assert watching.wait(60)
            return future

        yield start


@pytest.fixture
def expire(monkeypatch):
    """Makes the latest wait's time run out."""
    timers = []

    class Recorded(threading.Timer):
        def start(self):
            timers.append(self)

    monkeypatch.setattr(threading, "Timer", Recorded)
    return lambda: timers[-1].function()


def ready(status, generation):
    entry = {"type": "Ready", "status": status, "reason": "Slow", "observedGeneration": generation}
    return {"conditions": [entry]}


def test_wait_ends_at_a_true_condition_of_the_current_generation(client, gadgets, start):
    waiting = start(client, lambda: gadgets.wait_for("g", "Ready", timeout=60))
    gadgets.untyped.create({"metadata": {"name": "g"}, "spec": {}})
    gadgets.patch("g", {"spec": {"replicas": 2}})
    gadgets.patch_status("g", ready("True", 1))
    gadgets.patch_status("g", ready("False", 2))
    wanted = gadgets.patch_status("g", ready("True", 2))
    assert waiting.result() == wanted


def test_timeout_says_what_was_last_seen(client, gadgets, start, expire):
    gadgets.untyped.create({"metadata": {"name": "g", "finalizers": ["a.io/b"]}, "spec": {}})
    gadgets.patch_status("g", ready("False", 1))
    for wait, text in [
        (lambda: gadgets.wait_for("g", "Ready"), "300 s on the condition Ready .* False, Slow$"),
        (lambda: gadgets.wait_for("absent", "Ready"), "/absent: it was not seen"),
        (lambda: gadgets.wait_for_deletion("g"), "has the finalizers a.io/b"),
    ]:
        waiting = start(client, wait)
        expire()
        with pytest.raises(TimedOut, match=text):
            waiting.result()
    gadgets.patch("g", {"metadata": {"finalizers": None}})


def test_wait_that_cannot_end_times_out(maps):
    with pytest.raises(TimedOut):
        maps.wait_for("absent", "Ready", timeout=0.01)


def test_deletion_ends_both_waits(client, maps, start):
    created = maps.create({"metadata": {"name": "brief"}})
    for_change = start(client, lambda: maps.wait_for("brief", lambda obj: "data" in obj))
    for_deletion = start(client, lambda: maps.wait_for_deletion("brief"))
    maps.delete("brief")
    assert for_deletion.result() is None
    with pytest.raises(NotFound, match="brief was deleted"):
        for_change.result()
    maps.create({"metadata": {"name": "brief"}})
    assert maps.wait_for_deletion("brief", uid=created.uid, timeout=60) is None


def test_wait_outlasts_a_broken_connection(kube_proxy, client, maps, start, monkeypatch):
    monkeypatch.setattr("kubeclient._verbs.wait._RELIST_SECONDS", 0)
    with Client.from_config(kube_proxy.kubeconfig) as proxied:
        through = proxied.resource("v1", "ConfigMap")
        waiting = start(proxied, lambda: through.wait_for("late", bool, client.namespace))
        kube_proxy.drop()
        maps.create({"metadata": {"name": "late"}})
        assert waiting.result().name == "late"


def test_cancelled_wait_is_not_a_timeout(client, maps, start):
    cancel = Cancellation()
    waiting = start(client, lambda: maps.wait_for("absent", "Ready", cancel=cancel))
    cancel.cancel()
    with pytest.raises(Cancelled):
        waiting.result()


def test_bad_name_or_timeout_is_refused(maps):
    with pytest.raises(BadRequest, match="not a valid name"):
        maps.wait_for_deletion("ns/name")
    with pytest.raises(ValueError, match="timeout must be above 0"):
        maps.wait_for("name", "Ready", timeout=0)

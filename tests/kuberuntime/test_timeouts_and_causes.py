"""A reconcile that takes too long, and what the logs say of each."""

import asyncio
import threading

import structlog
from structlog.testing import capture_logs

from kuberuntime import Watches, owner_reference
from kubetypes.core.v1 import ConfigMap, Secret
from tests.support.apps import App, app, reconciles
from tests.support.runtime import Calls, fetch
from tests.support.waiting import eventually
from workqueue import FakeClock

TEN_MINUTES = 600


def test_request_is_cancelled_at_the_timeout_and_the_reconcile_is_retried(
    new_manager, proxy, apps, flavour
):
    clock, calls = FakeClock(), Calls()
    manager = new_manager(clock=clock)

    def waits_for_ever(obj):
        calls(obj.status.id)
        if not obj.status.id:
            obj.status.id = "saved all the same"
            manager.client.resource(Secret).wait_for("never", "Ready", timeout=None)

    manager.control(App, flavour(waits_for_ever))
    apps.create(app())
    with capture_logs() as logs:
        manager.start()
        assert calls.next() is None
        eventually(lambda: any(r.verb == "watch" and r.plural == "secrets" for r in proxy.requests))
        clock.advance(TEN_MINUTES)
        assert calls.next() == "saved all the same"
    [entry] = (each for each in logs if "did not end within 600 s" in each["event"])
    assert "in waits_for_ever" in entry["stack"] or "asyncio" in entry["stack"]


def test_coroutine_is_cancelled_and_its_stack_is_logged(new_manager, apps):
    clock, calls = FakeClock(), Calls()
    manager = new_manager(clock=clock)

    async def innermost():
        await asyncio.Event().wait()

    async def reconcile(_):
        calls("began")
        try:
            await innermost()
        finally:
            calls("ended")

    manager.control(App.api_version, App.kind, reconcile, timeout=5)
    apps.create(app())
    with capture_logs() as logs:
        manager.start()
        assert calls.next() == "began"
        clock.advance(5)
        assert calls.next() == "ended"
        eventually(lambda: reconciles(manager))
    assert any("in innermost" in each.get("stack", "") for each in logs)
    manager._runtime.aborting.cancel()  # The retry need not hold up the stop.


def test_thread_that_ignores_its_timeout_fails_liveness_until_it_returns(
    new_manager, apps, flavour
):
    clock, began, release = FakeClock(), threading.Event(), threading.Event()
    manager = new_manager(clock=clock, listen="127.0.0.1:0")

    def reconcile(_):
        began.set()
        release.wait(60)

    manager.control(App, flavour(reconcile))
    key = apps.create(app()).key
    with capture_logs() as logs:
        manager.start()
        assert began.wait(60)
        clock.advance(TEN_MINUTES)
        eventually(lambda: any("cancelling" in each["event"] for each in logs))
    assert fetch(manager, "/livez")[0] == 200
    clock.advance(30)
    code, text = fetch(manager, "/livez")
    assert (code, f"stuck past the timeout: {key}" in text) == (503, True)
    release.set()
    eventually(lambda: fetch(manager, "/livez")[0] == 200)


def test_each_reconcile_knows_its_cause(new_manager, apps, client, config_maps):
    manager, causes = new_manager(), Calls()

    def reconcile(_):
        causes(structlog.contextvars.get_contextvars()["cause"])

    owner = apps.create(app())
    same_name = Watches(Secret, lambda secret: [secret.key])
    options = {"owns": [ConfigMap], "watches": [same_name]}
    controller = manager.control(App.api_version, App.kind, reconcile, **options)
    manager.start()
    assert causes.next() == "start"
    child = {"metadata": {"name": "c", "ownerReferences": [owner_reference(owner)]}}
    for act, cause in [
        (lambda: apps.patch("a", {"spec": {"size": 2}}), "object"),
        (lambda: config_maps.create(child), f"child ConfigMap {client.namespace}/c"),
        (
            lambda: client.resource("v1", "Secret").create({"metadata": {"name": "a"}}),
            f"watch Secret {owner.key}",
        ),
        (lambda: controller.enqueue(owner.key), "enqueue"),
        (lambda: controller.enqueue(owner.key, after=0.001), "timer"),
    ]:
        act()
        assert causes.next() == cause


def test_key_without_its_namespace_is_an_error_that_says_so(new_manager, apps, client):
    manager, gone = new_manager(), Calls()
    by_name = Watches(Secret, lambda secret: [secret.name])
    manager.control(App, lambda _: None, watches=[by_name], on_gone=gone)
    with capture_logs() as logs:
        manager.start()
        client.resource("v1", "Secret").create({"metadata": {"name": "a"}})
        [entry] = eventually(lambda: [each for each in logs if each["log_level"] == "error"])
    assert entry["error"] == "each App's key is NAMESPACE/NAME, but to_keys or enqueue gave 'a'"
    assert gone.none_waiting()

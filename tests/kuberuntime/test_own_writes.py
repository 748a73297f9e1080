"""A reconcile sees what the earlier reconciles of its key wrote."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import timedelta

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, rule, run_state_machine_as_test

from kubeclient import AlreadyExists, Client, Conflict, NotFound, TransportError
from kubeclient._http.transport import Transport
from kuberuntime import LeaderElection, Manager, evict, owner_reference
from kubetypes.core.v1 import Secret
from tests.support.apps import App, app, reconciles
from tests.support.runtime import Calls
from tests.support.waiting import eventually

AT_ONCE = timedelta(0)
CHOSEN = {"chosen": "yes"}


def secret(name="s", labels=CHOSEN, **more):
    return {"metadata": {"name": name, "labels": labels}, **more}


def is_held_back(manager):
    [running] = manager._parts.controllers
    return bool(running.turns.own_writes._waiting)


def pending(manager):
    return manager.registry.get_sample_value("controller_pending_writes", {"controller": "app"})


def on_a_thread(write):
    with ThreadPoolExecutor() as pool:
        return pool.submit(write).result()


def recreate(api):
    api.delete("s")
    api.create(secret(type="new"))


def finalize(api):
    api.patch("s", {"metadata": {"finalizers": ["example.com/hold"]}})
    api.delete("s")
    api.patch("s", {"metadata": {"finalizers": None}})


# Each begins with the Secret `s` of the type `old`. Then: the types that the cache must show.
CASES = {
    "generateName": (
        lambda api: api.create(
            {"metadata": {"generateName": "s-", "labels": CHOSEN}, "type": "new"}
        ),
        ["new", "old"],
    ),
    "delete": (lambda api: api.delete("s"), []),
    "delete, then create": (recreate, ["new"]),
    "last finalizer": (finalize, []),
    "leaves the selector": (lambda api: api.patch("s", {"metadata": {"labels": None}}), []),
    "collection": (lambda api: api.delete_collection(everything=True), []),
    "another thread": (lambda api: on_a_thread(lambda: api.delete("s")), []),
}


@pytest.mark.parametrize(("write", "expected"), CASES.values(), ids=CASES)
def test_next_reconcile_waits_for_the_watch(
    new_manager, proxy, apps, client, flavour, write, expected
):
    client.resource("v1", "Secret").create(secret(type="old"))
    manager, seen = new_manager(), Calls()
    cache = manager.informers.informer(
        Secret, namespace=client.namespace, label_selector="chosen", transform=lambda s: s.type
    )
    turns = iter([True])

    def reconcile(_):
        if next(turns, False):
            write(manager.client.resource("v1", "Secret"))
            return AT_ONCE
        return seen(sorted(cache.list()))

    manager.control(App, flavour(reconcile), workers=4)
    manager.start()
    manager.wait_for_sync()
    proxy.requests.clear()
    with proxy.watches_held("secrets"):
        apps.create(app())
        eventually(lambda: is_held_back(manager))
        assert seen.none_waiting()
    assert seen.next() == expected
    assert pending(manager) == 0
    reads = [each for each in proxy.requests if each.verb in ("get", "list")]
    assert not reads or "deletecollection" in [each.verb for each in proxy.requests]


def create_again(api):
    with suppress(AlreadyExists):
        api.create(secret())


NEVER_SHOWN = {
    "changes nothing": lambda api: api.patch("s", {"type": "old"}),
    "outside the label selector": lambda api: api.create(secret("t", {}, type="old")),
    "outside the field selector": lambda api: api.create(secret("t", type="other")),
    "dry run": lambda api: api.delete("s", dry_run=True),
    "refused": create_again,
}


@pytest.mark.parametrize("write", NEVER_SHOWN.values(), ids=NEVER_SHOWN)
def test_write_that_no_watch_will_show_holds_nothing_up(new_manager, proxy, apps, client, write):
    client.resource("v1", "Secret").create(secret(type="old"))
    manager, turns = new_manager(), iter([True])
    selectors = {"label_selector": "chosen", "field_selector": "type=old"}
    manager.informers.informer(Secret, namespace=client.namespace, **selectors)

    def reconcile(_):
        if next(turns, False):
            write(manager.client.resource("v1", "Secret"))
            return AT_ONCE
        return None

    manager.control(App, reconcile)
    manager.start()
    manager.wait_for_sync()
    proxy.requests.clear()
    with proxy.watches_held("secrets"):
        apps.create(app())
        eventually(lambda: reconciles(manager) >= 2)
    assert [each for each in proxy.requests if each.verb in ("get", "list")] == []


def test_create_whose_answer_is_lost_is_not_repeated(new_manager, proxy, apps, client, monkeypatch):
    manager, send, lost = new_manager(), Transport.send, threading.Event()
    cache = manager.informers.informer(Secret, namespace=client.namespace)

    def lose_the_answer(transport, request, cancel=None):
        answer = send(transport, request, cancel)
        if request.verb == "create" and "secrets" in request.target and not lost.is_set():
            lost.set()
            raise TransportError("lost the connection")
        return answer

    def reconcile(obj):
        if not cache.list():
            metadata = {"generateName": "s-", "ownerReferences": [owner_reference(obj)]}
            manager.client.resource("v1", "Secret").create({"metadata": metadata})

    monkeypatch.setattr(Transport, "send", lose_the_answer)
    manager.control(App, reconcile, owns=[Secret])
    manager.start()
    manager.wait_for_sync()
    with proxy.watches_held("secrets"):
        apps.create(app())
        eventually(lambda: is_held_back(manager))
    apps.wait_for("a", lambda obj: obj.status.observed_generation == 1, timeout=60)
    assert len(client.resource(Secret).list(client.namespace)) == 1


def test_write_whose_event_a_relist_skips_holds_nothing_up(kube_sandbox, kube_proxy, apps, client):
    kubeconfig = kube_sandbox.write_kubeconfig(server=kube_proxy.server, namespace=client.namespace)
    seen, turns = Calls(), iter([True])
    with Client.from_config(kubeconfig) as own:
        manager = Manager(own, namespace=client.namespace)
        cache = manager.informers.informer("v1", "ConfigMap", namespace=client.namespace)
        # The watch is cut off while the write goes through, as it would over another connection.
        direct = client.resource("v1", "ConfigMap")
        client.add_write_observer(manager._parts.controllers.observe_write)

        def reconcile(_):
            if not next(turns, False):
                return seen((cache.keys(), cache.health().relists))
            kube_proxy.refuse()
            direct.create({"metadata": {"name": "short-lived"}})
            direct.delete("short-lived")
            direct.create({"metadata": {"name": "kept"}})
            kube_sandbox.compact()
            kube_proxy.heal()
            return AT_ONCE

        manager.control(App.api_version, App.kind, reconcile)
        apps.create(app())
        with manager:
            assert seen.next() == ([f"{client.namespace}/kept"], 1)


def test_evicted_pod_is_seen_to_be_going(new_manager, proxy, apps, client):
    spec = {"nodeName": "none", "containers": [{"name": "main", "image": "none"}]}
    metadata = {"name": "p", "finalizers": ["example.com/hold"]}
    client.resource("v1", "Pod").create({"metadata": metadata, "spec": spec})
    manager, evictions = new_manager(), Calls()
    pods = manager.informers.informer("v1", "Pod", namespace=client.namespace)

    def reconcile(_):
        [pod] = pods.list()
        evictions(bool(pod.deletion_timestamp))
        if not pod.deletion_timestamp:
            evict(manager.client, pod)
            return AT_ONCE
        return None

    manager.control(App.api_version, App.kind, reconcile)
    manager.start()
    manager.wait_for_sync()
    with proxy.watches_held("pods"):
        apps.create(app())
        eventually(lambda: is_held_back(manager))
    assert [evictions.next(), evictions.next()] == [False, True]
    client.resource("v1", "Pod").patch("p", {"metadata": {"finalizers": None}})


def test_new_leader_sees_what_the_old_one_wrote(new_manager, proxy, apps, client, flavour):
    made = []

    def reconcile(obj):
        if not obj.status.id:
            made.append(obj.name)
            obj.status.id = "made"

    apps.create(app("first"))
    old, new = (new_manager(leader_election=LeaderElection(client.namespace, "m")) for _ in "ab")
    began, release = threading.Event(), threading.Event()
    old.control(App, flavour(lambda obj: began.set() or (release.wait(60) and reconcile(obj))))
    new.control(App, flavour(reconcile))
    old.start()
    assert began.wait(60)
    new.start()
    new.wait_for_sync()
    with proxy.watches_held("apps"):
        release.set()
        apps.wait_for("first", lambda obj: obj.status.id, timeout=60)
        old.stop()
        eventually(lambda: new.is_leader)
    eventually(lambda: reconciles(new))
    assert made == ["first"]


class OwnWrites(RuleBasedStateMachine):
    """Reconciles write two Secrets, while watches are held and another client writes them too."""

    def __init__(self, rig):
        super().__init__()
        self.rig, self.holds = rig, ExitStack()

    @rule(
        key=st.sampled_from("ab"), names=st.lists(st.sampled_from("st"), max_size=3), data=st.data()
    )
    def reconcile(self, key, names, data):
        verbs = st.sampled_from(["create", "select", "deselect", "delete"])
        self.rig.ask(key, [(data.draw(verbs), name) for name in names])

    @rule(verb=st.sampled_from(["touch", "delete"]), name=st.sampled_from("st"))
    def another_client_writes(self, verb, name):
        self.rig.write(self.rig.others, verb, name)

    @rule()
    def hold_watches(self):
        self.holds.enter_context(self.rig.proxy.watches_held("secrets"))

    @rule()
    def release_watches(self):
        self.holds.close()

    def teardown(self):
        self.holds.close()
        self.rig.finish()


class Rig:
    def __init__(self, manager, proxy, client):
        self.manager, self.proxy, self.namespace = manager, proxy, client.namespace
        self.others, self.own = (c.resource("v1", "Secret") for c in (client, manager.client))
        self.cache = manager.informers.informer(
            "v1", "Secret", namespace=self.namespace, label_selector="chosen"
        )
        self.controller = manager.control(App.api_version, App.kind, self.reconcile, workers=2)
        self.plans = {"a": [], "b": []}
        #: By key and Secret: the version that it last wrote, and the uids that it deleted.
        self.versions, self.deleted = {}, set()
        self.stale, self.checks = [], 0

    def write(self, api, verb, name):
        with suppress(AlreadyExists, NotFound):
            if verb == "create":
                return api.create(secret(name))
            if verb == "delete":
                doomed = self.others.get(name)
                with suppress(Conflict):
                    api.delete(name, uid=doomed.uid)
                    return doomed.uid
                return None
            labels = {"touch": {"n": str(self.checks)}, "select": CHOSEN, "deselect": None}[verb]
            return api.patch(name, {"metadata": {"labels": labels}})
        return None

    def reconcile(self, obj):
        for cached in self.cache.list():
            self.checks += 1
            is_old = int(cached.resource_version) < self.versions.get((obj.name, cached.name), 0)
            if is_old or (obj.name, cached.uid) in self.deleted:
                self.stale.append((obj.name, cached))
        if plans := self.plans[obj.name]:
            for verb, name in plans[0]:
                if isinstance(result := self.write(self.own, verb, name), str):
                    self.deleted.add((obj.name, result))
                elif result:
                    self.versions[obj.name, name] = int(result.resource_version)
            plans.pop(0)
            return AT_ONCE
        return None

    def ask(self, key, plan):
        self.plans[key].append(plan)
        self.controller.enqueue(f"{self.namespace}/{key}")
        eventually(lambda: not self.plans[key] or is_held_back(self.manager), interval=0.002)

    def finish(self):
        eventually(
            lambda: not any(self.plans.values()) and not pending(self.manager), interval=0.005
        )
        assert self.stale == []


def test_no_history_shows_a_reconcile_something_older_than_it_wrote(
    new_manager, proxy, apps, client
):
    rig = Rig(new_manager(), proxy, client)
    for name in rig.plans:
        apps.create(app(name))
    rig.manager.start()
    eventually(lambda: reconciles(rig.manager) >= 2)
    examples = settings(max_examples=settings.default.max_examples // 5, stateful_step_count=15)
    run_state_machine_as_test(lambda: OwnWrites(rig), settings=examples)
    assert rig.checks > 20

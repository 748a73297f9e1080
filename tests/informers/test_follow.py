from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial

from informers import follow
from kubeclient import (
    Cancellation,
    Cancelled,
    Client,
    Forbidden,
    NotFound,
    TransportError,
    UnknownKind,
)
from tests.support.informing import new_crd
from tests.support.runtime import Calls
from tests.support.waiting import eventually


@contextmanager
def following(client, *objects, **callbacks):
    """Gives (name, value, how) for each state, the errors, and the call's future."""
    states, errors, cancel = Calls(), [], Cancellation()

    def note(obj, how):
        states((obj.name, obj.get("data", {}).get("v"), how))

    callbacks = {
        "on_update": lambda obj: note(obj, "updated"),
        "on_delete": lambda obj, final: note(obj, "deleted" if final else "missing"),
        "on_error": errors.append,
    } | callbacks
    with ThreadPoolExecutor() as pool:
        try:
            yield states, errors, pool.submit(follow, client, objects, cancel=cancel, **callbacks)
        finally:
            cancel.cancel()


def client_that_may(verbs, kube_sandbox, namespace, server=None):
    def kubectl(*args):
        return kube_sandbox.kubectl("-n", namespace, *args, check=False).stdout

    kubectl("create", "role", "some", f"--verb={verbs}", "--resource=configmaps")
    kubectl("create", "rolebinding", "some", "--role=some", f"--serviceaccount={namespace}:default")
    account = f"--as=system:serviceaccount:{namespace}:default"
    eventually(lambda: "yes" in kubectl("auth", "can-i", verbs, "configmaps", account))
    token = kube_sandbox.service_account_token(namespace, "default")
    return Client.from_config(kube_sandbox.write_kubeconfig(token=token, server=server))


def test_every_later_state_is_seen_but_no_earlier_one_and_no_namesake(kube_client, maps):
    maps.put("b", "namesake")
    a = maps.put("a")
    maps.delete("b")
    maps.put("b", "past")
    b = maps.put("b")
    for name in ("a", "stranger", "b"):
        maps.put(name, "2")
        maps.delete(name)
        maps.put(name, "namesake")
    with following(kube_client, a, b) as (states, _, call):
        call.result(60)
    expected = [(name, "2", how) for name in "ab" for how in ("updated", "deleted")]
    assert [states.next() for _ in expected] == expected
    assert states.none_waiting()


def test_expired_version_is_made_up_for_by_a_list(kube_sandbox, kube_client, maps):
    known = [maps.put(name) for name in ("changed", "same", "remade")]
    maps.put("changed", "2")
    maps.delete("remade")
    maps.put("remade", "2")
    kube_sandbox.compact()
    with following(kube_client, *known) as (states, errors, _):
        assert states.next() == ("remade", "1", "missing")
        assert states.next() == ("changed", "2", "updated")
        maps.delete("same")
        assert states.next() == ("same", "1", "deleted")
    assert not any(errors)


def test_outage_is_reported_and_loses_nothing_even_without_the_right_to_list(
    kube_sandbox, kube_proxy, maps
):
    with (
        client_that_may("watch", kube_sandbox, maps.namespace, kube_proxy.server) as client,
        following(client, maps.put("a")) as (states, errors, _),
    ):
        eventually(lambda: errors == [None])
        kube_proxy.refuse()
        eventually(lambda: isinstance(errors[-1], TransportError))
        maps.put("a", "2")
        maps.put("a", "3")
        kube_proxy.heal()
        assert [states.next()[1], states.next()[1]] == ["2", "3"]
        assert errors[-1] is None


def test_user_who_may_not_watch_is_served_by_lists_unless_on_error_raises(kube_sandbox, maps):
    def give_up(error):
        raise error

    known = maps.put("a")
    maps.put("a", "2")
    with client_that_may("list", kube_sandbox, maps.namespace) as client:
        with following(client, known) as (states, _, _):
            assert states.next() == ("a", "2", "updated")
        with following(client, known, on_error=give_up) as (_, _, call):
            assert isinstance(call.exception(60), Forbidden)


def test_objects_go_with_their_kind(kube_client, kube_namespace):
    def served():
        kube_client.refresh_discovery()
        try:
            return kube_client.resource(api_version, "Widget")
        except UnknownKind:
            return None

    api_version, crd = new_crd()
    crds = kube_client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    name = crds.create(crd).name
    widget = eventually(served).create({"metadata": {"name": "w"}}, kube_namespace)
    crds.delete(name)
    eventually(lambda: not served())
    with following(kube_client, widget) as (states, _, call):
        call.result(60)
    assert states.next() == ("w", None, "missing")


def test_faults_that_no_retry_mends_reach_the_caller(kube_sandbox, kube_client, maps):
    known = maps.put("a")
    maps.put("a", "2")
    absent = partial(maps.resource.get, "absent", maps.namespace)
    with following(kube_client, known, on_update=lambda _: absent()) as (_, _, call):
        assert isinstance(call.exception(60), NotFound)
    with kube_sandbox.client() as client, following(client, known) as (states, _, call):
        states.next()
        client.close()
        assert isinstance(call.exception(60), Cancelled)
    namespace = kube_client.resource("v1", "Namespace").get(maps.namespace)
    with following(kube_client, known, namespace) as (_, _, call):
        assert "one kind and namespace" in str(call.exception(60))

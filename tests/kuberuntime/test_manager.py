"""Namespaces, background tasks, readiness checks and typed controllers."""

import subprocess
import sys

import pytest
from structlog.testing import capture_logs

from kubeclient import Cancelled, Client
from kuberuntime import LeaderElection, Manager, ManagerError, Watches, owner_reference
from tests.support.docs import ROOT
from tests.support.runtime import OURS, Calls, config_map, fetch
from tests.support.settings import Settings


@pytest.fixture
def manager(client):
    return Manager(client, namespace=client.namespace, listen="127.0.0.1:0")


def test_roles_in_each_namespace_are_enough_for_a_set_of_them(kube_sandbox, client, config_maps):
    home, other = client.namespace, kube_sandbox.create_namespace(f"{client.namespace}-other")
    rbac = "rbac.authorization.k8s.io/v1"
    rule = {"apiGroups": [""], "resources": ["configmaps", "secrets"], "verbs": ["list", "watch"]}
    binding = {
        "metadata": {"name": "reader"},
        "roleRef": {"kind": "Role", "name": "reader"},
        "subjects": [{"kind": "ServiceAccount", "namespace": home, "name": "default"}],
    }
    for namespace in (home, other):
        client.resource(rbac, "Role").create(
            {"metadata": {"name": "reader"}, "rules": [rule]}, namespace
        )
        client.resource(rbac, "RoleBinding").create(binding, namespace)
        owner = config_maps.create(config_map("a"), namespace)
    token, seen = kube_sandbox.service_account_token(home, "default"), Calls()
    with Client.from_config(kube_sandbox.write_kubeconfig(token=token)) as confined:
        manager = Manager(confined, namespace=[home, other])
        manager.control("v1", "ConfigMap", seen, label_selector=OURS, owns=[("v1", "Secret")])
        with manager:
            assert {seen.next().namespace, seen.next().namespace} == {home, other}
            child = {"metadata": {"name": "child", "ownerReferences": [owner_reference(owner)]}}
            client.resource("v1", "Secret").create(child, other)
            assert seen.next().key == owner.key
    kube_sandbox.delete_namespace(other)


def test_namespace_argument_names_all_one_or_several(kube_client):
    def scope(namespace):
        return Manager(kube_client, namespace=namespace).namespaces

    assert scope(None) is None
    assert scope("a") == scope(["a", "a"]) == {"a"}
    assert scope(["b", "a"]) == {"a", "b"}
    with pytest.raises(ValueError, match="a name, several names, or None"):
        scope([])


def test_standby_runs_only_the_tasks_that_need_no_leadership(client):
    leases, steps = client.resource("coordination.k8s.io/v1", "Lease"), Calls()
    spec = {"holderIdentity": "other", "leaseDurationSeconds": 3000}
    leases.create({"metadata": {"name": "lock"}, "spec": spec})
    manager = Manager(client, leader_election=LeaderElection(client.namespace, "lock", "me"))

    def task(name):
        steps((name, manager.is_leader))
        manager.stopping.wait(60)
        steps(leases.get("lock")["spec"]["holderIdentity"])

    manager.add_task(lambda: task("leader's"))
    manager.add_task(lambda: task("everyone's"), needs_leadership=False)
    with manager:
        assert steps.next() == ("everyone's", False)
        with client.fork(guarded=False) as other:
            other.resource("coordination.k8s.io/v1", "Lease").patch(
                "lock", {"spec": {"holderIdentity": ""}}
            )
        assert steps.next() == ("leader's", True)
    assert [steps.next(), steps.next()] == ["me", "me"]


def test_task_that_raises_fails_the_manager(manager):
    def poll_billing():
        raise OSError("no route")

    manager.add_task(poll_billing)
    with pytest.raises(ManagerError, match=r"the task poll_billing failed: OSError\('no route"):
        manager.run()


def test_task_may_return_or_be_cut_short_by_the_stop(manager, config_maps):
    def stop_then_read():
        manager.stop()
        with pytest.raises(Cancelled) as error:
            config_maps.get("a", cancel=manager.stopping)
        raise error.value

    manager.add_task(lambda: None)
    manager.add_task(stop_then_read)
    manager.run()
    assert manager.failure is None


def test_task_that_ignores_the_stop_is_named(client):
    manager, began, release = Manager(client, shutdown_timeout=0.05), Calls(), Calls()
    manager.add_task(lambda: (began(None), release.next()), name="deaf")
    with pytest.raises(ManagerError, match=r"task-deaf did not stop within 0.05 s$"), manager:
        began.next()
    release(None)


def test_own_checks_decide_readiness_but_not_liveness(manager):
    database = {"up": False}
    manager.add_ready_check("database", lambda: database["up"])
    with pytest.raises(ValueError, match="there is a check called 'database'"):
        manager.add_ready_check("database", bool)
    with manager, capture_logs():
        assert fetch(manager, "/readyz") == (
            503,
            "[-]database failed: not ready\nreadyz check failed\n",
        )
        assert fetch(manager, "/livez")[0] == 200
        database.clear()
        assert "[-]database failed: raised KeyError\n" in fetch(manager, "/readyz")[1]
        database["up"] = True
        assert fetch(manager, "/readyz")[0] == 200
        with pytest.raises(ManagerError, match="add tasks before the manager starts"):
            manager.add_task(print)


def test_typed_controller_skips_an_object_until_it_fits(manager, config_maps):
    seen = Calls()
    manager.control(Settings, lambda each: seen((each.name, each.data.size)), label_selector=OURS)
    config_maps.create(config_map("bad", {"size": "huge"}))
    config_maps.create(config_map("good", {"size": "1"}))
    with manager:
        assert seen.next() == ("good", "1")
        config_maps.patch("bad", {"data": {"size": "2"}})
        assert seen.next() == ("bad", "2")


def test_retry_does_not_see_what_the_failed_reconcile_edited(manager, config_maps):
    seen = Calls()

    def reconcile(settings):
        seen(settings.data.size)
        settings.data.size = "99"
        raise OSError

    manager.control(Settings, reconcile=reconcile, label_selector=OURS)
    config_maps.create(config_map("a", {"size": "1"}))
    with manager:
        assert [seen.next(), seen.next()] == ["1", "1"]


def test_classes_name_what_is_owned_and_watched(manager, client, config_maps):
    seen = Calls()
    by_colour = Watches(Settings, lambda each: [f"{each.namespace}/{each.data.colour}"])
    manager.control("v1", "Secret", seen, owns=[Settings], watches=[by_colour])
    secrets = client.resource("v1", "Secret")
    owner, _ = (secrets.create({"metadata": {"name": name}}) for name in ("owner", "red"))
    with manager:
        assert {seen.next().name, seen.next().name} == {"owner", "red"}
        config_maps.create(config_map("a", {"size": "1"}, ownerReferences=[owner_reference(owner)]))
        assert seen.next().name == "owner"
        config_maps.create(config_map("b", {"size": "1", "colour": "red"}))
        assert seen.next().name == "red"


@pytest.mark.parametrize("arguments", [(Settings,), ("v1", print), (dict, print)])
def test_arguments_that_name_no_kind_and_function_are_refused(manager, arguments):
    with pytest.raises(TypeError, match="expected api_version, kind and a function"):
        manager.control(*arguments)


def test_mypy_accepts_the_example_and_refuses_each_mistake_in_wiring():
    files = ["examples/website/website.py", "tests/kuberuntime/samples/wiring.py"]
    result = subprocess.run(
        [sys.executable, "-m", "mypy", "--strict", *files], cwd=ROOT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr

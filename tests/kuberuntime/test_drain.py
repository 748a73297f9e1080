import pytest

from kubeclient import TooManyRequests
from kuberuntime import DrainBlocked, Drainer, evict
from kubesandbox import Outcome
from tests.support.simulated_pods import Pods
from tests.support.waiting import eventually
from tests.support.workloads import deploy_web, web_pods


@pytest.fixture
def node(fleet):
    fleet.nodes.behaviour = lambda pod: Outcome(seconds=0 if pod.name == "ended" else None)
    return fleet.nodes.add(1)[0]


def names(fleet):
    return {pod.name for pod in fleet.pods()}


def test_drain_cordons_and_moves_the_workload(fleet, node):
    deploy_web(fleet, 2, min_available=1)
    [other] = fleet.nodes.add(1)
    Drainer(fleet.client).drain(node)
    assert fleet.node_api.get(node)["spec"]["unschedulable"]
    assert node not in {pod["spec"].get("nodeName") for pod in web_pods(fleet)}
    eventually(lambda: [pod["spec"].get("nodeName") for pod in web_pods(fleet)] == [other] * 2)


def test_budget_is_honoured_and_named_and_its_refusal_is_not_retried(fleet, node):
    deploy_web(fleet, 1, min_available=1)
    [pod], requests = web_pods(fleet), fleet.requests_of(fleet.client)
    with pytest.raises(TooManyRequests):
        evict(fleet.client, pod)
    assert requests == ["create"]
    with pytest.raises(DrainBlocked, match=f"{pod.key} cannot be evicted: .*budget web"):
        Drainer(fleet.client).drain(node, timeout=0)
    [why] = Drainer(fleet.client).blockers()[node]
    assert "the budget web" in why
    assert [each.uid for each in web_pods(fleet)] == [pod.uid]


@pytest.mark.parametrize(
    ("spec", "options", "words"),
    [
        ({}, {"force": True}, "no controller"),
        (
            {"volumes": [{"name": "cache", "emptyDir": {}}]},
            {"force": True, "delete_empty_dir_data": True},
            "emptyDir",
        ),
    ],
)
def test_pod_that_would_be_lost_stops_every_eviction(fleet, node, spec, options, words):
    deploy_web(fleet, 1)
    Pods(fleet.client, fleet.namespace).create("bare", node, **spec)
    before = names(fleet)
    with pytest.raises(DrainBlocked, match=f"bare has {words}"):
        Drainer(fleet.client).drain(node)
    assert names(fleet) == before
    assert words in Drainer(fleet.client).blockers()[node][0]
    Drainer(fleet.client, **options).drain(node)
    assert not names(fleet) & before


def test_daemons_mirrors_and_kept_pods_stay_and_finished_ones_go(fleet, node):
    deploy_web(fleet, 1, kind="DaemonSet")
    pods = Pods(fleet.client, fleet.namespace)
    for name in ("kept", "unselected", "ended"):
        pods.create(name, node)
    pods.api.patch("unselected", {"metadata": {"labels": {"stay": "yes"}}}, fleet.namespace)
    pods.wait("ended", "Succeeded")
    mirror = {"name": "mirror", "annotations": {"kubernetes.io/config.mirror": "hash"}}
    spec = {"nodeName": node, "containers": [{"name": "main", "image": "etcd"}]}
    pods.api.create({"metadata": mirror, "spec": spec}, fleet.namespace)
    before = names(fleet)
    Drainer(fleet.client, pod_selector="!stay", keep=lambda pod: pod.name == "kept").drain(node)
    assert names(fleet) == before - {"ended"}


def test_pod_that_tolerates_the_cordon_is_evicted_only_once(fleet, node):
    deploy_web(fleet, 1, tolerations=[{"operator": "Exists"}])
    before, drainer = names(fleet), Drainer(fleet.client)
    assert drainer.evict_pods(node)
    eventually(
        lambda: (
            [pod["spec"].get("nodeName") for pod in web_pods(fleet) if pod.name not in before]
            == [node]
        )
    )
    eventually(lambda: not before & names(fleet))
    assert drainer.evict_pods(node) == []


def test_eviction_spares_a_later_pod_of_the_same_name(fleet, node):
    pods = Pods(fleet.client, fleet.namespace)
    first = pods.create("reused", node)
    pods.delete("reused")
    pods.wait_until_gone("reused")
    evict(fleet.client, first)
    pods.create("reused", node)
    evict(fleet.client, first)
    assert pods.get("reused").deletion_timestamp is None

import itertools
from datetime import UTC, datetime, timedelta

import pytest

from kubeclient import TooManyRequests
from kuberuntime import DrainBlocked, Drainer, evict
from kubesandbox import Outcome
from tests.support.fleet import is_refused
from tests.support.simulated_pods import Pods, pod_spec
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web, web_pods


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
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    [pod], requests = web_pods(fleet), fleet.requests_of(fleet.client)
    with pytest.raises(TooManyRequests):
        evict(fleet.client, pod)
    assert requests == ["create"]
    with pytest.raises(DrainBlocked, match=f"{pod.key} cannot be evicted: .*budget web"):
        Drainer(fleet.client).drain(node, timeout=0)
    [why] = Drainer(fleet.client).blockers()[node]
    assert "disruption budget web" in why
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
    deploy_web(fleet, 1, spec=RECREATE)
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


def wait_for_replacement(fleet, gone):
    """Returns the one web Pod, once it is a new one that has a node."""

    def replacement():
        pods = web_pods(fleet)
        is_new = len(pods) == 1 and pods[0].uid != gone.uid and pods[0]["spec"].get("nodeName")
        return is_new and pods[0]

    return eventually(replacement)


def deploy_ignoring_the_cordon(fleet, node, way):
    ways = {"nodeName": node, "tolerations": [{"operator": "Exists"}]}
    deploy_web(fleet, 1, spec=RECREATE, **{way: ways[way]})
    fleet.node_api.patch(node, {"spec": {"unschedulable": True}})
    return web_pods(fleet)[0]


def bind(fleet, name, node, **spec):
    """Lands a Pod on the node, as a scheduler does that has not seen the cordon."""
    body = {"metadata": {"name": name}, "spec": pod_spec(schedulerName="by-hand", **spec)}
    pod = fleet.pod_api.create(body, fleet.namespace)
    binding = {"apiVersion": "v1", "kind": "Binding", "metadata": {"name": name}}
    bindings = fleet.client.resource("v1", "Binding")
    bindings.create(binding | {"target": {"name": node}}, fleet.namespace)
    return pod


def begin_drain_that_a_slow_pod_holds(fleet, node, **options):
    fleet.nodes.behaviour = lambda pod: Outcome(
        seconds=None, termination_seconds=None if pod.name == "slow" else 0
    )
    pods = Pods(fleet.client, fleet.namespace)
    pods.create("slow", node)
    pods.wait("slow", "Running")
    drainer = Drainer(fleet.client, force=True, **options)
    assert drainer.evict_pods(node) == [f"Pod {fleet.namespace}/slow is still terminating"]
    return drainer


@pytest.mark.parametrize("way", ["nodeName", "tolerations"])
def test_pod_that_ignores_the_cordon_is_evicted_once_even_across_a_restart(fleet, node, way):
    first = deploy_ignoring_the_cordon(fleet, node, way)
    # Creation times are whole seconds, so this one must be over before the drain begins.
    created = datetime.fromisoformat(first["metadata"]["creationTimestamp"])
    eventually(lambda: datetime.now(UTC) >= created + timedelta(seconds=1))
    drainer, began = Drainer(fleet.client), datetime.now(UTC)
    assert drainer.evict_pods(node, began)
    second = wait_for_replacement(fleet, first)
    assert second["spec"]["nodeName"] == node
    assert drainer.evict_pods(node, began) == []
    assert Drainer(fleet.client).evict_pods(node, began) == []
    assert fleet.pod_api.get(second.name, fleet.namespace).deletion_timestamp is None


def test_drain_of_a_pinned_deployment_ends_after_one_eviction(fleet, node):
    first = deploy_ignoring_the_cordon(fleet, node, "nodeName")
    requests = fleet.requests_of(fleet.client)
    Drainer(fleet.client).drain(node, timeout=30)
    assert requests.count("create") == 1
    wait_for_replacement(fleet, first)


@pytest.mark.parametrize("restarted", [False, True])
def test_pod_that_a_scheduler_binds_late_is_evicted_and_a_pinned_one_stays(fleet, node, restarted):
    began = datetime.now(UTC)
    drainer = begin_drain_that_a_slow_pod_holds(fleet, node)
    # This toleration does not match the cordon's taint, which has no value.
    bind(
        fleet, "late", node, tolerations=[{"key": "node.kubernetes.io/unschedulable", "value": "x"}]
    )
    Pods(fleet.client, fleet.namespace).create("pinned", node)
    if restarted:
        remaining = Drainer(fleet.client, force=True).evict_pods(node, began)
    else:
        remaining = drainer.evict_pods(node)
    assert f"Pod {fleet.namespace}/late is still terminating" in remaining
    eventually(lambda: names(fleet) == {"slow", "pinned"})


def test_pods_that_a_scheduler_keeps_binding_to_the_cordoned_node_are_left_in_the_end(fleet, node):
    drainer, numbers = begin_drain_that_a_slow_pod_holds(fleet, node), itertools.count()

    def is_left():
        pod = bind(fleet, f"again-{next(numbers)}", node)
        return f"Pod {pod.key} is still terminating" not in drainer.evict_pods(node)

    eventually(is_left, interval=0.3)
    assert next(numbers) > 3


def test_pod_whose_containers_have_ended_holds_no_drain(fleet, node):
    pods = Pods(fleet.client, fleet.namespace)
    for name, phase in {"ended": "Succeeded", "stopped": "Running"}.items():
        pods.create(name, node, finalizers=["example.com/keep"])
        fleet.callback(pods.release, name)
        pods.wait(name, phase)
    drainer = Drainer(fleet.client, force=True)
    assert drainer.evict_pods(node) == [f"Pod {fleet.namespace}/stopped is still terminating"]
    eventually(lambda: drainer.evict_pods(node) == [])
    assert names(fleet) == {"ended", "stopped"}


def test_deleted_pod_holds_a_drain_until_its_last_container_ends_whatever_its_phase(fleet, node):
    fleet.nodes.set_ready(node, False)  # The test reports in its kubelet's place.
    pods = Pods(fleet.client, fleet.namespace)
    sidecar = {"name": "sidecar", "image": "proxy", "restartPolicy": "Always"}
    pods.create("deleted", node, initContainers=[sidecar])
    pods.delete("deleted")

    def holds(main, sidecar):
        def statuses(name, state):
            details = {"exitCode": 0} if state == "terminated" else {}
            return [{"name": name, "state": {state: details}}]

        status = {
            "phase": "Running",
            "containerStatuses": statuses("main", main),
            "initContainerStatuses": statuses("sidecar", sidecar),
        }
        pods.api.patch_status("deleted", status, fleet.namespace)
        return bool(Drainer(fleet.client).evict_pods(node))

    assert Drainer(fleet.client).evict_pods(node)
    assert holds("running", "running")
    assert holds("terminated", "running")
    assert not holds("terminated", "terminated")


def test_refused_eviction_blocks_a_drain_only_if_the_pod_still_runs(fleet, node):
    pods = Pods(fleet.client, fleet.namespace)
    pods.create("ended", node)
    running = pods.create("running", node)
    pods.wait("ended", "Succeeded")
    fleet.deny("CREATE", "pods/eviction", "its volume has no other replica")
    eventually(lambda: is_refused(lambda: evict(fleet.client, running, dry_run=True)))
    drainer = Drainer(fleet.client, force=True)
    [why] = drainer.evict_pods(node)
    assert why.startswith(f"Pod {running.key} cannot be evicted")
    assert "no other replica" in why
    assert drainer.blockers([node]) == {node: [why]}


def test_eviction_spares_a_later_pod_of_the_same_name(fleet, node):
    pods = Pods(fleet.client, fleet.namespace)
    first = pods.create("reused", node)
    pods.delete("reused")
    pods.wait_until_gone("reused")
    evict(fleet.client, first)
    pods.create("reused", node)
    evict(fleet.client, first)
    assert pods.get("reused").deletion_timestamp is None

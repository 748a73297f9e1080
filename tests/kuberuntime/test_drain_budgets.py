"""A drain asks again for an eviction only when the answer may have changed."""

from datetime import timedelta

import pytest

from kubeclient import Client
from kuberuntime import Drainer, evict
from kubesandbox import RequestProxy
from tests.support.fleet import ShiftedClock, is_refused
from tests.support.waiting import eventually
from tests.support.workloads import WEB, deploy_web, web_pods


class Blocked:
    """Holds a cordoned node with three Pods, under a budget that allows nothing."""

    def __init__(self, fleet):
        self.fleet, self.clock = fleet, ShiftedClock()
        fleet.hold_pods()
        [self.node] = fleet.nodes.add(1)
        deploy_web(fleet, 3, min_available=3)
        fleet.node_api.patch(self.node, {"spec": {"unschedulable": True}})
        self.budgets = fleet.client.resource("policy/v1", "PodDisruptionBudget")
        self.proxy = fleet.enter_context(RequestProxy(fleet.sandbox))
        self.drain_with(self.proxy.kubeconfig)

    def drain_with(self, kubeconfig):
        client = self.fleet.enter_context(Client.from_config(kubeconfig))
        self.drainer = Drainer(client, surge=False, clock=self.clock)

    def round(self):
        """Returns the codes of its evictions."""
        self.proxy.requests.clear()
        self.remaining = self.drainer.evict_pods(self.node)
        return [each.code for each in self.proxy.requests if each.resource == "pods/eviction"]

    def edit_budget(self, **spec):
        self.budgets.patch("web", {"spec": spec}, self.fleet.namespace)
        self.await_budget(lambda b: b["status"]["observedGeneration"] == b.generation)

    def await_budget(self, holds):
        eventually(lambda: holds(self.budgets.get("web", self.fleet.namespace)))


@pytest.fixture
def blocked(fleet):
    return Blocked(fleet)


def test_each_pod_is_asked_for_once_a_minute_until_its_budget_allows_it(blocked):
    assert blocked.round() == [429] * 3
    first = blocked.remaining
    assert (blocked.round(), blocked.remaining) == ([], first)
    blocked.clock.shift = timedelta(seconds=61)
    assert (blocked.round(), blocked.round()) == ([429] * 3, [])
    blocked.edit_budget(minAvailable=2)
    assert blocked.round() == [201, 429]


def test_pod_that_is_not_ready_goes_once_the_policy_lets_it(fleet, blocked):
    fleet.nodes.set_ready(blocked.node, False)  # The test reports in its kubelet's place.
    for pod in web_pods(fleet):
        unready = {"conditions": [{"type": "Ready", "status": "False"}]}
        fleet.pod_api.patch_status(pod.name, unready, fleet.namespace)
    blocked.await_budget(lambda budget: budget["status"]["currentHealthy"] == 0)
    assert (blocked.round(), blocked.round()) == ([429] * 3, [])
    blocked.edit_budget(unhealthyPodEvictionPolicy="AlwaysAllow")
    assert blocked.round() == [201] * 3


def test_pod_with_two_budgets_is_asked_for_again_once_it_has_one(fleet, blocked):
    blocked.edit_budget(minAvailable=0)
    second = {"metadata": {"name": "second"}, "spec": {"selector": WEB, "minAvailable": 0}}
    blocked.budgets.create(second, fleet.namespace)
    assert (blocked.round(), blocked.round()) == ([500] * 3, [])
    blocked.budgets.delete("second", fleet.namespace)
    assert blocked.round()[0] == 201


def test_refusal_by_admission_is_asked_about_in_every_round(fleet, blocked):
    blocked.edit_budget(minAvailable=0)
    fleet.deny("CREATE", "pods/eviction", "not now")
    eventually(lambda: is_refused(lambda: evict(fleet.client, web_pods(fleet)[0], dry_run=True)))
    blocked.edit_budget(minAvailable=3)
    assert len(blocked.round()) == len(blocked.round()) == 3


def test_drain_that_may_not_list_budgets_asks_in_every_round(fleet, blocked):
    name, rights = fleet.namespace, ("--verb=list,create", "--resource=pods,pods/eviction")
    fleet.kubectl("create", "clusterrole", name, *rights)
    account = f"--serviceaccount={name}:default"
    fleet.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", account)
    token = fleet.kubectl("create", "token", "default").stdout.strip()
    blocked.drain_with(fleet.sandbox.write_kubeconfig(server=blocked.proxy.server, token=token))
    eventually(lambda: not is_refused(blocked.round))
    assert blocked.round() == [429] * 3
    blocked.edit_budget(minAvailable=0)
    assert blocked.round()[0] == 201

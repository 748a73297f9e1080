"""The controller's drain, among Pods that never quite leave their node."""

from datetime import UTC, datetime, timedelta
from functools import partial

from controller.effects import poll
from controller.maintenance.effects import workloads
from kubesandbox import Outcome
from tests.support import maintained
from tests.support.simulated_pods import Pods
from tests.support.waiting import eventually
from tests.support.workloads import RECREATE, deploy_web, web_pods


def test_drain_ends_beside_a_pinned_deployment_and_a_finished_pod_with_a_finalizer(fleet):
    maintained.simulate(fleet)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, nodeName=node)
    [first], pods = web_pods(fleet), Pods(fleet.client, fleet.namespace)
    containers = [{"name": "main", "image": "task", "command": ["true"]}]
    pods.create("finished", node, finalizers=["example.com/keep"], containers=containers)
    fleet.callback(pods.release, "finished")
    pods.wait("finished", "Succeeded")
    maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    fleet.wait(phase="Complete", succeeded=1)
    ended = [run for run in fleet.nodes.started if run.name.startswith("web") and run.finished_at]
    assert [run.uid for run in ended] == [first.uid]


def test_restart_in_mid_drain_does_not_evict_the_pinned_replacement(fleet):
    def wait_for_the_next_second():
        """The drain's start and the Pods' creation are stored in whole seconds."""
        due = datetime.now(UTC).replace(microsecond=0) + timedelta(seconds=1)
        eventually(lambda: datetime.now(UTC) > due)

    fleet.nodes.behaviour = lambda pod: Outcome(termination_seconds=None)
    [node] = fleet.nodes.add(1)
    deploy_web(fleet, 1, nodeName=node)
    [first], manager = web_pods(fleet), maintained.start(fleet)
    wait_for_the_next_second()
    maintained.create(fleet, settings={"drain": {}})
    [second] = eventually(lambda: [pod for pod in web_pods(fleet) if pod.uid != first.uid])
    manager.stop()
    fleet.nodes.finish(first)
    wait_for_the_next_second()
    maintained.start(fleet)
    fleet.wait(phase="Complete", succeeded=1)
    assert fleet.pod_api.get(second.name, fleet.namespace).deletion_timestamp is None


def test_drain_goes_on_when_its_budget_changes_without_waiting_for_its_next_round(
    fleet, monkeypatch
):
    monkeypatch.setattr(poll, "_SHORTEST", 3600)
    monkeypatch.setattr(workloads, "Poll", partial(poll.Poll, longest=3600))
    maintained.simulate(fleet)
    fleet.nodes.add(1)
    deploy_web(fleet, 1, min_available=1, spec=RECREATE)
    [pod], _ = web_pods(fleet), maintained.start(fleet)
    maintained.create(fleet, settings={"drain": {}})
    eventually(lambda: "disruption budget" in str(fleet.status().get("activeNodes")))
    budgets = fleet.client.resource("policy/v1", "PodDisruptionBudget")
    budgets.patch("web", {"spec": {"minAvailable": 0}}, fleet.namespace)
    eventually(lambda: pod.uid not in {each.uid for each in web_pods(fleet)})

"""Our own controllers under `crash_test`.

A whole crash test takes minutes, so these try only the trials that risk the most. With
DAEMONSETJOB_EVERY_WRITE=1 they try every fault at every write.
"""

import os
import sys
from contextlib import contextmanager

import pytest

from api import API_VERSION, KIND
from kubesandbox import Outcome, SimulatedNodes, crash_test
from tests.support.docs import ROOT
from tests.support.fleet import job_template
from tests.support.maintained import EVERY_STEP, step_of
from tests.support.runtime import config_map, deployment

EVERY_WRITE = bool(os.environ.get("DAEMONSETJOB_EVERY_WRITE"))
pytestmark = [pytest.mark.timeout(7200)] if EVERY_WRITE else []


def trials(only):
    if EVERY_WRITE:
        return {"faults": ["kill", "lost-answer", "stale-cache", "kill-before"]}
    return {"only": only}


def test_image_lister(kube_sandbox):
    def scenario(client, namespace):
        deployments = client.resource("apps/v1", "Deployment")
        for image in ("one", "two"):
            deployments.apply(deployment("web", image), namespace, field_manager="test")
            client.resource("v1", "ConfigMap").wait_for(
                "web-images", lambda obj, wanted=image: obj["data"]["main"] == wanted, namespace
            )

    def check(client, namespace):
        [listing] = client.resource("v1", "ConfigMap").list(namespace)
        assert (listing["data"], len(listing.owner_references)) == ({"main": "two"}, 1)

    command = [sys.executable, ROOT / "examples/image_lister.py"]
    chosen = trials("lost-answer at apply configmaps web-images #1")
    assert crash_test(kube_sandbox, command, scenario, check, **chosen).trials


def test_checksummer(kube_sandbox):
    def scenario(client, namespace):
        body = config_map("a", {"a": "b"}, labels={"checksum": "true"})
        client.resource("v1", "ConfigMap").create(body, namespace)

    def check(client, namespace):
        assert (
            "example.com/checksum"
            in client.resource("v1", "ConfigMap").get("a", namespace).annotations
        )

    command = [sys.executable, ROOT / "examples/checksummer.py"]
    chosen = trials("stale-cache at patch configmaps a #1")
    assert crash_test(kube_sandbox, command, scenario, check, **chosen).trials


@pytest.mark.parametrize("maintenance", [False, True], ids=["plain", "maintenance"])
def test_daemonsetjob_runs_each_script_once(kube_sandbox, maintenance):
    fleets, count = {}, 1 if maintenance else 2

    @contextmanager
    def nodes(client, namespace):
        with SimulatedNodes(kube_sandbox, prefix=namespace, labels={"trial": namespace}) as fleet:

            def behaviour(pod):
                if step_of(pod) == "Reboot":
                    fleet.reboot(pod["spec"]["nodeName"])
                return Outcome()

            fleet.behaviour, fleets[namespace] = behaviour, fleet
            fleet.add(count)
            yield

    def scenario(client, namespace):
        selector = {"matchLabels": {"trial": namespace}}
        spec = {"nodeSelector": selector, "jobTemplate": job_template(), "maxParallel": 1}
        spec |= {"maintenance": {"lock": namespace, **EVERY_STEP}} if maintenance else {}
        api = client.resource(API_VERSION, KIND)
        api.create({"metadata": {"name": "task"}, "spec": spec}, namespace)
        api.wait_for("task", lambda obj: obj["status"].get("completionTime"), namespace)

    def check(client, namespace):
        status = client.resource(API_VERSION, KIND).get("task", namespace)["status"]
        assert (status["phase"], status["succeeded"]) == ("Complete", count), status
        fleet = fleets[namespace]
        assert fleet.run_counts() == dict.fromkeys(fleet.names, 4 if maintenance else 1)
        for node in map(client.resource("v1", "Node").get, fleet.names):
            assert not node["spec"].get("unschedulable")
            assert not [name for name in node.annotations if name.startswith("workflow.k8s.io/")]

    def command(namespace):
        flags = ["--listen=127.0.0.1:0", "--leader-elect", f"--namespace={namespace}"]
        allowed = f"--maintenance-namespace={namespace}"
        return [sys.executable, "-m", "daemonsetjob", "controller", *flags, allowed]

    chosen = trials("kill at create jobs #2")
    summary = crash_test(kube_sandbox, command, scenario, check, fixture=nodes, **chosen)
    print(
        f"{len(summary.writes)} writes, {len(summary.trials)} trials, {len(summary.missed)} missed"
    )
    assert summary.trials

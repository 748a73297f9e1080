"""Maintenance on the sandbox."""

import pytest

from api.claim import read_claim
from api.labels import STEP_ANNOTATION
from kubesandbox import Outcome
from tests.support.fleet import node_of
from tests.support.waiting import eventually


def command(step):
    """It tells a simulated node which step its Pod is."""
    return {"command": [step]}


EVERY_STEP = {
    "needed": command("Check"),
    "drain": {},
    "reboot": command("Reboot"),
    "verify": command("Verify"),
}


def start(fleet, **options):
    return fleet.start_controller(maintenance_namespaces=[fleet.namespace], **options)


def create(fleet, name="task", settings=EVERY_STEP, **spec):
    """Under a lock of the test's own."""
    maintenance = {"lock": fleet.namespace, **settings}
    return fleet.create(name, **{"maxParallel": 1, "maintenance": maintenance, **spec})


def step_of(pod):
    return pod["spec"]["containers"][0]["command"][-1].replace("true", "Run")


def simulate(fleet, **outcomes):
    """Has the steps' Pods succeed, but for the steps named, and has `Reboot` reboot."""

    def behaviour(pod):
        if pod["spec"]["restartPolicy"] == "Always":
            return Outcome(seconds=None)
        step = step_of(pod)
        if step == "Reboot" and step not in outcomes:
            fleet.nodes.reboot(node_of(pod))
        return outcomes.get(step, Outcome(logs=f"{step} is done\n"))

    fleet.nodes.behaviour = behaviour


def wait_for_step(fleet, step, name="task"):
    def reached():
        status = fleet.status(name)
        if status.get("completionTime"):
            pytest.fail(f"the run has ended before {step}: {status}")
        active = [each for each in status.get("activeNodes", ()) if each["step"] == step]
        assert active, f"no node is in {step}: {status}"
        return active[0]

    return eventually(reached, timeout=240)


def claim_on(fleet, node):
    return read_claim(fleet.node_api.get(node).annotations)


def is_cordoned(fleet, node):
    return fleet.node_api.get(node)["spec"].get("unschedulable", False)


def is_in_service(fleet, node):
    return not (claim_on(fleet, node) or is_cordoned(fleet, node))


def note_steps(fleet):
    """Returns a list that grows by the step of each Pod that the present behaviour is asked for."""
    steps, behaviour = [], fleet.nodes.behaviour

    def noting(pod):
        steps.append(step_of(pod))
        return behaviour(pod)

    fleet.nodes.behaviour = noting
    return steps


def steps_taken(fleet):
    return sorted((node_of(job), job.annotations[STEP_ANNOTATION]) for job in fleet.jobs())


def node_events(fleet, node):
    events = fleet.client.resource("v1", "Event")
    found = events.list("default", field_selector=f"involvedObject.name={node}")
    return {event["reason"]: event.get("message", "") for event in found}


def only_on(node):
    """Returns a Pod's affinity."""
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    return {"nodeAffinity": required}

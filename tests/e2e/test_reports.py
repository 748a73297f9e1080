"""Reports on the real API server."""

from api.crd import definitions
from api.report import LONGEST_MESSAGE, LONGEST_OUTPUT, NODES_PER_PIECE
from api.types import read
from controller.reports.effects.control import ReportControl
from kuberuntime import Manager
from kubesandbox import Sandbox, SimulatedNodes
from tests.support.fleet import Fleet, job_template
from tests.support.simulation import Simulation
from tests.support.waiting import eventually


def outcomes(fleet, run):
    pieces = [piece for piece in fleet.reports() if piece.run == run]
    return {node.name: node.outcome for piece in pieces for node in piece.nodes}


def test_reports_outlive_jobs_and_restarts_keep_to_the_limit_and_go_with_their_owner(fleet):
    first, second = fleet.nodes.add(2)
    fleet.fail_on(first)
    manager = fleet.start_controller()
    fleet.create(jobTemplate=job_template(job={"ttlSecondsAfterFinished": 0}), historyLimit=2)
    fleet.wait(phase="Failed")
    assert outcomes(fleet, 1) == {first: "Failed", second: "Succeeded"}
    eventually(lambda: not fleet.jobs())
    eventually(lambda: "Error" in [node.reason for node in fleet.reports()[0].nodes])

    manager.stop()
    before = fleet.reports()
    fleet.start_controller()
    fleet.settle()
    assert fleet.reports() == before
    for run in (2, 3):
        fleet.edit(rerun={"id": str(run), "failedOnly": True})
        fleet.wait(phase="Failed", run=run)
    eventually(lambda: fleet.reported_runs() == {2, 3})
    assert outcomes(fleet, 3) == {first: "Failed"}

    fleet.api.delete("task", fleet.namespace)
    eventually(lambda: not fleet.reports())


def test_run_goes_on_when_its_report_is_deleted(fleet):
    first, second = fleet.nodes.add(2)
    fleet.hold_pods()
    fleet.start_controller()
    fleet.create()
    pods = fleet.running_pods(2)
    fleet.nodes.finish(pods[0])
    eventually(lambda: first in outcomes(fleet, 1))
    fleet.kubectl("delete", "dsjr", "--all")
    fleet.nodes.finish(pods[1])
    fleet.wait(phase="Complete", succeeded=2)
    assert outcomes(fleet, 1) == {second: "Succeeded"}


def test_runs_go_on_without_the_crd_and_are_reported_once_it_is_there():
    ours, reports = definitions()
    with (
        Sandbox(manifests=[ours]) as sandbox,
        sandbox.client() as client,
        SimulatedNodes(sandbox) as nodes,
        Fleet(sandbox, client, "default", nodes) as fleet,
    ):
        [node] = nodes.add(1)
        fleet.start_controller()
        fleet.create(jobTemplate=job_template(job={"ttlSecondsAfterFinished": 0}))
        fleet.wait(phase="Complete")
        [event] = eventually(lambda: fleet.events("FailedReport"))
        assert "is its CRD installed?" in event["message"]
        eventually(lambda: not fleet.jobs())

        client.resource(reports["apiVersion"], reports["kind"]).create(reports)
        eventually(lambda: fleet.kubectl("get", "dsjr", check=False).returncode == 0)
        eventually(lambda: outcomes(fleet, 1) == {node: "Succeeded"})


def test_5000_failed_nodes_with_long_messages_fit_their_reports(fleet):
    """The simulation makes the pieces. In the first, JSON must escape every character."""
    sim = Simulation([f"{index:0>253}" for index in range(5000)])
    for node in sim.nodes.values():
        sim.create_pod(sim.add_job(node.name, node.name, node_id=node.id, finished=sim.now))
    for index, pod in enumerate(list(sim.pods.values())):
        letter = "\x01" if index < NODES_PER_PIECE else "x"
        words = {"message": letter * LONGEST_MESSAGE, "output": letter * LONGEST_OUTPUT}
        sim.pods.put(pod, phase="Failed", reason="Error", exit_code=255, **words)
    while sim.react():
        pass

    owner, control = read(fleet.create()), ReportControl(Manager(fleet.client, "reports"))
    for piece in sim.reports[sim.owner_uid].values():
        control.write(owner, piece)
    stored = {node.name: node for piece in control.pieces(owner, 1) for node in piece.nodes}
    assert stored == sim.report(1)
    assert [len(node.output) for node in stored.values()] == [LONGEST_OUTPUT] * 5000

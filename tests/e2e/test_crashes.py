"""The controller as a real process, killed without warning."""

from kubesandbox import Outcome
from tests.support.commands import controller_process
from tests.support.fleet import job_template
from tests.support.waiting import eventually


def test_sigkills_in_a_rollout_with_a_ttl_of_zero_run_each_node_once_within_the_limit(fleet):
    nodes = fleet.nodes.add(70)
    fleet.nodes.behaviour = lambda _: Outcome(seconds=0.5)
    fleet.create(jobTemplate=job_template(job={"ttlSecondsAfterFinished": 0}), maxParallel=10)

    def controller():
        return controller_process(fleet.sandbox.kubeconfig, "--namespace", fleet.namespace)

    # Each process gets past the ten starts that it may inherit, since a start is repeated once.
    moments = [
        lambda: fleet.status().get("record"),  # Starts are stored, and few of their Jobs exist.
        lambda: len(fleet.nodes.started) > min(before + 10, 69),  # Amid creates.
        lambda: fleet.status()["succeeded"] > min(before + 10, 69),  # Finished Jobs are going.
        lambda: len(fleet.nodes.started) > min(before + 10, 69),
    ]
    for moment in moments:
        before = len(fleet.nodes.started)
        with controller() as process:
            eventually(moment, timeout=120, interval=0.005)
            process.kill()
    with controller():
        fleet.wait(phase="Complete", desired=70, succeeded=70, terminating=0)

    assert fleet.jobs() == []
    assert fleet.nodes.run_counts() == dict.fromkeys(nodes, 1)
    assert 1 < fleet.nodes.max_concurrent() <= 10

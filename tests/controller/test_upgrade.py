"""What the last release left in a cluster goes on under this controller, and nothing runs twice.

The samples are what a real API server held while the controller of commit dd0cd2b stood still.
A sample's first line has its time, and what had really happened on the simulated nodes by then.
Samples may be added, and never changed.
"""

from collections import Counter
from datetime import datetime
from pathlib import Path

import msgspec
import pytest

from api.labels import CLAIM_ANNOTATION, approval
from api.steps import Step
from controller.cache.transforms import job_facts, node_facts, pod_facts
from kubeclient import Object
from tests.support.simulated_maintenance import MaintenanceSimulation

SAMPLES = Path(__file__).parent / "samples" / "version-2"
HOUR = 3600
ONCE_EACH = {"a": 1, "b": 1}
# In each, the node `a` is in a step and `b` has not begun.
IN_A_STEP = """
    check-before-job check-running cordon-before-claim cordon-claimed drain
    run-before-claim run-before-job run-job-unrecorded run-job-suspended run-running
    run-ended-unseen reboot-before-job reboot-running reboot-node-down reboot-node-back-unseen
    verify-before-job verify-running uncordon-before-write uncordon-written settle
    by-job-before-job by-job-running by-job-node-down by-job-awaiting-boot
"""


class Past(msgspec.Struct):
    """What the objects of a sample do not tell."""

    time: datetime
    #: By node, how often the script has begun and how often a reboot was asked for.
    runs: dict[str, int]
    reboots: dict[str, int]
    #: The nodes whose reboot has yet to end, and those that have a Pod to evict.
    rebooting: set[str]
    workloads: set[str]


class RebootCounter:
    """Takes the place of the audit, which can only judge a run that it has seen from its start."""

    def __init__(self, simulation):
        self._sim = simulation

    def reboot(self, job):
        self._sim.reboots[job.node] += 1

    def __getattr__(self, check):
        return lambda *args, **kwargs: None


class Upgraded(MaintenanceSimulation):
    """The cluster of a sample, at the moment when the present controller starts in it."""

    audit_class = RebootCounter

    def __init__(self, sample):
        first, *lines = (SAMPLES / f"{sample}.jsonl").read_bytes().splitlines()
        past = msgspec.json.decode(first, type=Past)
        owner, *others = (Object.from_dict(msgspec.json.decode(line)) for line in lines)
        super().__init__([], past.time)
        self.runs, self.reboots = Counter(past.runs), Counter(past.reboots)
        self.world.rebooting, self.world.workloads = past.rebooting, past.workloads
        self.owner_uid = owner.uid
        self.store(**owner.to_dict())
        for obj in others:
            getattr(self, f"_load_{obj.kind.lower()}")(obj)
        self.restart()

    def _load_node(self, node):
        self.nodes.put(node_facts(node))
        notes = {key: text for key, text in node.annotations.items() if key != CLAIM_ANNOTATION}
        self.world.annotations[node.name] = notes
        self.world.managers[node.name] = {
            field: entry["manager"]
            for entry in node["metadata"]["managedFields"]
            for field in (*node.annotations, "unschedulable")
            if f'"f:{field}"' in msgspec.json.encode(entry["fieldsV1"]).decode()
        }

    def _load_lease(self, lease):
        self.world.leases[lease.name] = lease

    def _load_job(self, job):
        self.history[job.uid], self.bodies[job.name] = job_facts(job), job.to_dict()
        self.jobs.put(self.history[job.uid])

    def _load_pod(self, pod):
        facts = pod_facts(pod)
        self.pods.put(facts)
        if facts.phase == "Succeeded":
            self.had_a_success.add(facts.job_uid)

    def create_pod(self, job):
        if job.step in (Step.RUN, Step.REBOOT):
            assert job.node in self.cordoned, f"{job.step} on a node in service"
            assert job.node not in self.world.workloads, f"{job.step} on a node that is not drained"
        if job.step in (Step.RUN, None):
            self.runs[job.node] += 1
        super().create_pod(job)

    def carry_on(self, seconds=HOUR):
        return self.advance(seconds, scripts_end=True)

    def rerun_failed(self):
        return self.edit(abort=False, rerun={"id": "after-the-upgrade", "failedOnly": True})


def assert_maintained_once_and_put_back(sim):
    assert (sim.status.phase, sim.counts) == ("Complete", {"succeeded": 2})
    assert (sim.runs, sim.reboots) == (ONCE_EACH, ONCE_EACH)
    assert (sim.claims, sim.cordoned, sim.world.rebooting) == ({}, [], set())
    assert sim.world.annotations == {"a": {}, "b": {}}
    assert all(node.labels.get("example.com/patched") == "yes" for node in sim.nodes.values())


def assert_still_out_of_service(sim):
    assert (sim.status.phase, sim.created, sim.cordoned) == ("Failed", [], ["a"])
    assert {name: claim.reason for name, claim in sim.claims.items()} == {"a": "VerifyFailed"}


@pytest.mark.parametrize("sample", IN_A_STEP.split())
def test_node_in_a_step_finishes_and_the_next_follows(sample):
    assert_maintained_once_and_put_back(Upgraded(sample).carry_on())


@pytest.mark.parametrize("sample", ["reboot-node-down", "by-job-node-down", "by-job-awaiting-boot"])
def test_reboot_that_is_under_way_is_waited_for(sample):
    sim = Upgraded(sample).advance(120)
    assert (sim.status.phase, sim.created, sim.cordoned) == ("Running", [], ["a"])
    assert_maintained_once_and_put_back(sim.carry_on())


def test_plain_run_keeps_its_result_and_its_running_job():
    sim = Upgraded("plain-mid-run").carry_on()
    assert (sim.status.phase, sim.counts) == ("Complete", {"succeeded": 3})
    assert (sim.runs, sim.reboots) == ({"a": 1, "b": 1, "c": 1}, {})
    assert (sim.claims, sim.cordoned) == ({}, [])


def test_complete_run_stays_complete():
    sim = Upgraded("complete")
    ended = sim.status.completion_time
    assert_maintained_once_and_put_back(sim.carry_on())
    assert (sim.created, sim.status.completion_time) == ([], ended)


def test_node_that_failed_verify_stays_cordoned_until_a_rerun_verifies_it():
    sim = Upgraded("verify-failed").carry_on()
    assert_still_out_of_service(sim)
    assert sim.failures == {"a": "VerifyFailed"}
    assert_maintained_once_and_put_back(sim.rerun_failed().carry_on())


def test_rerun_that_found_its_node_down_only_verifies_it_once_it_is_back():
    sim = Upgraded("rerun-while-node-down").carry_on()
    assert_still_out_of_service(sim)
    sim.set_dead("a", False)
    assert (sim.carry_on().runs["a"], sim.reboots["a"]) == (1, 1)
    assert_maintained_once_and_put_back(sim.rerun_failed().carry_on())


def test_run_that_was_aborted_in_settle_stays_ended_with_its_node_in_service():
    sim = Upgraded("aborted-in-settle").carry_on()
    assert (sim.phase_and_reason, sim.created) == (("Failed", "Aborted"), [])
    assert (sim.claims, sim.cordoned) == ({}, [])


def test_rerun_does_not_reboot_the_node_that_was_aborted_in_settle():
    sim = Upgraded("aborted-in-settle").carry_on()
    assert_maintained_once_and_put_back(sim.rerun_failed().carry_on())


def test_run_waits_for_its_window_and_then_begins():
    sim = Upgraded("awaiting-window")
    opens = sim.status.waiting.until.timestamp()
    sim.carry_on(opens - sim.now - 1)
    assert (sim.waiting, sim.created, sim.cordoned) == ("Window", [], [])
    assert_maintained_once_and_put_back(sim.carry_on())


def test_stage_waits_for_its_approval_and_then_begins():
    sim = Upgraded("awaiting-approval").carry_on()
    assert (sim.waiting, sim.created, sim.cordoned) == ("Approval", [], [])
    sim.annotate(approval("fleet", sim.owner_uid, run=1))
    assert_maintained_once_and_put_back(sim.carry_on())


def test_suspended_run_goes_on_once_it_is_resumed():
    sim = Upgraded("suspended").carry_on()
    assert (sim.status.phase, sim.created, sim.cordoned) == ("Suspended", [], [])
    assert_maintained_once_and_put_back(sim.edit(suspend=False).carry_on())

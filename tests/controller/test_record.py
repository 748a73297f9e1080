"""`status.record` is stored in clusters. A literal here may be added to, and never changed."""

from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from api.types import Status, UnreadableStatus
from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.planner.eligibility import by_name, survey
from controller.planner.plan import plan
from controller.planner.snapshot import Snapshot
from controller.store import v1 as ledger
from controller.store.v1 import Entry
from tests.support.simulated_cluster import EPOCH
from tests.support.simulation import Simulation, make_owner
from tests.support.waiting import eventually

WORDS = {
    "W": Entry(ledger.OWED),
    "W,,3,,,,,1767225600": Entry(ledger.OWED, run=3, since=1767225600),
    "D,,2": Entry(ledger.REPLACING, run=2),
    "A1,,2": Entry(ledger.STARTED, attempts=1, run=2),
    "R1,9,,3,137,,1767225605": Entry(
        ledger.RETRYING, 1, 9, 0, "OOMKilled", 137, retry_at=1767225605
    ),
    "S1,41": Entry(ledger.SUCCEEDED, attempts=1, seconds=41),
    "F2,41,1,2,3": Entry(ledger.FAILED, 2, 41, run=1, reason="Error", exit_code=3),
    "F1,600,1,7,,1,,,1": Entry(ledger.FAILED, 1, 600, 1, "NodeUnreachable", stuck=1, cut=1),
}
REASONS = """
    JobFailed Error OOMKilled Evicted DeadlineExceeded Aborted NodeUnreachable BlockedByOldPod
    PodNotStarted PodNotCreated Unschedulable ImagePullBackOff ErrImagePull InvalidImageName
    ErrImageNeverPull CreateContainerConfigError CreateContainerError StartError ContainerCannotRun
    BackoffLimitExceeded PodFailurePolicy OutOfcpu OutOfmemory OutOfpods
"""
VERSION_1 = {
    "version": 1,
    "revision": "f2df383656e9f092f8db9cca5774ac64",
    "checked": "d856e060efee1a2ab8e3595f32f46bef",
    "runId": "first",
    "rerunId": "",
    "base": 1,
    "outcome": "NodesFailed",
    "endedGeneration": 1,
    "schedule": "",
    "lastStart": "2026-01-01T00:00:00Z",
    "lost": 0,
    "lostInRun": 0,
    "nodes": "kujrMTZFqs8S1,7 96cmbfi0IHkF1,7,1,2,3",
}


def test_node_id_is_pinned():
    assert ledger.node_id("6f1c0f0e-3c0b-4a43-9d57-0d3e5c1b7a21") == "bFW9IGUmJcB"


@pytest.mark.parametrize(("word", "entry"), WORDS.items())
def test_words_are_pinned(word, entry):
    assert ledger.decode(f"tgULIEZoepV{word}") == {"tgULIEZoepV": entry}
    assert ledger.encode({"tgULIEZoepV": entry}) == f"tgULIEZoepV{word}"


def test_positions_of_the_reasons_are_pinned_and_an_unknown_one_is_job_failed():
    for position, reason in [*enumerate(REASONS.split(), 1), (999, "JobFailed")]:
        assert ledger.decode(f"tgULIEZoepVF1,,,{position}")["tgULIEZoepV"].reason == reason
    assert ledger.storable("Novel") == "JobFailed"


def test_record_of_version_1_is_what_a_run_writes():
    sim = Simulation(["a", "b"], runId="first").advance(7).finish("a").finish("b", exit_code=3)
    assert msgspec.to_builtins(sim.status.record) == VERSION_1


def test_record_of_version_1_reruns_nothing_even_without_its_jobs():
    sim = Simulation(["a", "b"], runId="first")
    sim.successes.append(JobFacts("long-gone", "uid", "a", sim.now))
    sim.owners.put(sim.owner, status=msgspec.convert({"run": 1, "record": VERSION_1}, Status))
    assert (sim.advance(600).started, sim.counts) == ([], {"succeeded": 1, "failed": 1})


numbers = st.integers(0, 2**31)
entries = st.builds(
    Entry,
    st.sampled_from("WDARSF"),
    reason=st.sampled_from(["", *REASONS.split()]),
    exit_code=st.integers(-(2**31), 2**31),
    **dict.fromkeys(["attempts", "seconds", "run", "stuck", "retry_at", "since", "cut"], numbers),
)


@given(st.dictionaries(st.uuids().map(str).map(ledger.node_id), entries, max_size=3))
def test_any_entries_survive_being_stored(nodes):
    assert ledger.decode(ledger.encode(nodes)) == nodes


@pytest.mark.parametrize("word", ["", "X1", "S1,x", "S1,1,1,1,1,1,1,1,1,1"])
def test_damaged_word_is_not_taken_for_a_node_that_never_ran(word):
    with pytest.raises(UnreadableStatus, match="damaged entry"):
        ledger.decode(f"tgULIEZoepV{word}")


@pytest.mark.parametrize("retries", [98, 99])
def test_object_stays_under_256_kib_when_5000_nodes_fail_in_the_longest_way(retries):
    """The 99th attempt of run 999 took a day. Nodes fail for good, or wait behind a Pod."""
    owner = make_owner("o" * 253, maxRetries=retries)
    start = EPOCH.timestamp()
    nodes = by_name(
        NodeFacts(f"{index:n>253}", str(index), ledger.node_id(str(index))) for index in range(5000)
    )
    attempt = {"run": 999, "attempt": 99, "finished": start + 86400}
    jobs = [
        JobFacts(n.name, n.uid, n.name, start, node_uid=n.uid, **attempt) for n in nodes.values()
    ]
    end = {"reason": "CreateContainerError", "message": "m" * 300, "exit_code": 255}
    pods = [
        PodFacts(job.name, job.node, start, job.uid, phase="Failed", deleted=start, **end)
        for job in jobs
    ]
    fits = survey(owner.spec, nodes)
    for waited in (0, 400):
        now = datetime.fromtimestamp(start + 86400 + waited, UTC)
        status = plan(Snapshot(owner, fits, jobs, pods), now).status
        owner = replace(owner, status=status)
        assert len(ledger.decode(status.record.nodes)) == 5000
        room_for_the_spec = 256 * 1024 - len(msgspec.json.encode(status))
        assert room_for_the_spec > 32 * 1024


def test_record_of_a_newer_version_is_left_untouched(fleet):
    fleet.nodes.add(1)
    fleet.create()
    newer = {"run": 7, "record": {"version": 2, "results": ["in", "another", "form"]}}
    before = fleet.api.patch_status("task", newer, fleet.namespace)
    fleet.start_controller()
    (event,) = eventually(lambda: fleet.events("UnreadableStatus"))
    assert "version 2" in event["message"]
    assert fleet.api.get("task", fleet.namespace).resource_version == before.resource_version
    assert fleet.status()["record"] == newer["record"]
    assert not fleet.jobs()

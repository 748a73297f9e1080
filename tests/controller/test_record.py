"""`status.record` is stored in clusters. A literal here may be added to, and never changed."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.claim import read_claim
from api.status import Record
from api.steps import Step
from api.types import UnreadableStatus
from controller import store
from controller.cache.transforms import job_facts, node_facts, pod_facts
from controller.maintenance.effects.node_writes import survey_in
from controller.store.records import REASON_CODES, NodeRecord, node_id, storable
from controller.store.records import NodePhase as Phase
from kubeclient import Object
from kuberuntime._drain.workloads import detachment_of
from tests.support.simulated_cluster import EPOCH
from tests.support.simulation import Simulation
from tests.support.waiting import eventually

ID, TIME = "tgULIEZoepV", 1767225600
# In version 1, in version 2, and what both mean.
WORDS = [
    ("W", "W", NodeRecord()),
    (f"W,,3,,,,,{TIME}", f"Wr3w{TIME}", NodeRecord(run=3, waiting_since=TIME)),
    ("D,,2", "Wr2", NodeRecord(run=2)),
    ("A1,,2", "Aa1r2", NodeRecord(Phase.STARTING, attempts=1, run=2)),
    (
        f"R1,9,,3,137,,{TIME}",
        f"Ra1s9c3x137t{TIME}",
        NodeRecord(Phase.RETRYING, 1, 9, 0, "OOMKilled", 137, retry_at=TIME),
    ),
    ("S1,41", "Sa1s41", NodeRecord(Phase.SUCCEEDED, attempts=1, seconds=41)),
    ("F2,41,1,2,3", "Fa2s41r1c2x3", NodeRecord(Phase.FAILED, 2, 41, 1, "Error", exit_code=3)),
    (
        "F1,600,1,7,,1,,,1",
        "Fa1s600r1c7k1",
        NodeRecord(Phase.FAILED, 1, 600, 1, "NodeUnreachable", stuck=True),
    ),
    (
        None,
        f"Ja1r2g3m5b{TIME}u1",
        NodeRecord(Phase.RUNNING, 1, run=2, stage=3, step=Step.REBOOT, since=TIME, withdrawn=1),
    ),
    (
        None,
        "Sm1n1l1",
        NodeRecord(Phase.SUCCEEDED, step=Step.CHECK, not_needed=True, awaits_on_success=True),
    ),
    (
        None,
        "Jm3i1z5",
        NodeRecord(Phase.RUNNING, step=Step.DRAIN, drained=1, resumes_at=Step.REBOOT),
    ),
    (None, "Ja2r1o1v1", NodeRecord(Phase.RUNNING, 2, run=1, out_of_service=True, vanished=1)),
    (None, "Ta2r1d1", NodeRecord(Phase.TERMINATING, 2, run=1, terminated=1)),
    (
        None,
        "Wz4f33q1",
        NodeRecord(resumes_at=Step.RUN, earlier_failure="DrainBlocked", goes_last=True),
    ),
    (None, "Aa1m4j1", NodeRecord(Phase.STARTING, 1, step=Step.RUN, untouched=True)),
    (
        None,
        "Aa2r1p654321e1h3",
        NodeRecord(Phase.STARTING, 2, run=1, process=654321, repeated=True, member=3),
    ),
]
STEPS = {
    1: "Check",
    2: "Cordon",
    3: "Drain",
    4: "Run",
    5: "Reboot",
    6: "Verify",
    7: "Uncordon",
    8: "Settle",
    9: "Prepare",
    10: "RebootCheck",
    11: "Cleanup",
}
REASONS = """
    JobFailed Error OOMKilled Evicted DeadlineExceeded Aborted NodeUnreachable BlockedByOldPod
    PodNotStarted PodNotCreated Unschedulable ImagePullBackOff ErrImagePull InvalidImageName
    ErrImageNeverPull CreateContainerConfigError CreateContainerError StartError ContainerCannotRun
    BackoffLimitExceeded PodFailurePolicy OutOfcpu OutOfmemory OutOfpods
    JobVanished Preempted PodDeleted NodeRebooted Terminated NodeAffinity SysctlForbidden
    UnexpectedAdmissionError DrainBlocked RebootTimedOut VerifyFailed NodeNotReady NodeLost Released
    OnSuccessRefused GangFailed CreateRefused ResultUnknown CheckFailed Preempting
    OutOfephemeral-storage NodeShutdown ContainerStatusUnknown WorkloadsNotRecovered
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
VERSION_2 = VERSION_1 | {
    "version": 2,
    "partlyOutdated": False,
    "nodesLost": 0,
    "nodesLostInARow": 0,
    "failedInARow": 1,
    "onlyFrom": 0,
    "returnsTo": "",
    "pinned": "",
    "stages": "",
    "furthestStage": 0,
    "domain": None,
    "gangObjects": None,
    "nodes": "kujrMTZFqs8Sa1s7 96cmbfi0IHkFa1s7r1c2x3",
}


def decode(version, word):
    return store.decode(Record(version=version, nodes=ID + word))[ID]


def test_node_id_is_pinned():
    assert node_id("6f1c0f0e-3c0b-4a43-9d57-0d3e5c1b7a21") == "bFW9IGUmJcB"


@pytest.mark.parametrize(("first", "second", "record"), WORDS)
def test_words_are_pinned(first, second, record):
    assert first is None or decode(1, first) == record
    assert (decode(2, second), store.Encoder({ID: record}).encode()) == (record, ID + second)


def test_every_field_and_every_stored_phase_is_in_a_pinned_word():
    records = [record for *_, record in WORDS]
    unused = [f for f in NodeRecord.__struct_fields__ if not any(getattr(r, f) for r in records)]
    assert (unused, set(Phase) - {record.phase for record in records}) == ([], {Phase.LOST})


@pytest.mark.parametrize(("code", "name"), STEPS.items())
def test_codes_of_the_steps_are_pinned(code, name):
    word, record = f"Jm{code}z{code}", NodeRecord(Phase.RUNNING, step=Step(name))
    record = msgspec.structs.replace(record, resumes_at=record.step)
    assert (decode(2, word), store.Encoder({ID: record}).encode()) == (record, ID + word)


@pytest.mark.parametrize(("code", "reason"), list(enumerate(REASONS.split(), 1)))
def test_codes_of_the_reasons_are_pinned(code, reason):
    word, record = f"Fc{code}f{code}", NodeRecord(Phase.FAILED, reason=reason)
    assert decode(1, f"F,,,{code}") == record
    record = msgspec.structs.replace(record, earlier_failure=reason)
    assert (decode(2, word), store.Encoder({ID: record}).encode()) == (record, ID + word)


@pytest.mark.parametrize("code", [9, 10, 11])
def test_code_of_a_steps_own_failure_is_pinned(code):
    assert decode(2, f"Fc{100 + code}").reason == f"{STEPS[code]}Failed"


def test_survey_in_a_claim_and_note_on_a_detached_pod_are_pinned():
    web = '{"workload":{"kind":"Deployment","namespace":"shop","name":"web"},"ready":2,"moved":1}'
    survey = f'{{"time":5,"baselines":[{web}],"attachments":["csi-1"]}}'
    text = f'{{"owner":"ops/task","excludes":true,"cleanup":1,"survey":{survey},"moved":["web"]}}'
    claim = read_claim({"workflow.k8s.io/maintenance": text})
    assert (claim.excludes, claim.cleanup, claim.moved) == (True, 1, ("web",))
    assert msgspec.json.encode(survey_in(claim)).decode() == survey
    note = '{"deployment":"web","replicaSet":"web-1","podTemplateHash":"1","time":5,"available":0}'
    pod = Object.from_dict({"metadata": {"annotations": {"workflow.k8s.io/detached": note}}})
    assert msgspec.json.encode(detachment_of(pod)).decode() == note


def test_no_two_steps_and_no_two_reasons_share_a_code():
    assert len({step.code for step in Step} - {0}) == len(Step)
    assert len(set(REASON_CODES.values())) == len(REASON_CODES)


def test_unknown_reason_is_job_failed():
    assert decode(1, "F1,,,999").reason == decode(2, "Fc999").reason == "JobFailed"
    assert storable("Novel") == "JobFailed"


def test_record_of_version_2_is_what_a_run_writes():
    sim = Simulation(["a", "b"], runId="first").advance(7).finish("a").finish("b", exit_code=3)
    assert msgspec.to_builtins(sim.status.record) == VERSION_2


@pytest.mark.parametrize(
    "record", [VERSION_1, VERSION_2, {k: v for k, v in VERSION_2.items() if k != "failedInARow"}]
)
def test_record_reruns_nothing_even_without_its_jobs(record):
    sim = Simulation(["a", "b"], runId="first")
    sim.store(status={"run": 1, "record": record})
    sim.audit.take_over()
    assert (sim.advance(600).started, sim.counts) == ([], {"succeeded": 1, "failed": 1})


def stored_by_version_1(sample):
    """What the first release left on a real API server. Pods and Nodes are cut short."""
    lines = (Path(__file__).parent / "samples" / f"{sample}.jsonl").read_bytes().splitlines()
    owner, *others = (Object.from_dict(msgspec.json.decode(line)) for line in lines)
    created = datetime.fromisoformat(owner["metadata"]["creationTimestamp"])
    sim = Simulation([], datetime.fromtimestamp(created.timestamp() + 30, UTC))
    sim.owner_uid = owner.uid
    sim.store(**owner.to_dict())
    kinds = {"Node": node_facts, "Job": job_facts, "Pod": pod_facts}
    for obj in others:
        getattr(sim, f"{obj.kind.lower()}s").put(kinds[obj.kind](obj))
    sim.audit.take_over()
    return sim.restart()


@pytest.mark.parametrize(
    ("sample", "starts", "succeeded"),
    [
        # a succeeded, b awaits its retry, c and d run, and e has not begun.
        ("mid-run", [("b", 1, 2), ("e", 1, 1)], 5),
        # a runs for the second time, b waits for a slot, and c still runs the first run's Job.
        ("second-run", [("b", 2, 1), ("c", 2, 1)], 3),
    ],
)
def test_run_of_the_first_release_goes_on_with_no_node_run_again(sample, starts, succeeded):
    sim = stored_by_version_1(sample).advance(60, scripts_end=True)
    assert sorted((job.node, job.run, job.attempt) for job in sim.created) == starts
    assert (sim.status.phase, sim.counts) == ("Complete", {"succeeded": succeeded})
    assert not sim.events("JobVanished")


@pytest.mark.parametrize("sample", ["aborted", "finished-without-jobs"])
def test_ended_run_of_the_first_release_is_only_marked(sample):
    sim = stored_by_version_1(sample).advance(3600, scripts_end=True)
    writes = [verb for _, verb in sim.requests if verb != "list events"]
    assert (writes, sim.status.record.version) == (["mark"], 1)
    sim.edit(abort=False, rerun={"id": "1", "failedOnly": True}).complete()
    assert ("a" in sim.started, sim.counts) == (False, {"succeeded": 3})


numbers = st.integers(0, 2**31)
records = st.builds(
    NodeRecord,
    st.sampled_from(Phase),
    reason=st.sampled_from(["", *REASONS.split()]),
    exit_code=st.integers(-(2**31), 2**31),
    **dict.fromkeys(["stuck", "out_of_service"], st.booleans()),
    **dict.fromkeys(["attempts", "seconds", "run", "retry_at", "waiting_since"], numbers),
    **dict.fromkeys(["vanished", "terminated"], numbers),
)


@given(st.dictionaries(st.uuids().map(str).map(node_id), records, max_size=3))
def test_any_records_survive_being_stored(nodes):
    assert store.decode(Record(nodes=store.Encoder(nodes).encode())) == nodes


@pytest.mark.parametrize(
    ("version", "word"),
    [
        *((1, word) for word in ("", "X1", "J1", "S1,x", "S1,1,1,1,1,1,1,1,1,1")),
        *((2, word) for word in ("", "Xa1", "Sa", "S1", "Sa1y2", "Fk7", "Jm99", "Jz-1")),
    ],
)
def test_damaged_or_later_word_is_not_taken_for_a_node_that_never_ran(version, word):
    with pytest.raises(UnreadableStatus, match="damaged entry"):
        decode(version, word)


@pytest.mark.parametrize(("retries", "phase"), [(98, Phase.FAILED), (99, Phase.RETRYING)])
def test_object_stays_under_256_kib_when_5000_nodes_fail_in_the_longest_way(retries, phase):
    """The 99th attempt of run 999 took a day. Nodes fail for good, or wait to retry."""
    sim = Simulation([f"{index:n>253}" for index in range(5000)], maxRetries=retries)
    made = {"run": 999, "attempt": 99, "created": EPOCH.timestamp() - 86400, "finished": sim.now}
    end = {"reason": "CreateContainerError", "message": "m" * 300, "exit_code": 255}
    for node in sim.nodes.values():
        sim.create_pod(sim.add_job(node.name, node.name, node_id=node.id, **made))
    for pod in list(sim.pods.values()):
        sim.pods.put(pod, phase="Failed", **end)
    while sim.status.record is None:
        sim.react()
    assert [each.phase for each in store.decode(sim.status.record).values()] == [phase] * 5000
    room_for_the_spec = 256 * 1024 - len(msgspec.json.encode(sim.status))
    assert room_for_the_spec > 32 * 1024


@pytest.mark.parametrize(
    ("record", "complaint"),
    [
        ({"version": 3, "results": ["in", "another", "form"]}, "version 3"),
        ({"version": 2, "stage": "canary"}, "unknown field stage"),
    ],
)
def test_record_of_a_later_release_is_left_untouched(fleet, record, complaint):
    fleet.nodes.add(1)
    fleet.create()
    before = fleet.api.patch_status("task", {"run": 7, "record": record}, fleet.namespace)
    fleet.start_controller()
    (event,) = eventually(lambda: fleet.events("UnreadableStatus"))
    assert complaint in event["message"]
    assert fleet.api.get("task", fleet.namespace).resource_version == before.resource_version
    assert not fleet.jobs()

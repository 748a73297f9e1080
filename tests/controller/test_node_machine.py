"""The state machine of one node: a record and what is observed, to the next record."""

import msgspec
import pytest
from msgspec.structs import replace

from api.claim import Claim
from api.spec import Spec
from api.steps import Step
from controller.cache.facts import JobFacts, NodeFacts, Observed, PodFacts, StepProgress
from controller.maintenance.node_state import next_state
from controller.nodes.eligibility import ELIGIBLE, UNSELECTED
from controller.nodes.policy import Policy
from controller.nodes.view import NodeView
from controller.store import v2

NOW = 10_000
NODE = NodeFacts("a", "node-uid", "id", boot_id="boot-1")
COMMAND = {"command": ["true"]}
EVERY_STEP = {"needed": COMMAND, "drain": {}, "reboot": COMMAND, "verify": COMMAND}


def policy(eligibility=ELIGIBLE, teardown="", **spec):
    spec = msgspec.convert(spec, Spec)
    run = {"run": 1, "base": 1, "revision": "r", "run_id": "", "only_from": 0}
    is_open = dict.fromkeys(("is_open", "starts_nodes", "may_claim"), not teardown)
    unset = dict.fromkeys(("on_success", "job_ttl", "gang_phase"))
    return Policy(
        owner="default/task",
        uid="uid",
        spec=spec,
        pinned=spec,
        placement=lambda node: eligibility,
        teardown=teardown,
        invalid=False,
        reopens=False,
        skipped=frozenset(),
        gang_attempt=0,
        status_lost=False,
        control_plane_down="",
        control_plane_at_work=frozenset(),
        caught_up=True,
        may_clean_up=True,
        process=7,
        started=0,
        **(run | is_open | unset),
    )


def work(state, step=None, exit_code=1):
    """Returns a Job and its Pod as the fields of `Observed`."""
    place = {"node": "a", "created": NOW - 700}
    job = JobFacts(name="j", uid="j", owner_uid="uid", node_id="id", revision="r", **place)
    job = replace(job, step=step, had_pod=True)
    pod = PodFacts(name="p", uid="p", job_uid="j", phase="Running", began=True, **place)
    if state == "succeeded":
        job = replace(job, finished=NOW, succeeded=True)
        pod = replace(pod, phase="Succeeded", finished=NOW)
    elif state == "failed":
        job = replace(job, finished=NOW, reason="BackoffLimitExceeded")
        pod = replace(pod, phase="Failed", finished=NOW, reason="Error", exit_code=exit_code)
    elif state == "cannot pull":
        pod = replace(pod, phase="Pending", began=False, reason="ErrImagePull")
        pod = replace(pod, idle_since=NOW - 700)
    return {"jobs": (job,), "pods": (pod,)}


def evaluate(word, observed, rules):
    """Also checks that the machine has come to rest."""
    state = next_state(NodeView(v2.parse(word), observed, rules, NOW, NOW))
    assert next_state(NodeView(state.record, observed, rules, NOW, NOW)) == state
    return state


# A record is written as it is stored: the phase's letter, then `a` attempt, `r` run, `p` process.
@pytest.mark.parametrize(
    ("word", "observed", "rules", "expected"),
    [
        ("W", {}, {}, ("PENDING", "", "ready")),
        ("W", {}, {"eligibility": UNSELECTED}, ("PENDING", "", "")),
        ("W", work("running"), {}, ("RUNNING", "", "holds a slot")),
        ("Aa1r1p7", {}, {}, ("STARTING", "", "ready")),
        ("Aa1r1p7", {"needs_live_read": True}, {}, ("STARTING", "", "holds a slot")),
        ("Aa1r1p7", {}, {"eligibility": UNSELECTED}, ("PENDING", "", "")),
        ("Aa1r1p7", {"traced": (1, 1)}, {}, ("FAILED", "ResultUnknown", "")),
        ("Aa1r1p3e1", {}, {}, ("FAILED", "JobVanished", "")),
        ("Aa1r1p7", work("running"), {}, ("RUNNING", "", "holds a slot")),
        ("Aa1r1p7", work("succeeded"), {}, ("SUCCEEDED", "", "")),
        ("Ja1r1", work("failed"), {}, ("FAILED", "Error", "")),
        ("Ja1r1", work("failed"), {"maxRetries": 1}, ("RETRYING", "Error", "")),
        ("Ja1r1", {}, {}, ("FAILED", "ResultUnknown", "")),
        ("Ja1r1", work("running"), {"teardown": "Aborted"}, ("FAILED", "Aborted", "deletes")),
        ("Ja1r1", work("succeeded"), {"teardown": "Aborted"}, ("SUCCEEDED", "", "")),
        ("Ja1r1", work("cannot pull"), {}, ("FAILED", "ErrImagePull", "deletes")),
        ("Ja1r1", work("running"), {"eligibility": UNSELECTED}, ("RUNNING", "", "holds a slot")),
        ("Sa1", {}, {}, ("SUCCEEDED", "", "")),
        ("Sa1", work("running"), {}, ("SUCCEEDED", "", "deletes")),
    ],
)
def test_plain_run(word, observed, rules, expected):
    state = evaluate(word, Observed(NODE, **observed), policy(**rules))
    due = {"deletes": state.deletes, "ready": state.ready, "holds a slot": state.holds_slot}
    first = next((name for name, is_so in due.items() if is_so), "")
    assert (state.record.phase.name, state.record.reason, first) == expected


def claimed(step, **changes):
    claim = Claim("default/task", "uid", 1, Step(step), "r", "nodes", boot_id="boot-1")
    return replace(NODE, claim=claim, unschedulable=claim.step.is_cordoned, **changes)


def drained(remaining, is_blocked=False):
    return {"progress": StepProgress((1, Step.DRAIN.code, NOW, 0), NOW, remaining, is_blocked)}


REBOOTED = {"boot_id": "boot-2"}


@pytest.mark.parametrize(
    ("before", "node", "observed", "expected"),
    [
        ("A Check", NODE, {}, "STARTING Check: Start"),
        ("J Check", NODE, work("succeeded", Step.CHECK), "RUNNING Cordon: WriteClaim"),
        ("J Check", NODE, work("failed", Step.CHECK), "STARTING Verify: Start"),
        ("J Check", NODE, work("failed", Step.CHECK, 2), "FAILED Check CheckFailed:"),
        ("J Cordon", claimed("Cordon"), {}, "RUNNING Drain: WriteClaim"),
        ("J Cordon", None, {}, "FAILED Cordon NodeLost:"),
        ("J Drain", claimed("Drain"), {}, "RUNNING Drain: Evict"),
        ("J Drain", claimed("Drain"), drained("a Pod"), "RUNNING Drain: Evict"),
        (
            "J Drain",
            claimed("Drain"),
            drained("a Pod", True),
            "FAILED Drain DrainBlocked: EndClaim",
        ),
        ("J Drain", claimed("Drain"), drained(""), "STARTING Run: Start"),
        ("J Drain", NODE, {}, "FAILED Drain Released:"),
        ("A Run", claimed("Drain"), work("running", Step.RUN), "RUNNING Run: WriteClaim"),
        ("J Run", claimed("Run"), work("succeeded", Step.RUN), "STARTING Reboot: Start"),
        ("J Run", claimed("Run"), work("failed", Step.RUN), "FAILED Run Error: EndClaim"),
        ("J Run", claimed("Run"), {}, "FAILED Run ResultUnknown: EndClaim"),
        ("J Reboot", claimed("Reboot"), work("succeeded", Step.REBOOT), "RUNNING Reboot:"),
        ("J Reboot", claimed("Reboot", ready_since=None, **REBOOTED), {}, "RUNNING Reboot:"),
        ("J Reboot", claimed("Reboot", **REBOOTED), {}, "STARTING Verify: Start"),
        (
            "J Verify",
            claimed("Verify"),
            work("failed", Step.VERIFY),
            "FAILED Verify VerifyFailed: EndClaim",
        ),
        (
            "J Verify",
            claimed("Verify"),
            work("succeeded", Step.VERIFY),
            "RUNNING Uncordon: WriteClaim",
        ),
        ("J Uncordon", claimed("Uncordon"), {}, "RUNNING Settle: WriteClaim"),
        ("J Settle", claimed("Settle", ready_since=None), {}, "RUNNING Settle:"),
        ("J Settle", claimed("Settle"), {}, "SUCCEEDED Settle: EndClaim"),
    ],
)
def test_maintenance(before, node, observed, expected):
    phase, name = before.split()
    attempts = 0 if Step(name).is_before(Step.RUN) else 1
    word = f"{phase}a{attempts}r1m{Step(name).code}b{NOW}"
    state = evaluate(word, Observed(node, **observed), policy(maintenance=EVERY_STEP))
    record, actions = state.record, [type(each).__name__ for each in state.actions]
    found = " ".join(filter(None, [record.phase.name, record.step, record.reason]))
    assert " ".join([f"{found}:", *actions]) == expected

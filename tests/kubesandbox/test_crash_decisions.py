"""What a crash test decides, with no cluster."""

import json

import pytest

from kubesandbox import ProxiedRequest, Trial, Write, crash_test
from kubesandbox._crash._faults import DEFAULT_FAULTS
from kubesandbox._crash._history import History
from kubesandbox._crash._plan import ATTEMPTS, Observed, run_all, run_only
from kubesandbox._crash._resync import Delivered
from kubesandbox._crash._writes import WriteLog

LEASES = {"resource": "leases", "api_version": "coordination.k8s.io/v1"}


def request(verb="patch", resource="pods", namespace="ns", name="a", code=200, **rest):
    return ProxiedRequest(verb, resource, namespace, name, code, **rest)


def version(number, **metadata):
    return {"metadata": {"resourceVersion": str(number), **metadata}}


@pytest.mark.parametrize(
    ("sent", "answer", "counts"),
    [
        (request(), version(1), True),
        (request("get"), version(1), False),
        (request(code=409), {}, False),
        (request(code=0), {}, False),
        (request(dry_run=True), version(1), False),
        (request(namespace="terminating"), version(1), False),
        (request(resource="events"), version(1), False),
        (request(resource="events", api_version="events.k8s.io/v1"), version(1), False),
        (request(resource="events", api_version="example.com/v1"), version(1), True),
        (request("create", "tokenreviews", api_version="authentication.k8s.io/v1"), {}, False),
        (request("create", "serviceaccounts/token"), {}, False),
        (request("create", "pods/eviction"), {"kind": "Status"}, True),
        (request(**LEASES), {"spec": {"leaseDurationSeconds": 15}}, False),
        (request(**LEASES), {"spec": {"holderIdentity": "a lock"}}, True),
        (request("deletecollection", name=""), {"items": []}, False),
        (request("deletecollection", name=""), {"items": [version(1)]}, True),
    ],
    ids=str,
)
def test_only_a_change_of_state_counts(sent, answer, counts):
    assert bool(WriteLog("ns", {"terminating"}).add(sent, answer)) == counts


def test_write_that_changes_nothing_does_not_count():
    log = WriteLog("ns")
    answers = [version(1, finalizers=["a"]), version(1, finalizers=["a"]), version(1), version(2)]
    assert [bool(log.add(request(), each)) for each in answers] == [True, False, True, True]


def test_writes_are_named_without_what_differs_between_trials():
    log = WriteLog("ns")
    log.add(request("create", name="web-x1"), version(1, generateName="web-"))
    log.add(request("create", name="db"), version(2))
    log.add(request("create", name="web-y2"), version(3, generateName="web-"))
    log.add(request("delete", name="web-x1"), {"kind": "Status"})
    log.add(request(resource="nodes", namespace="", name="ns-0"), version(4))
    log.add(request(namespace="other"), version(5))

    assert [tuple(map(str, each)) for each in log.stored] == [
        ("create pods web-* #1", "create pods #1"),
        ("create pods db #1", "create pods #2"),
        ("create pods web-* #2", "create pods #3"),
        ("delete pods web-* #1", "delete pods #1"),
        ("patch nodes {namespace}-0 #1", "patch nodes #1"),
        ("patch pods other/a #1", "patch pods #1"),
    ]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("kill at create pods web-* #1", "killed once the 1st create of pods web-* was stored"),
        ("lost-answer at apply pods #12", "the 12th apply of pods was stored, but the answer"),
        ("stale-cache at patch jobs/status a #23", "23rd patch of jobs/status a was stored, and"),
        ("kill-before at delete pods #2", "just before the 2nd delete of pods was stored"),
    ],
)
def test_name_of_a_trial_reads_back(name, words):
    assert str(Trial.parse(name)) == name
    assert words in Trial.parse(name).in_words()


async def coroutine(client, namespace):
    pass


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"only": "kill"}, "names no trial"),
        ({"only": "stab at create pods a #1"}, "names no trial"),
        ({"only": "kill at list pods #1"}, "names no trial"),
        ({"only": "kill at create pods a #0"}, "names no trial"),
        ({"only": "kill-before at create pods a #1"}, "leave out 'a'"),
        ({"faults": "kill"}, "faults must be a list"),
        ({"faults": []}, "faults must be a list"),
        ({"quiet": 0}, "0 < quiet < timeout"),
        ({"check": coroutine}, "plain functions"),
        ({"command": "sh operator.sh"}, "list of arguments"),
    ],
)
def test_bad_arguments_are_refused_before_anything_starts(options, complaint):
    with pytest.raises((TypeError, ValueError), match=complaint):
        crash_test(None, **{"command": ["true"], "scenario": print, "check": print} | options)


class Scripted:
    """A controller that creates the Pods which `names` returns for the number of the trial."""

    def __init__(self, names, watched=True):
        self.names, self.watched, self.runs = names, watched, []

    def __call__(self, trial):
        log = WriteLog("ns")
        for name in self.names(len(self.runs)):
            log.add(request("create", name=name), {})
        self.runs.append(str(trial))
        injected = bool(trial) and any(trial.write in each for each in log.stored)
        return Observed(log.stored, injected, self.watched)


def everything(write):
    return True


def test_each_chosen_write_meets_each_fault_whatever_the_order():
    run = Scripted(lambda number: "ba" if number else "ab")
    summary = run_all(run, DEFAULT_FAULTS, lambda write: write.name == "b")

    assert summary.writes == [Write("create", "pods", name, 1) for name in "ab"]
    assert run.runs == ["None", *(f"{fault} at create pods b #1" for fault in DEFAULT_FAULTS)]
    assert (list(map(str, summary.trials)), summary.missed) == (run.runs[1:], [])


def test_controller_without_watches_has_no_stale_cache():
    summary = run_all(Scripted(lambda _: "a", watched=False), DEFAULT_FAULTS, everything)
    assert [each.fault for each in summary.trials] == ["kill", "lost-answer"]


def test_names_that_differ_cost_one_trial_and_are_then_found_by_order():
    run = Scripted(lambda number: [f"a{number}", f"b{number}", "c"])
    run_all(run, ["kill"], everything)
    found = [each.removeprefix("kill at create pods ") for each in run.runs[1:]]
    assert found == ["a0 #1", "#1", "#2", "c #1"]


def test_write_that_does_not_occur_again_is_reported_with_a_warning(monkeypatch):
    run = Scripted(lambda number: "a" if number else "ab")
    monkeypatch.setattr("kubesandbox._crash._run.run_trial", lambda _, trial: run(trial))
    with pytest.warns(UserWarning, match="(?s)tested nothing.*kill at create pods #2"):
        summary = crash_test(None, ["true"], print, print, faults=["kill"])

    assert (len(summary.trials), len(summary.missed), len(run.runs)) == (1, 1, 2 + ATTEMPTS)


@pytest.mark.parametrize(
    ("names", "wanted", "complaint"),
    [
        (lambda _: "", everything, "wrote nothing"),
        (lambda _: "a", lambda _: False, "(?s)leave no trial.*create pods a #1"),
        (lambda number: "" if number else "a", everything, "No chosen write occurred again"),
    ],
)
def test_run_that_injects_no_fault_fails(names, wanted, complaint):
    with pytest.raises(AssertionError, match=complaint):
        run_all(Scripted(names), DEFAULT_FAULTS, wanted)


def test_only_trial_fails_if_its_write_does_not_occur():
    with pytest.raises(AssertionError, match=r"(?s)pods b #1\" did not occur.*create pods a #1"):
        run_only(Scripted(lambda _: "a"), Trial.parse("kill at create pods b #1"))


def event(kind, number, **metadata):
    obj = {"apiVersion": "v1", "kind": "Pod", **version(number, **metadata)}
    return json.dumps({"type": kind, "object": obj}).encode() + b"\n"


@pytest.mark.parametrize("bookmarks", [True, False])
def test_resync_repeats_what_the_client_still_has_and_keeps_its_place(bookmarks):
    sent = b"".join(
        [
            event("ADDED", 1, uid="a"),
            event("ADDED", 2, uid="b"),
            event("ADDED", 3, uid="c"),
            event("MODIFIED", 4, uid="a"),
            event("DELETED", 5, uid="c"),
        ]
    )
    delivered = Delivered(bookmarks)
    unfinished = event("MODIFIED", 6, uid="b")[:-9]

    assert delivered.add(sent[:20]) + delivered.add(sent[20:] + unfinished) == sent
    assert delivered.resync().splitlines(keepends=True) == [
        event("MODIFIED", 2, uid="b"),
        event("MODIFIED", 4, uid="a"),
        *([event("BOOKMARK", 5)] if bookmarks else []),
    ]


def test_history_is_cut_around_the_fault():
    history = History()
    for number in range(100):
        history.add(request(name=str(number)))
        if number == 50:
            history.add(request(name="50"))
            history.mark_fault(Trial.parse("kill at patch pods 50 #2"))

    lines = [line.strip() for line in history.excerpt().splitlines()]
    assert (lines[0], lines[-1]) == ("(43 earlier)", "(29 later)")
    assert lines[8:10] == ["patch pods ns/50: 200 (2 times)", "> the controller is killed"]

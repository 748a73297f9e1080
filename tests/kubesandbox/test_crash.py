"""Crash tests of real processes."""

import os
import re
import signal
import subprocess
import sys
import threading
from contextlib import contextmanager

import psutil
import pytest

from kubesandbox import SandboxError, crash_test
from tests.kubesandbox.samples.cases import FOLDER, crash_sample
from tests.support.docs import ROOT, code_blocks
from tests.support.waiting import eventually

PLANTED = [
    ("generated_name.py", "lost-answer at create secrets #1", "2 receipts"),
    ("outside_id.py", "stale-cache at patch configmaps order #1", "2 charges"),
    ("outside_id.py", "kill-before at patch configmaps #1", "2 charges"),
    ("finalizer.sh", "kill at patch configmaps order #2", "still reserved"),
    ("stale_count.py", "stale-cache at create secrets receipt-* #1", "2 receipts"),
]
# One child stays in the process group, and one leaves it.
WITH_CHILDREN = """
sleep 600 & echo $! >> pids
setsid sleep 600 & echo $! $$ >> pids
kubectl create secret generic receipt
wait
"""


@pytest.fixture(autouse=True)
def _kubectl_in_a_folder_of_its_own(kube_sandbox, monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(kube_sandbox.program("kubectl").parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)


def nothing(client, namespace):
    pass


def survivors(pids):
    def is_alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    return [pid for pid in pids if is_alive(int(pid))]


@pytest.mark.parametrize(("sample", "trial", "symptom"), PLANTED)
def test_planted_bug_is_found(kube_sandbox, tmp_path, sample, trial, symptom):
    with pytest.raises(AssertionError, match=f"(?s)^The check failed.*{symptom}") as failure:
        crash_sample(kube_sandbox, tmp_path, sample, corrected=False, only=trial, check_timeout=0)
    assert str(failure.value).endswith(f'pass only="{trial}".')


@pytest.mark.parametrize(("sample", "trial"), [each[:2] for each in PLANTED[1:4]])
def test_corrected_version_passes_the_same_trial(kube_sandbox, tmp_path, sample, trial):
    summary = crash_sample(kube_sandbox, tmp_path, sample, corrected=True, only=trial, quiet=0.2)
    assert list(map(str, summary.trials)) == [trial]


def test_whole_run_tries_each_fault(kube_sandbox, tmp_path):
    summary = crash_sample(kube_sandbox, tmp_path, "stale_count.py", corrected=True, quiet=0.2)
    assert [str(write) for write in summary.writes] == ["create secrets receipt-* #1"]
    assert [trial.fault for trial in summary.trials] == ["kill", "lost-answer", "stale-cache"]


def test_child_named_after_a_uid_is_found_again(kube_sandbox, tmp_path):
    summary = crash_sample(
        kube_sandbox,
        tmp_path,
        "generated_name.py",
        corrected=True,
        writes=lambda write: write.resource == "secrets",
        faults=["lost-answer"],
        quiet=0.2,
    )
    assert list(map(str, summary.trials)) == ["lost-answer at create secrets #1"]


def test_example_of_the_manual_fails_as_it_says(kube_sandbox, tmp_path):
    [script], [test], [shown] = (
        code_blocks("docs/authors/crash-tests.md", language)
        for language in ("sh", "python", "text")
    )
    (tmp_path / "operator.sh").write_text(script)
    exec(test, example := {})
    with pytest.raises(AssertionError) as failure:
        example["test_each_order_has_one_receipt"](kube_sandbox)

    lines = str(failure.value).splitlines()
    assert [line for line in shown.splitlines() if line not in lines] == ["..."]
    assert lines[lines.index("  > the controller is killed") - 1].startswith("    create secrets")


@pytest.mark.parametrize(
    ("script", "complaint"),
    [
        ('cat "$KUBECONFIG"; echo oops; exit 3', r"status 3 before it had asked.*\[token\].*oops"),
        ("kubectl get configmap absent", "exited 4 times in a row.*status 1.*not found"),
    ],
)
def test_command_that_exits_fails_with_its_output(kube_sandbox, script, complaint):
    with pytest.raises(AssertionError, match=f"(?s){complaint}") as failure:
        crash_test(kube_sandbox, ["sh", "-c", script], nothing, nothing, quiet=30)
    assert kube_sandbox.token not in str(failure.value)


def test_missing_command_is_named(kube_sandbox):
    with pytest.raises(SandboxError, match=r"cannot run \./absent"):
        crash_test(kube_sandbox, ["./absent"], nothing, nothing)


def test_command_that_never_goes_quiet_fails(kube_sandbox):
    script = """
    kubectl create secret generic a
    while sleep 0.05; do kubectl annotate secret a --overwrite turn=$((turn += 1)); done
    """
    with pytest.raises(AssertionError, match="did not go quiet within 3 s"):
        crash_test(kube_sandbox, ["sh", "-c", script], nothing, nothing, quiet=0.4, timeout=3)


def test_command_that_ignores_the_kubeconfig_fails(kube_sandbox):
    with pytest.raises(AssertionError, match="must use KUBECONFIG"):
        crash_test(kube_sandbox, ["sleep", "600"], nothing, nothing, quiet=0.1, timeout=0.2)


def test_failed_scenario_is_the_cause(kube_sandbox):
    def scenario(client, namespace):
        pytest.fail("no order")

    command = ["sh", "-c", "kubectl get secrets; sleep 600"]
    with pytest.raises(AssertionError, match=r"^The scenario failed\. No fault had") as failure:
        crash_test(kube_sandbox, command, scenario, nothing, quiet=0.1)
    assert str(failure.value.__cause__) == "no order"


def test_leader_that_watches_everything_meets_nothing_of_an_earlier_trial(
    kube_sandbox, kube_client
):
    namespaces = []

    @contextmanager
    def fixture(client, namespace):
        namespaces.append(namespace)
        yield

    def scenario(client, namespace):
        metadata = {"name": "order", "labels": {"test": label}, "finalizers": ["example.com/a"]}
        client.resource("v1", "ConfigMap").create({"metadata": metadata}, namespace)

    def check(client, namespace):
        classes = client.resource("storage.k8s.io/v1", "StorageClass").list(label_selector=selector)
        assert [each.name for each in classes] == [namespace]
        assert "done" in client.resource("v1", "ConfigMap").get("order", namespace).annotations

    label = os.urandom(4).hex()
    selector = f"test={label}"
    summary = crash_test(
        kube_sandbox,
        lambda namespace: [sys.executable, FOLDER / "leader.py", label],
        scenario,
        check,
        fixture=fixture,
        writes=lambda write: write.verb == "create",
        faults=["lost-answer"],
        quiet=0.2,
    )

    assert list(map(str, summary.trials)) == ["lost-answer at create storageclasses {namespace} #1"]
    assert len(set(namespaces)) == 2
    assert kube_client.resource("v1", "ConfigMap").list(label_selector=selector) == []
    assert (
        kube_client.resource("storage.k8s.io/v1", "StorageClass").list(label_selector=selector)
        == []
    )


def test_kill_and_interrupt_leave_no_process(kube_sandbox, tmp_path):
    def pids():
        return (tmp_path / "pids").read_text().split()

    def scenario(client, namespace):
        eventually(lambda: len(pids()) == 6)
        assert survivors(pids()) == pids()[3:]
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        client.resource("v1", "ConfigMap").wait_for("absent", bool, namespace)

    command, trial = ["sh", "-c", WITH_CHILDREN], "kill at create secrets receipt #1"
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            crash_test(kube_sandbox, command, scenario, nothing, only=trial)
    finally:
        signal.signal(signal.SIGINT, before)

    assert survivors(pids()) == []
    eventually(lambda: not any(re.match("crash|request", t.name) for t in threading.enumerate()))


def test_command_dies_with_a_test_run_that_is_killed(tmp_path):
    host = (
        "import sys; from kubesandbox._crash._process import Process;"
        "own = Process(['sh', '-c', 'sleep 600 & echo $! $$; wait'], {}, None, sys.stdout); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", host], cwd=ROOT, **pipes) as process:
        pids = process.stdout.readline().split()
        assert len(survivors(pids)) == 2
        process.kill()
    eventually(lambda: not survivors(pids))

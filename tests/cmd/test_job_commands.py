import pytest

from kubeinstall import dump_yaml
from kubesandbox import Outcome
from tests.support.commands import invoke
from tests.support.installing import job


@pytest.fixture
def command(kube_sandbox, kube_namespace):
    kubeconfig = kube_sandbox.write_kubeconfig(namespace=kube_namespace)
    return lambda *args, input=None: invoke("job", *args, kubeconfig=kubeconfig, input=input)


def test_a_job_is_applied_imported_awaited_and_deleted(command, kube_namespace, kube_nodes):
    kube_nodes.add(1)
    name, text = f"{kube_namespace}/a", dump_yaml(job("a", kube_nodes.labels))
    assert command("exists", name).returncode == 5

    applied = command("apply", "-f", "-", "--wait", "--timeout", "2m", input=text)
    assert (applied.returncode, applied.stdout) == (0, f"Job {name} created\n")
    assert applied.stderr.endswith(f"Job {name} is complete\n")
    assert command("exists", "a").returncode == 0
    assert command("wait", name).returncode == 0

    imported = command("get", name).stdout
    assert "controller-uid" not in imported
    assert command("apply", "-f", "-", input=imported).stdout == f"Job {name} unchanged\n"

    assert command("delete", name, "--timeout", "2m").stdout == f"Job {name} deleted\n"
    assert command("delete", name).returncode == 0
    missing = command("get", name)
    assert (missing.returncode, missing.stderr) == (1, f"error: Job {name}: not found\n")


def test_a_timeout_exits_with_4_and_a_failure_with_3(command, kube_nodes):
    command("apply", "-f", "-", input=dump_yaml(job("a", kube_nodes.labels)))
    assert command("wait", "a", "--timeout", "100ms").returncode == 4
    kube_nodes.behaviour = lambda _: Outcome(exit_code=1)
    kube_nodes.add(1)
    failed = command("wait", "a", "--timeout", "2m")
    assert failed.returncode == 3
    assert "a failed: BackoffLimitExceeded" in failed.stderr


def test_two_objects_are_refused(command):
    result = command("apply", "-f", "-", input=f"{dump_yaml(job('a'))}---\n{dump_yaml(job('b'))}")
    assert result.returncode == 1
    assert "expected one Job" in result.stderr
    assert command("exists", "a").returncode == 5


@pytest.mark.parametrize("args", [["a/b/c"], ["/a"], [""], ["one/a", "-n", "two"]])
def test_a_malformed_name_is_a_usage_error(args):
    assert invoke("job", "exists", *args).returncode == 2

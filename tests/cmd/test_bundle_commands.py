import json
import signal

import pytest

from kubeinstall import dump_yaml
from kubesandbox import Outcome
from tests.support.commands import background, invoke
from tests.support.installing import config_map, job


@pytest.fixture
def bundle(kube_sandbox, kube_namespace):
    def run(verb, *flags, objects=None, owner=("--owner", "app=shop")):
        files = () if objects is None else ("-f", "-")
        return invoke(
            *("bundle", verb, "-n", kube_namespace, *owner, *files, *flags),
            kubeconfig=kube_sandbox.kubeconfig,
            input="---\n".join(map(dump_yaml, objects or ())),
        )

    return run


def test_a_set_is_applied_compared_listed_and_purged(bundle, kube_namespace):
    applied = bundle("apply", objects=[config_map("a", k="1")])
    assert (applied.returncode, applied.stdout) == (0, f"ConfigMap {kube_namespace}/a created\n")

    same = bundle("diff", objects=[config_map("a", k="1")])
    assert (same.returncode, same.stdout) == (0, "")
    changed = bundle("diff", objects=[config_map("a", k="[red]\x1b")])
    assert changed.returncode == 5
    assert "a would be updated\n" in changed.stdout
    assert '-  k: "1"\n+  k: "[red]\\e"\n' in changed.stdout

    assert bundle("list").stdout.split()[5:] == ["ConfigMap", kube_namespace, "a", "ready"]
    assert bundle("list", owner=()).stdout.split()[3:] == [kube_namespace, "app=shop", "1"]
    (listed,) = json.loads(bundle("list", "-o", "json", owner=()).stdout)
    assert (listed["owner"], listed["objects"][0]["name"]) == ({"app": "shop"}, "a")

    (purged,) = json.loads(bundle("purge", "-o", "json").stdout)
    assert (purged["name"], purged["action"]) == ("a", "deleted")
    assert bundle("purge").returncode == 0
    gone = bundle("list")
    assert gone.returncode == 1
    assert "there is no set app=shop" in gone.stderr


def test_an_outsider_is_an_error_until_on_exists_says_otherwise(bundle):
    bundle("apply", objects=[config_map("a")], owner=("--owner", "app=other"))
    refused = bundle("apply", objects=[config_map("a")])
    assert refused.returncode == 1
    assert refused.stderr.startswith("error: <stdin>:1: ConfigMap ")
    assert "a updated" in bundle("apply", "--on-exists=update", objects=[config_map("a")]).stdout


def test_failed_work_exits_with_3(bundle, kube_nodes):
    kube_nodes.add(1)
    kube_nodes.behaviour = lambda _: Outcome(exit_code=1)
    result = bundle("apply", objects=[job("a", kube_nodes.labels)])
    assert result.returncode == 3
    assert "BackoffLimitExceeded" in result.stderr


def test_a_timeout_exits_with_4_and_still_prints_the_outcomes(bundle):
    result = bundle("apply", "--timeout=100ms", "-o", "json", objects=[job("a")])
    assert result.returncode == 4
    assert [each["action"] for each in json.loads(result.stdout)] == ["created"]
    assert bundle("apply", "--no-wait", objects=[job("a")]).returncode == 0


def test_an_empty_input_is_an_error(bundle):
    result = bundle("apply", objects=[])
    assert (result.returncode, result.stderr) == (1, "error: <stdin>: no objects found\n")


@pytest.mark.parametrize("owner", ["", "app", "app=", "a=1,a=2", "app=two words"])
def test_a_bad_owner_is_a_usage_error(bundle, owner):
    result = bundle("purge", owner=("--owner", owner))
    assert result.returncode == 2
    assert "owner" in result.stderr


def test_ctrl_c_ends_a_wait_without_a_traceback(kube_sandbox, kube_namespace, tmp_path):
    (tmp_path / "job.yaml").write_text(dump_yaml(job("a")))
    flags = ("bundle", "apply", "-n", kube_namespace, "--owner=app=shop", "-f", tmp_path)
    with background(*flags, kubeconfig=kube_sandbox.kubeconfig) as command:
        command.expect("waiting for Job")
        assert command.stop(signal.SIGINT) == 130
        assert "Traceback" not in command.stderr


@pytest.mark.parametrize("verb", ["diff", "apply"])
def test_moving_an_object_out_of_its_namespace_prints_a_warning(bundle, kube_namespace, verb):
    given = [
        config_map("a", {"namespace": "other"}),
        config_map("b", {"namespace": kube_namespace}),
    ]
    result = bundle(verb, "-o", "json", objects=[*given, config_map("c")])
    assert len(json.loads(result.stdout)) == 3
    assert [line for line in result.stderr.splitlines() if "warning" in line] == [
        f"warning: <stdin>:1: ConfigMap a names the namespace other, but goes into "
        f"{kube_namespace}; --respect-namespaces leaves it there"
    ]
    assert "warning" not in bundle("diff", "--respect-namespaces", objects=given[:1]).stderr

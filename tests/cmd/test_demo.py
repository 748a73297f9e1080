import json
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from kubesandbox import Outcome
from tests.support.commands import background, invoke
from tests.support.waiting import eventually


def control_plane_of(started):
    """Its processes and its folder, once etcd runs."""

    def find():
        children = psutil.Process(started.pid).children(recursive=True)
        for child in children:
            with suppress(psutil.Error):
                if found := re.search(r"(/[^ =]*/kubesandbox-[^/ ]+)/", " ".join(child.cmdline())):
                    return children, Path(found[1])
        return None

    return started.until(find)


def assert_gone(processes, folder):
    eventually(lambda: not folder.exists() and not any(each.is_running() for each in processes))


def test_sandbox_serves_the_commands_that_it_suggests_and_leaves_nothing(kube_sandbox):
    with background("sandbox", "--nodes=2", "--fail=node-0001") as sandbox:
        sandbox.expect("Ctrl-C stops it", timeout=240)
        assert "no container is executed" in sandbox.stdout
        kubeconfig = re.search(r"export KUBECONFIG=(.+)", sandbox.stdout)[1]
        suggested = re.search(r"daemonsetjob (create .+)", sandbox.stdout)[1]
        result = invoke(*suggested.split(), kubeconfig=kubeconfig)
        assert result.returncode == 3
        assert "1/2 succeeded, 1 failed" in result.stdout
        held = control_plane_of(sandbox)
        assert sandbox.stop(signal.SIGTERM) == 0
        assert_gone(*held)


def test_ctrl_c_while_the_demo_is_starting_leaves_nothing(kube_sandbox):
    with background("demo") as demo:
        held = control_plane_of(demo)
        assert demo.stop(signal.SIGINT) == 130
        assert_gone(*held)


@pytest.mark.parametrize("ending", ["failure", "signal"])
def test_demo_on_a_cluster_deletes_what_it_made_however_it_ends(fleet, tmp_path, ending):
    [node] = fleet.nodes.add(1)
    fleet.nodes.behaviour = lambda _: Outcome(
        exit_code=9, seconds=0 if ending == "failure" else None
    )
    role = {"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole"}
    role["metadata"] = {"name": fleet.namespace}
    path = tmp_path / "demo.json"
    path.write_text(
        json.dumps({"apiVersion": "v1", "kind": "List", "items": [fleet.manifest(), role]})
    )
    roles = fleet.client.resource(role["apiVersion"], role["kind"])

    with background("demo", "--kubeconfig", fleet.sandbox.kubeconfig, "-f", path) as demo:
        if ending == "failure":
            assert demo.wait() == 3
            assert re.search(rf"{node} +Failed +1 ", demo.stdout)
        else:
            demo.expect("1 active")
            roles.get(fleet.namespace)
            assert demo.stop(signal.SIGTERM) == 143
        assert "no container is executed" not in demo.stdout
        made = re.search(r"in the new namespace (\S+)\.", demo.stdout)[1]

    named = {"field_selector": f"metadata.name={made}"}
    assert all(
        each.deletion_timestamp for each in fleet.client.resource("v1", "Namespace").list(**named)
    )
    assert not roles.list(field_selector=f"metadata.name={fleet.namespace}")
    assert not fleet.api.list(made)
    assert not fleet.api.list(fleet.namespace)
    fleet.sandbox.delete_namespace(made)


@pytest.mark.parametrize(
    ("args", "code", "named"),
    [
        (["--nodes=0"], 2, "--nodes"),
        (["--nodes=3", "--kubeconfig=/nonexistent"], 2, "--nodes"),
        (["--real-nodes=0"], 2, "--real-nodes"),
        (["--real-nodes=1", "--kubeconfig=/nonexistent"], 2, "--real-nodes"),
        (["--real-nodes=1", "--nodes=1"], 2, "not both"),
        (["--real-nodes=1", "--image-archive=/nonexistent.tar"], 2, "/nonexistent.tar"),
        (["--image-archive", __file__], 2, "needs --real-nodes"),
        (["--context=production"], 2, "--kubeconfig"),
        (["--kubeconfig="], 2, "--kubeconfig"),
        (["-f", "/nonexistent.yaml"], 1, "/nonexistent.yaml"),
    ],
)
def test_demo_refuses_bad_input_before_it_starts_anything(args, code, named):
    result = invoke("demo", *args)
    assert (result.returncode, result.stdout) == (code, "")
    assert named in result.stderr


def test_sandbox_without_its_programs_is_one_error(tmp_path):
    result = invoke("sandbox", env={"DAEMONSETJOB_SANDBOX_BIN": tmp_path})
    assert result.returncode == 1
    assert "has no executable etcd" in result.stderr.splitlines()[-1]

import re
import signal
import socket
from functools import partial
from pathlib import Path

import pytest
import typer
import yaml

from api import API_VERSION, KIND, crd_yaml
from daemonsetjob.main import app
from kubesandbox import Sandbox
from tests.support.commands import controller_process, invoke, run
from tests.support.fleet import job_template
from tests.support.waiting import eventually

LISTEN = "--listen=127.0.0.1:0"
CRD = "daemonsetjobs.workflow.k8s.io"


def refusal(*args, code=1, **options):
    result = invoke("controller", *args, **options)
    assert result.returncode == code, result.stderr
    [line] = [line for line in result.stderr.splitlines() if '"level": "info"' not in line]
    return line


def answers(controller, code):
    series = rf'^rest_client_requests_total{{.*code="{code}".*}} (\S+)$'
    return sum(map(float, re.findall(series, controller.get("/metrics")[1], re.MULTILINE)))


def test_every_flag_has_a_variable_of_its_name():
    params = typer.main.get_command(app).commands["controller"].params
    assert len(params) > 15
    for param in params:
        flag = max(param.opts, key=len)
        assert param.envvar == "DAEMONSETJOB" + flag[1:].upper().replace("-", "_")


def test_variables_configure_it_and_sigterm_releases_the_lease(fleet):
    fleet.nodes.add(1)
    env = {
        "DAEMONSETJOB_NAMESPACE": fleet.namespace,
        "DAEMONSETJOB_SELECTOR": "shard=a",
        "DAEMONSETJOB_REMOVE_INVALID": "true",
        "DAEMONSETJOB_LEADER_ELECT": "true",
        "DAEMONSETJOB_LEADER_ELECT_ID": "overridden",
        "DAEMONSETJOB_LEADER_ELECT_LEASE_DURATION": "5m",
        "DAEMONSETJOB_LEADER_ELECT_RENEW_DEADLINE": "4m",
    }
    fleet.create("other-shard")
    for manifest in (fleet.manifest(), fleet.manifest("invalid", timeZone="Mars/Olympus")):
        manifest["metadata"]["labels"] = {"shard": "a"}
        fleet.api.create(manifest)
    kubeconfig = fleet.sandbox.write_kubeconfig(namespace=fleet.namespace)
    leases = fleet.client.resource("coordination.k8s.io/v1", "Lease")

    with controller_process(kubeconfig, "--leader-elect-id=shard-a", env=env) as controller:
        for kind in ("DaemonSetJob", "Job", "Node", "Pod"):
            assert f"[+]{kind}_cache_sync ok" in controller.get("/readyz")[1]
        fleet.wait(phase="Complete", succeeded=1)
        eventually(lambda: len(fleet.api.list(fleet.namespace)) == 2)
        assert fleet.status("other-shard") == {"observedGeneration": -1}
        assert leases.get("shard-a", fleet.namespace)["spec"]["leaseDurationSeconds"] == 300
        assert controller.stop() == 0
        assert controller.stdout == ""
    assert not leases.get("shard-a", fleet.namespace)["spec"].get("holderIdentity")


def test_what_waiting_cannot_mend_is_one_line_and_an_exit(kube_sandbox, kube_namespace, tmp_path):
    own = f"--namespace={kube_namespace}"
    assert "does not exist" in refusal(LISTEN, own, "--kubeconfig", tmp_path / "absent")
    stranger = kube_sandbox.write_kubeconfig(token="wrong")
    assert "rejected the credentials" in refusal(LISTEN, own, kubeconfig=stranger)
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{held.getsockname()[1]}"
        nowhere = kube_sandbox.write_kubeconfig(server=f"https://{address}")
        assert address in refusal(LISTEN, own, kubeconfig=nowhere)
        held.listen()
        busy = refusal(f"--listen={address}", own, kubeconfig=kube_sandbox.kubeconfig)
    assert address in busy
    assert "in use" in busy


@pytest.mark.parametrize(
    ("flags", "named", "code"),
    [
        (["--listen=127.0.0.1"], "HOST:PORT", 1),
        (["--selector=a in ("], "selector", 2),
        (["--selector=shard!="], "shell variable", 2),
        (["--qps=inf"], "--qps", 2),
        (["--leader-elect", "--leader-elect-renew-deadline=1m"], "renew_deadline", 2),
    ],
)
def test_bad_flag_is_one_line(kube_sandbox, flags, named, code):
    assert named in refusal(LISTEN, *flags, kubeconfig=kube_sandbox.kubeconfig, code=code)


def test_forbidden_list_is_logged_once_and_recovers_without_a_restart(fleet):
    namespace, account = fleet.namespace, f"--serviceaccount={fleet.namespace}:default"
    token = fleet.sandbox.service_account_token(namespace, "default")
    kubeconfig = fleet.sandbox.write_kubeconfig(token=token)
    with controller_process(kubeconfig, "-n", namespace, ready=False) as controller:
        controller.until(lambda: len(controller.logged("retrying")) >= 4)
        refused = answers(controller, 403)
        controller.until(lambda: answers(controller, 403) >= refused + 4)
        code, text = controller.get("/healthz")
        assert code == 503
        assert "Node_cache_sync" in text
        assert controller.get("/livez")[0] == 200
        [logged] = [
            each for each in controller.log if "nodes is forbidden" in each.get("error", "")
        ]
        assert 'cannot list resource "nodes"' in logged["error"]

        fleet.kubectl(
            "create", "clusterrolebinding", namespace, "--clusterrole=cluster-admin", account
        )
        fleet.callback(fleet.kubectl, "delete", "clusterrolebinding", namespace)
        controller.wait_until_ready()
        assert controller.stop() == 0


def test_sigterm_ends_it_cleanly_at_each_stage_of_starting(kube_proxy, kube_namespace):
    def handles_sigterm(controller):
        caught = re.search(r"SigCgt:\s+(\w+)", Path(f"/proc/{controller.pid}/status").read_text())
        return int(caught[1], 16) >> (signal.SIGTERM - 1) & 1

    for stage in (handles_sigterm, lambda controller: controller.logged("starting")):
        with controller_process(
            kube_proxy.kubeconfig, "-n", kube_namespace, ready=False
        ) as started:
            eventually(partial(stage, started), interval=0.002)
            assert started.stop() == 0
            assert "Traceback" not in started.stderr


def test_life_of_a_cluster_from_no_crd_through_the_go_controllers_to_ours():
    """One test, because it needs a control plane of its own."""
    go_crd = yaml.safe_load(crd_yaml())
    anything = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    go_crd["spec"]["versions"] = [
        {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": anything}}
    ]
    del go_crd["spec"]["names"]["shortNames"]

    with Sandbox() as sandbox, sandbox.client() as client:
        crds = client.resource(go_crd["apiVersion"], go_crd["kind"])
        kubeconfig = sandbox.kubeconfig
        assert "--install-crd" in invoke("status", "task", kubeconfig=kubeconfig).stderr

        demo = run("demo", "--kubeconfig", kubeconfig)
        assert (demo.returncode, "NoMatchingNodes" in demo.stdout) == (3, True), demo.stderr
        eventually(lambda: not crds.list())

        with controller_process(kubeconfig, "-n", "kube-public", ready=False) as early:
            early.expect("is its CRD installed?")
            assert "DaemonSetJob_cache_sync" in early.get("/healthz")[1]
            crds.create(go_crd, field_manager="workflow-controller")
            early.wait_until_ready()
            assert early.stderr.count("is its CRD installed?") == 1
        assert "Go controller's" in invoke("demo", "--kubeconfig", kubeconfig).stderr

        refused = run("controller", "--maintenance-namespace=default", kubeconfig=kubeconfig)
        assert (refused.returncode, "has spec.maintenance" in refused.stderr) == (1, True)

        api = client.resource(API_VERSION, KIND)
        api.create({"metadata": {"name": "old"}, "spec": {"jobTemplate": job_template()}})
        with controller_process(kubeconfig, "--install-crd", "--maintenance-namespace=default"):
            eventually(lambda: api.get("old").get("status", {}).get("phase") == "Complete", 120)
        assert crds.get(CRD)["spec"]["names"]["shortNames"] == ["dsj"]

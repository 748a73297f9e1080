"""Draining and rebooting nodes one by one: the controller, and a script that uses kubectl."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from api import API_VERSION, KIND
from api.crd import definitions
from benchmarks.processes import Controller
from benchmarks.results import Maintenance
from benchmarks.rig import BenchmarkError, Rig, say
from kubeclient import Client, Object
from kubesandbox import Outcome, RealNodes, Sandbox

_SCRIPT = Path(__file__).parents[1] / "contenders/maintain.sh"
_COMMANDS = {"check": ["true"], "run": ["true"], "reboot": ["reboot", "-f"], "verify": ["true"]}
_LABELS = {"benchmark": "maintenance"}


def measure(rig: Rig) -> Maintenance:
    script, controller = [], []
    with ExitStack() as stack:
        sandbox, nodes = _cluster(rig, stack)
        client = stack.enter_context(sandbox.client())
        for _ in range(rig.repeats):
            script.append(_timed(rig, sandbox, client, _by_script(sandbox, nodes)))
            controller.append(_timed(rig, sandbox, client, _by_controller(rig, sandbox, client)))
            say(f"the script took {script[-1]:.1f} s, and the controller {controller[-1]:.1f} s")
        return Maintenance(rig.setting(), len(nodes), script, controller)


def _cluster(rig: Rig, stack: ExitStack) -> tuple[Sandbox, list[str]]:
    count = rig.size.maintenance_nodes
    if rig.size.real_nodes:
        sandbox = stack.enter_context(Sandbox(manifests=definitions(), real_nodes=True))
        return sandbox, RealNodes(sandbox, labels=_LABELS).add(count)

    def behaviour(pod: Object) -> Outcome:
        if "reboot" in pod["spec"]["containers"][0]["command"]:
            nodes.reboot(pod["spec"]["nodeName"])
        return Outcome(seconds=None if pod["spec"]["restartPolicy"] == "Always" else 0)

    rig.run_kubernetes_controllers(True)
    nodes = stack.enter_context(rig.nodes("maintenance"))
    nodes.behaviour = behaviour
    return rig.sandbox, nodes.add(count)


def _timed(rig: Rig, sandbox: Sandbox, client: Client, work: Callable[[str], float]) -> float:
    """Gives each run a new workload, with one Pod on each node."""
    namespace = sandbox.create_namespace(f"maintenance-{os.urandom(4).hex()}")
    count, selector = rig.size.maintenance_nodes, {"matchLabels": _LABELS}
    spread = {"topologyKey": "kubernetes.io/hostname", "maxSkew": 1, "labelSelector": selector}
    pod = _pod(["httpd", "-f"]) | {
        "nodeSelector": _LABELS,
        "terminationGracePeriodSeconds": 1,
        "topologySpreadConstraints": [spread | {"whenUnsatisfiable": "ScheduleAnyway"}],
    }
    template = {"metadata": {"labels": _LABELS}, "spec": pod}
    deployments = client.resource("apps/v1", "Deployment")
    spec = {"replicas": count, "selector": selector, "template": template}
    deployments.create({"metadata": {"name": "web"}, "spec": spec}, namespace)
    rig.wait(
        "the workload",
        lambda: deployments.get("web", namespace)["status"].get("readyReplicas") == count,
    )
    seconds = work(namespace)
    sandbox.delete_namespace(namespace)
    pods = client.resource("v1", "Pod")
    rig.wait("the Pods to go", lambda: not pods.list(namespace), interval=0.2)
    return seconds


def _by_script(sandbox: Sandbox, nodes: list[str]) -> Callable[[str], float]:
    def work(namespace: str) -> float:
        with tempfile.TemporaryDirectory(prefix="maintenance-") as folder:
            for node in nodes:
                for step, command in _COMMANDS.items():
                    metadata = {"name": f"{node}-{step}", "namespace": namespace}
                    pod = _pod(command) | {"nodeName": node, "restartPolicy": "Never"}
                    spec = {"backoffLimit": 0, "template": {"spec": pod}}
                    job = {
                        "apiVersion": "batch/v1",
                        "kind": "Job",
                        "metadata": metadata,
                        "spec": spec,
                    }
                    Path(folder, f"{node}-{step}.json").write_text(json.dumps(job))
            argv = ["sh", str(_SCRIPT), str(sandbox.program("kubectl")), folder, *nodes]
            env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig), "KUBECACHEDIR": folder}
            began = time.monotonic()
            result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1800)
            if result.returncode:
                raise BenchmarkError(f"the script failed: {result.stderr[-500:]}")
            return time.monotonic() - began

    return work


def _by_controller(rig: Rig, sandbox: Sandbox, client: Client) -> Callable[[str], float]:
    def work(namespace: str) -> float:
        api, flag = client.resource(API_VERSION, KIND), f"--maintenance-namespace={namespace}"
        steps = {"needed": "check", "reboot": "reboot", "verify": "verify"}
        spec = {
            "jobTemplate": {"spec": {"template": {"spec": _pod(_COMMANDS["run"])}}},
            "nodeSelector": {"matchLabels": _LABELS},
            "maxParallel": 1,
            "maintenance": {field: {"command": _COMMANDS[step]} for field, step in steps.items()}
            | {"drain": {}},
        }

        def ended() -> dict[str, Any] | None:
            status: dict[str, Any] = api.get("task", namespace)["status"]
            return status if status.get("completionTime") else None

        with Controller(rig, "controller", namespace, flag, kubeconfig=sandbox.kubeconfig):
            began = time.monotonic()
            api.create({"metadata": {"name": "task"}, "spec": spec}, namespace)
            status = rig.wait("the run to end", ended, interval=0.1)
            if status["succeeded"] != rig.size.maintenance_nodes:
                raise BenchmarkError(f"the run failed: {status['conditions'][0]['message']}")
            return time.monotonic() - began

    return work


def _pod(command: list[str]) -> dict[str, Any]:
    container = {"name": "main", "image": "busybox:1.37", "command": command}
    return {"hostPID": True, "containers": [container | {"securityContext": {"privileged": True}}]}

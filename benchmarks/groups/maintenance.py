"""Draining and rebooting nodes under live traffic: the controller, and a script with kubectl."""

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import median
from typing import Any

from msgspec import Struct

from api import API_VERSION, KIND
from api.crd import definitions
from api.labels import STEP_ANNOTATION
from benchmarks.applications import LABELS, PAIRS, SLOW, Application, broken_file, deploy, pod_spec
from benchmarks.processes import Controller
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Figure, Section, spread, table, wrap
from benchmarks.targets import Target, at_most, none, ratio
from informers import InformerFactory
from kubeclient import Object
from kubesandbox import Outcome, RealNodes, Sandbox, Traffic

_SCRIPT = Path(__file__).parents[1] / "contenders/maintain.sh"
_COMMANDS = {"check": "true", "run": "true", "reboot": "reboot -f", "verify": "true"}
# How long the bad patch is given to recover, in place of the ten minutes by default.
_RECOVERY_SECONDS = 60
_PATCHERS = {"script": "A `kubectl drain` script", "controller": "A DaemonSetJob"}

_METHOD = """\
Only this group uses [real nodes](authors/testing.md#real-nodes). One at a time, each is checked,
drained, patched, rebooted, verified and uncordoned. The script does that with kubectl and the
same four Jobs. The commands do no work and a node boots in seconds, so any delay of the
controller's counts for more than it would on machines.

Each application is a Deployment of HTTP servers that have a readiness probe, and go on serving
for 2 s after SIGTERM. The slow one takes 15 s to start, and the budget has `minAvailable: 1`.
Each Service gets a request 0.1 s after its last one has ended. A request fails if it is refused
or has no answer after 2 s. A gap is the time between two served requests."""


class Served(Struct):
    served: int
    failed: int
    longest_gap: float


class Patch(Struct):
    seconds: float
    #: By application.
    requests: dict[str, Served]


class BadPatch(Struct):
    patched: int
    #: The nodes whose script began after a Pod had crashed.
    patched_after_crash: int
    #: The Deployments that were at some time without a ready Pod.
    outages: int
    reason: str
    requests: dict[str, Served]


class Maintenance(Section):
    nodes: int
    # These two are by `script` and `controller`.
    quick: dict[str, list[Patch]]
    with_slow: dict[str, list[Patch]]
    bad_patch: BadPatch | None = None

    def title(self) -> str:
        return f"Draining and rebooting {self.nodes} nodes"

    def paragraphs(self) -> Iterator[str]:
        if self.with_slow:
            yield table(
                "Application | By | Failed requests in each run | Served in all | Longest gap",
                [
                    (
                        app.title,
                        title,
                        ", ".join(str(each.failed) for each in runs),
                        f"{sum(each.served for each in runs):,}",
                        f"{max(each.longest_gap for each in runs):.1f} s",
                    )
                    for app in (SLOW, *PAIRS)
                    for by, title in _PATCHERS.items()
                    if (runs := [patch.requests[app.name] for patch in self.with_slow[by]])
                ],
            )
        trials = {"The pairs alone": self.quick, "All three": self.with_slow}
        yield table(
            "Applications | By | Time",
            [
                (apps, _PATCHERS[by], spread([each.seconds for each in runs]))
                for apps, trial in trials.items()
                for by, runs in trial.items()
            ],
        )
        yield _METHOD
        if bad := self.bad_patch:
            yield wrap(
                "Last comes a bad patch, which makes every server on that node crash. With "
                f"timeouts of one minute, the run patched {bad.patched} of {self.nodes} nodes and "
                f"ended in `{bad.reason}`. Failed requests: {_traffic([bad])[0]}."
            )

    def targets(self) -> Iterator[Target]:
        ours, script = (
            median(e.seconds for e in self.quick[by]) for by in ("controller", "script")
        )
        yield at_most("The pairs alone: time over the script's", 1.25, ratio(ours, script))
        if self.with_slow:
            runs = self.quick["controller"] + self.with_slow["controller"]
            yield none(f"Failed requests in {len(runs)} runs", sum(map(_failed, runs)))
        if bad := self.bad_patch:
            yield none(
                "A bad patch: nodes patched after a Pod has crashed", bad.patched_after_crash
            )
            yield none("A bad patch: Deployments ever without a ready Pod", bad.outages)

    def figures(self) -> Iterator[Figure]:
        if self.with_slow:
            ours, script = (_traffic(self.with_slow[by])[0] for by in ("controller", "script"))
            work = f"Rebooting {self.nodes} nodes under traffic: failed requests"
            yield Figure(work, ours, f"`kubectl drain`: {script}")

    def traffic_table(self) -> str:
        """For the README."""
        return table(
            f"{self.nodes} nodes patched and rebooted by | Failed requests | Longest gap",
            [(_PATCHERS[by], *_traffic(patches)) for by, patches in self.with_slow.items()],
        )


def measure(rig: Rig) -> Maintenance:
    with _Cluster(rig) as cluster:
        result = Maintenance(rig.setting(), len(cluster.names), {}, {})
        trials = [(result.quick, PAIRS), (result.with_slow, (SLOW, *PAIRS))]
        for patches, apps in trials if cluster.real else trials[:1]:
            for _ in range(rig.repeats):
                for name in ("script", "controller"):
                    patches.setdefault(name, []).append(cluster.patch(name, apps))
                    say(f"{name}: {patches[name][-1]}")
        result.bad_patch = cluster.break_applications() if cluster.real else None
        return result


class _Cluster(ExitStack):
    """Has real nodes or, at the size that only shows that the benchmark works, simulated ones."""

    def __init__(self, rig: Rig) -> None:
        super().__init__()
        self._rig, self.real = rig, None
        with ExitStack() as stack:
            if rig.size.real_nodes:
                sandbox = stack.enter_context(Sandbox(manifests=definitions(), real_nodes=True))
                self._sandbox, self.real = sandbox, RealNodes(sandbox, labels=LABELS)
                self.names = self.real.add(rig.size.maintenance_nodes)
            else:
                self._sandbox, self.names = rig.sandbox, _simulate(rig, stack)
            self._client = stack.enter_context(self._sandbox.client())
            self.push(stack.pop_all())

    def patch(self, by: str, apps: Sequence[Application]) -> Patch:
        with self._serving(apps) as (namespace, served):
            if by == "script":
                return Patch(self._by_script(namespace), served)
            seconds, status = self._by_controller(namespace, _COMMANDS["run"])
            if status["succeeded"] != len(self.names):
                raise BenchmarkError(f"the run failed: {status['conditions'][0]['message']}")
            return Patch(seconds, served)

    def break_applications(self) -> BadPatch:
        ready: dict[str, str] = {}
        crashes: list[str] = []
        outages: set[str] = set()
        late: set[str] = set()

        def on_pod(pod: Object, is_gone: bool = False) -> None:
            containers, app = pod["status"].get("containerStatuses", ()), pod.labels.get("app", "")
            if any(each["ready"] for each in containers) and not (
                is_gone or pod.deletion_timestamp
            ):
                ready[pod.uid] = app
            elif ready.pop(pod.uid, None) and app and app not in ready.values():
                outages.add(app)
            if app and any("terminated" in each["lastState"] for each in containers):
                crashes.append(pod.name)

        def on_job(job: Object) -> None:
            if crashes and job.annotations[STEP_ANNOTATION] == "Run":
                late.add(job.name)

        with (
            self._serving((SLOW, *PAIRS)) as (namespace, served),
            InformerFactory(self._client, gather=0) as factory,
        ):
            factory.informer("v1", "Pod", namespace=namespace).add_handler(
                on_add=on_pod,
                on_update=lambda _, pod: on_pod(pod),
                on_delete=lambda pod: on_pod(pod, is_gone=True),
            )
            jobs = factory.informer("batch/v1", "Job", namespace=namespace)
            jobs.add_handler(on_add=on_job)
            factory.start()
            factory.wait_for_sync()
            script = f"touch {broken_file(namespace)}"
            _, status = self._by_controller(namespace, script, _RECOVERY_SECONDS)
            if not (crashes and status.get("failedNodes")):
                raise BenchmarkError("the bad patch has broken nothing, or has not stopped the run")
            patched = sum(1 for job in jobs.list() if job.annotations[STEP_ANNOTATION] == "Run")
            say(failure := "{reason}: {message}".format(**status["failedNodes"][0]))
            return BadPatch(patched, len(late), len(outages), failure.partition(":")[0], served)

    @contextmanager
    def _serving(self, apps: Sequence[Application]) -> Iterator[tuple[str, dict[str, Served]]]:
        """Yields a new namespace with these applications. The counts are filled in at the end."""
        rig, client, served = self._rig, self._client, dict[str, Served]()
        namespace = self._sandbox.create_namespace(f"maintenance-{os.urandom(4).hex()}")
        services = [deploy(client, namespace, app) for app in apps]
        deployments, pods = client.resource("apps/v1", "Deployment"), client.resource("v1", "Pod")

        def are_ready() -> bool:
            found = deployments.list(namespace)
            return all(d["status"].get("readyReplicas") == d["spec"]["replicas"] for d in found)

        rig.wait("the applications", are_ready, interval=0.2)
        if self.real:
            time.sleep(1)  # kube-proxy has no status that says when it has caught up.
            with Traffic(client, self.real, services) as traffic:
                yield namespace, served
                # An outage that outlasts the patching counts too.
                if all(each["status"].get("phase") != "Failed" for each in self._runs(namespace)):
                    rig.wait("the applications to recover", are_ready, interval=0.2)
            served |= {name: Served(**vars(each)) for name, each in traffic.counts.items()}
        else:
            yield namespace, served
        deployments.delete_collection(namespace, everything=True)
        self._sandbox.delete_namespace(namespace)
        rig.wait("the Pods to go", lambda: not pods.list(namespace), interval=0.2)

    def _runs(self, namespace: str) -> list[Object]:
        return self._client.resource(API_VERSION, KIND).list(namespace)

    def _by_script(self, namespace: str) -> float:
        sandbox = self._sandbox
        with tempfile.TemporaryDirectory(prefix="maintenance-") as folder:
            for node in self.names:
                for step, script in _COMMANDS.items():
                    pod = _privileged(script) | {"nodeName": node, "restartPolicy": "Never"}
                    job = {
                        "apiVersion": "batch/v1",
                        "kind": "Job",
                        "metadata": {"name": f"{node}-{step}", "namespace": namespace},
                        "spec": {"backoffLimit": 0, "template": {"spec": pod}},
                    }
                    Path(folder, f"{node}-{step}.json").write_text(json.dumps(job))
            argv = ["sh", str(_SCRIPT), str(sandbox.program("kubectl")), folder, *self.names]
            env = os.environ | {"KUBECONFIG": str(sandbox.kubeconfig), "KUBECACHEDIR": folder}
            began = time.monotonic()
            result = subprocess.run(argv, env=env, capture_output=True, text=True, timeout=1800)
            if result.returncode:
                raise BenchmarkError(f"the script failed: {result.stderr[-500:]}")
            return time.monotonic() - began

    def _by_controller(
        self, namespace: str, script: str, timeout: int = 600
    ) -> tuple[float, dict[str, Any]]:
        """Returns the seconds that the run took, and its status."""
        api, flag = self._client.resource(API_VERSION, KIND), f"--maintenance-namespace={namespace}"
        steps = {"needed": "check", "reboot": "reboot", "verify": "verify"}
        settings = {field: {"command": _COMMANDS[step].split()} for field, step in steps.items()}
        limits = {"drain": {"timeoutSeconds": timeout}, "recoverTimeoutSeconds": timeout}
        spec = {
            "jobTemplate": {"spec": {"template": {"spec": _privileged(script)}}},
            "nodeSelector": {"matchLabels": LABELS},
            "maxParallel": 1,
            "maintenance": settings | limits,
        }

        def ended() -> dict[str, Any] | None:
            status: dict[str, Any] = api.get("task", namespace)["status"]
            return status if status.get("completionTime") else None

        with Controller(
            self._rig, "controller", namespace, flag, kubeconfig=self._sandbox.kubeconfig
        ):
            began = time.monotonic()
            api.create({"metadata": {"name": "task"}, "spec": spec}, namespace)
            status = self._rig.wait("the run to end", ended, interval=0.1)
            return time.monotonic() - began, status


def _simulate(rig: Rig, stack: ExitStack) -> list[str]:
    def behaviour(pod: Object) -> Outcome:
        if "reboot" in " ".join(pod["spec"]["containers"][0]["command"]):
            nodes.reboot(pod["spec"]["nodeName"])
        return Outcome(seconds=None if pod["spec"]["restartPolicy"] == "Always" else 0)

    rig.run_kubernetes_controllers(True)
    nodes = stack.enter_context(rig.nodes("maintenance"))
    nodes.behaviour = behaviour
    return nodes.add(rig.size.maintenance_nodes)


def _privileged(script: str) -> dict[str, Any]:
    pod = pod_spec(script)
    pod["containers"][0]["securityContext"] = {"privileged": True}
    return pod | {"hostPID": True}


def _failed(patch: Patch | BadPatch) -> int:
    return sum(each.failed for each in patch.requests.values())


def _traffic(patches: Sequence[Patch | BadPatch]) -> tuple[str, str]:
    """The failed requests and the longest gap, over all of these."""
    runs = [each for patch in patches for each in patch.requests.values()]
    failed, served = sum(each.failed for each in runs), sum(each.served for each in runs)
    return f"{failed:,} of {failed + served:,}", f"{max(each.longest_gap for each in runs):.1f} s"

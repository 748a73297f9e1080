"""A whole controller: how many changes it reconciles in a second, and how soon."""

import signal
import time
from statistics import median, quantiles

from benchmarks import pods
from benchmarks.contenders.reconciler import SENT
from benchmarks.processes import Contender
from benchmarks.results import Reconciles, Reconciling
from benchmarks.rig import Rig, say
from benchmarks.seeding import SeededPods, seeded_pods

_CONTENDERS: dict[str, tuple[str, dict[str, object]]] = {
    "threaded": ("managed:Controller", {"threaded": True}),
    "async": ("managed:Controller", {"threaded": False}),
    "loop": ("watch_loop:WatchLoop", {}),
    "kopf-threaded": ("with_kopf:Operator", {"threaded": True}),
    "kopf-async": ("with_kopf:Operator", {"threaded": False}),
}
_CHANGES_A_SECOND = 100


def measure(rig: Rig) -> Reconciling:
    size = rig.size
    runs: dict[str, list[Reconciles]] = {name: [] for name in _CONTENDERS}
    with seeded_pods(rig, size.reconciled_pods) as seeded:
        for _ in range(rig.repeats):
            for name, samples in runs.items():
                samples.append(_run(rig, name, seeded))
                say(f"{name}: {samples[-1]}")
    setting = rig.setting("kopf")
    return Reconciling(setting, seeded.count, size.timed_changes, _CHANGES_A_SECOND, runs)


def _run(rig: Rig, name: str, seeded: SeededPods) -> Reconciles:
    count, changes = seeded.count, rig.size.timed_changes
    target, options = _CONTENDERS[name]
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": seeded.namespace}
    with Contender(rig, name, target, **where, **options) as controller:
        controller.call("await_reconciles", count=count)

        # No writer here is as fast as a controller, so it is stopped until the changes are made.
        controller.popen.send_signal(signal.SIGSTOP)
        seeded.rewrite(count)
        began, cpu = time.monotonic(), controller.cpu()
        controller.popen.send_signal(signal.SIGCONT)
        ended = controller.call("await_reconciles", count=2 * count)
        cpu = controller.cpu() - cpu

        api, start = rig.client.resource("v1", "Pod"), time.monotonic()
        for number in range(changes):
            time.sleep(max(0, start + number / _CHANGES_A_SECOND - time.monotonic()))
            patch = {"metadata": {"annotations": {SENT: str(time.monotonic())}}}
            api.patch(pods.name(number), patch, seeded.namespace)
        controller.call("await_reconciles", count=2 * count + changes)
        delays = controller.call("delays")[-changes:]
    p99 = quantiles(delays, n=100, method="inclusive")[-1]
    return Reconciles(count / (ended - began), cpu / count, median(delays), p99)

"""A whole controller: how many changes it reconciles in a second, and how soon."""

import signal
import time
from collections.abc import Iterator
from statistics import median, quantiles

from msgspec import Struct

from benchmarks import pods
from benchmarks.contenders.reconciler import SENT
from benchmarks.processes import Contender
from benchmarks.rig import Rig, say
from benchmarks.section import Section, medians, table, wrap
from benchmarks.seeding import SeededPods, seeded_pods
from benchmarks.targets import Target, at_least, at_most, ratio

_CONTENDERS: dict[str, tuple[str, dict[str, object]]] = {
    "threaded": ("managed:Controller", {"threaded": True}),
    "async": ("managed:Controller", {"threaded": False}),
    "loop": ("watch_loop:WatchLoop", {}),
    "kopf-threaded": ("with_kopf:Operator", {"threaded": True}),
    "kopf-async": ("with_kopf:Operator", {"threaded": False}),
}
_CHANGES_A_SECOND = 100
_TITLES = {
    "threaded": "This library, `def`",
    "async": "This library, `async def`",
    "loop": "A bare watch loop",
    "kopf-threaded": "kopf, `def`",
    "kopf-async": "kopf, `async def`",
}

_METHOD = """\
A reconcile reads one annotation. For the rate, the process is stopped while every Pod changes,
and then continued. A delay runs from the sending of a patch until the reconcile. The bare loop
has no cache or queue, so it shows about how fast the server sends. kopf has an `on.event`
handler, its cheapest kind."""


class Reconciles(Struct):
    per_second: float
    cpu_each: float
    median_delay: float
    p99_delay: float


class Reconciling(Section):
    pods: int
    changes: int
    changes_a_second: float
    runs: dict[str, list[Reconciles]]

    def title(self) -> str:
        return "A controller that only reads"

    def paragraphs(self) -> Iterator[str]:
        yield wrap(
            f"The rate is for a backlog of {self.pods:,} changes. The delays are for "
            f"{self.changes:,} changes, at up to {self.changes_a_second:g} a second."
        )
        runs = {_TITLES[name]: medians(samples) for name, samples in self.runs.items()}
        yield table(
            "Controller | Reconciles a second | CPU for one | Delay: median | 99th percentile",
            [
                (
                    title,
                    f"{each.per_second:,.0f}",
                    f"{each.cpu_each * 1e6:,.0f} µs",
                    f"{each.median_delay * 1000:.1f} ms",
                    f"{each.p99_delay * 1000:.1f} ms",
                )
                for title, each in runs.items()
            ],
        )
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        threaded, kopf, loop = (
            medians(self.runs[n]) for n in ("threaded", "kopf-threaded", "loop")
        )
        yield at_least("`def`: rate over kopf's", 10, ratio(threaded.per_second, kopf.per_second))
        for style, name in (("def", "threaded"), ("async def", "async")):
            delay = ratio(medians(self.runs[name]).p99_delay, loop.p99_delay)
            yield at_most(f"`{style}`: 99th percentile over the loop's", 2, delay)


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

"""What needs no cluster: the workqueue, and the time that `--help` takes."""

import re
import subprocess
import time
from collections.abc import Iterator
from statistics import median

import msgspec
from msgspec import Struct

from benchmarks.processes import COMMAND, Contender, environment
from benchmarks.rig import Rig, say
from benchmarks.section import Section, table, wrap
from benchmarks.targets import Target, at_least, ratio


class QueueRates(Struct):
    """Keys a second."""

    workers: int
    workqueue: list[float]
    standard: list[float]


class Delays(Struct):
    keys: int
    timer_threads: int
    cpu: float


class Queues(Section):
    keys: int
    rates: list[QueueRates]
    delays: Delays
    help_wall: list[float]
    help_imports_kubernetes: bool

    def title(self) -> str:
        return "Workqueue and `--help`"

    def paragraphs(self) -> Iterator[str]:
        yield table(
            "Workers | Workqueue, keys a second | `queue.Queue`, keys a second",
            [
                (each.workers, f"{median(each.workqueue):,.0f}", f"{median(each.standard):,.0f}")
                for each in self.rates
            ],
        )
        yield wrap(
            f"One thread adds {self.keys:,} keys to a `RateLimitingQueue` without metrics, while "
            f"the workers take them. Delaying {self.delays.keys:,} keys, and handling the half "
            f"that falls due, takes {self.delays.cpu:.2f} s of CPU."
        )
        yield f"`daemonsetjob --help` answers in {median(self.help_wall):.2f} s."

    def targets(self) -> Iterator[Target]:
        for each in self.rates:
            workers = "1 worker" if each.workers == 1 else f"{each.workers} workers"
            rate = ratio(median(each.workqueue), median(each.standard))
            yield at_least(f"{workers}: rate over `queue.Queue`'s", 0.8, rate)
        threads = self.delays.timer_threads
        yield Target("Threads for the delayed keys", "1", str(threads), threads == 1)
        imports = self.help_imports_kubernetes
        work = "`--help` imports `kubernetes`"
        yield Target(work, "no", "yes" if imports else "no", not imports)


def measure(rig: Rig) -> Queues:
    keys = rig.size.keys
    rates = [QueueRates(workers, [], []) for workers in (1, 8)]
    for _ in range(rig.repeats):
        with (
            Contender(rig, "workqueue", "queues:Workqueue") as ours,
            Contender(rig, "standard-queue", "queues:Standard") as standard,
        ):
            for each in rates:
                each.workqueue.append(ours.call("rate", keys=keys, workers=each.workers))
                each.standard.append(standard.call("rate", keys=keys, workers=each.workers))
                say(
                    f"{each.workers} workers: {each.workqueue[-1]:,.0f} keys a second, "
                    f"queue.Queue {each.standard[-1]:,.0f}"
                )
    with Contender(rig, "delays", "queues:Workqueue") as ours:
        delays = msgspec.convert(ours.call("delay", keys=keys), Delays)
    _, imports = _help(rig, PYTHONPROFILEIMPORTTIME="1")
    return Queues(
        rig.setting("typer", cluster=False),
        keys,
        rates,
        delays,
        help_wall=[_help(rig)[0] for _ in range(rig.repeats)],
        help_imports_kubernetes=bool(re.search(r"\| +kubernetes\b", imports)),
    )


def _help(rig: Rig, **variables: str) -> tuple[float, str]:
    began = time.monotonic()
    result = subprocess.run(
        [COMMAND, "--help"],
        capture_output=True,
        text=True,
        check=True,
        env=environment() | variables,
        timeout=rig.size.patience,
    )
    return time.monotonic() - began, result.stderr

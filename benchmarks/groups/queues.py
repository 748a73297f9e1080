"""What needs no cluster: the workqueue, and the time that `--help` takes."""

import re
import subprocess
import time

import msgspec

from benchmarks.processes import COMMAND, Contender, environment
from benchmarks.results import Delays, QueueRates, Queues
from benchmarks.rig import Rig, say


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

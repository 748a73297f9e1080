"""What an operator holds in memory while it keeps writing."""

from collections.abc import Iterator

from msgspec import Struct

from benchmarks.groups.whole_operator import apply_parents, count_requests, install_parents
from benchmarks.memory import resident_mb
from benchmarks.processes import Contender
from benchmarks.rig import Rig, say
from benchmarks.section import Section, wrap
from benchmarks.targets import Target, none


class Round(Struct):
    #: Since the operator's start.
    writes: int
    most_pending: int
    left_pending: int
    memory_mb: float


class Settling(Section):
    objects: int
    rounds: list[Round]

    def title(self) -> str:
        return "An operator that keeps writing"

    def paragraphs(self) -> Iterator[str]:
        first, last = self.rounds[0], self.rounds[-1]
        yield wrap(
            f"An operator gives {self.objects:,} objects three children and a status each, and "
            f"every object changes {len(self.rounds)} times. It holds {first.memory_mb:.0f} MB "
            f"after {first.writes:,} writes, and {last.memory_mb:.0f} MB after {last.writes:,}. "
            f"At most {max(each.most_pending for each in self.rounds)} writes are pending at "
            "once, which means that a cache has yet to show them."
        )

    def targets(self) -> Iterator[Target]:
        yield none("Writes still pending at the end", self.rounds[-1].left_pending)


def measure(rig: Rig) -> Settling:
    install_parents(rig)
    objects, namespace = rig.size.settled_objects, rig.namespace()
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": namespace}
    rounds, before = [], count_requests(rig)
    with Contender(rig, "operator", "three_children:Operator", **where) as operator:
        for round in range(1, rig.size.settling_rounds + 1):
            operator.send("settle", objects=objects, round=round)
            apply_parents(rig, namespace, objects, round)
            pending = {name: int(value) for name, value in operator.answer().items()}
            made = count_requests(rig) - before
            writes = made["APPLY"] + made["PUT"] - objects * round  # Less the benchmark's own.
            rounds.append(Round(writes, **pending, memory_mb=resident_mb(operator.pid)))
            say(str(rounds[-1]))
    return Settling(rig.setting("msgspec", repeats=1), objects, rounds)

"""An operator that writes a lot, and then has nothing to do."""

from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from msgspec import Struct

from benchmarks.contenders.three_children import Parent
from benchmarks.memory import resident_mb
from benchmarks.processes import Contender
from benchmarks.rig import Rig, say
from benchmarks.section import Section, wrap
from benchmarks.targets import Target, none
from kubeclient import crd_for
from kubeinstall import wait_for_crd

_WRITERS = 4
_RESOURCES = ("parents", "parents/status", "configmaps", "secrets", "serviceaccounts")


class Round(Struct):
    #: Since the operator's start.
    writes: int
    most_pending: int
    left_pending: int
    memory_mb: float


class Settling(Section):
    objects: int
    rounds: list[Round]
    #: Of the restart. The reads and the writes leave out lists, watches, discovery and the Lease.
    reconciles: int
    reads: int
    writes: int
    restart_cpu: float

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
        yield none("Reads and writes after a restart", self.reads + self.writes)


def measure(rig: Rig) -> Settling:
    objects, client = rig.size.settled_objects, rig.client
    rig.run_kubernetes_controllers(False)
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    wait_for_crd(client, crds.create(crd_for(Parent)))
    parents, namespace = client.resource(Parent).untyped, rig.namespace()
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": namespace}
    start = partial(Contender, rig, "operator", "three_children:Operator", **where)

    def change(round: int, number: int) -> None:
        body = {"metadata": {"name": f"parent-{number}"}, "spec": {"round": round}}
        parents.apply(body, namespace, field_manager="benchmark")

    rounds = []
    with start() as operator, ThreadPoolExecutor(_WRITERS) as pool:
        for round in range(1, rig.size.settling_rounds + 1):
            operator.send("settle", objects=objects, round=round)
            list(pool.map(partial(change, round), range(objects)))
            counts = {name: int(value) for name, value in operator.answer().items()}
            rounds.append(Round(**counts, memory_mb=resident_mb(operator.pid)))
            say(str(rounds[-1]))
        operator.call("stop")

    before = rig.sandbox.request_counts()
    with start() as operator:
        operator.call("settle", objects=objects, round=len(rounds))
        reconciles, cpu = int(operator.call("reconciles")), operator.cpu()
    verbs: Counter[str] = Counter()
    for request, count in (rig.sandbox.request_counts() - before).items():
        if request.resource in _RESOURCES and request.verb not in ("LIST", "WATCH"):
            verbs[request.verb] += count
    reads = verbs.pop("GET", 0)
    setting = rig.setting("msgspec", repeats=1)
    return Settling(setting, objects, rounds, reconciles, reads, verbs.total(), cpu)

"""An operator that gives each object three children and a status, beside the same one in kopf."""

import base64
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median_high

from msgspec import Struct

from benchmarks.contenders.three_children import Parent
from benchmarks.memory import peak_mb
from benchmarks.processes import Contender
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Cost, Figure, Section, medians, table, wrap
from benchmarks.targets import Target, at_most, ratio
from informers import InformerFactory
from kubeclient import crd_for
from kubeinstall import wait_for_crd
from kuberuntime import controller_of

_CONTENDERS = {
    "ours": ("This library", "three_children:Operator"),
    "kopf": ("kopf, `def`", "kopf_children:Threaded"),
    "kopf-async": ("kopf, `async def`", "kopf_children:Async"),
}
_WRITERS = 4
_RESOURCES = ("parents", "parents/status", "configmaps", "secrets", "serviceaccounts", "events")
_WRITES_FOR_AN_OBJECT = 4
# A process that uses less of a core than this has only its timers left.
_IDLE_SHARE, _IDLE_SECONDS = 0.03, 0.3

_METHOD = """\
The time runs from the start of the process until every object is handled and has its status. CPU
includes the imports. The API server counts the requests, and the benchmark checks every child and
status at the end. Each operator works on 8 objects at once, with server-side apply and no rate
limit.

This library's operator is a typed `def` that calls `apply_children`. kopf's is one handler for
create, update and resume. As a `def` it uses the official client, as kopf's walkthrough does, and
as an `async def` it calls aiohttp directly. Peering, Events and cluster scanning are off, and kopf
keeps its record in the status, which saves it a write.

kopf's operator does less, because it does not watch the children. So it mends no drift while it
runs, and it applies every child again on resume, in case one was lost. In the first pass, all
three must send the same writes, and the HTTP library is the largest part of this library's CPU."""


class Pass(Struct):
    """One process, from its start until it has nothing left to do."""

    cost: Cost
    peak_mb: float
    requests: dict[str, int]  # By verb.


class WholeOperator(Section):
    """The mappings are by contender."""

    objects: int
    first_passes: dict[str, list[Pass]]
    restarts: dict[str, list[Pass]]

    def title(self) -> str:
        return "A whole operator"

    def paragraphs(self) -> Iterator[str]:
        yield wrap(
            f"Each of {self.objects:,} objects gets a ConfigMap, a Secret, a ServiceAccount and a "
            "status. The operator is then restarted, with nothing left to change."
        )
        for title, passes in self._phases():
            yield table(
                f"{title} | Time | Peak memory | Requests",
                [
                    (_CONTENDERS[name][0], each.cost, f"{each.peak_mb:.0f} MB", _by_verb(each))
                    for name, each in passes.items()
                ],
            )
        yield _METHOD

    def targets(self) -> Iterator[Target]:
        needs = self.objects * _WRITES_FOR_AN_OBJECT, 0
        for (title, passes), needed in zip(self._phases(), needs, strict=True):
            ours = passes.pop("ours")
            for name, theirs in passes.items():
                work = f"{title}: CPU over that of {_CONTENDERS[name][0]}"
                yield at_most(work, 0.2, ratio(ours.cost.cpu, theirs.cost.cpu))
            made, work = _for_objects(ours), f"{title}: requests besides lists and watches"
            yield Target(work, f"{needed:,}", f"{made:,}", made <= needed)

    def figures(self) -> Iterator[Figure]:
        (_, first), (_, restart) = self._phases()
        for work, values in (
            (
                f"An operator of {self.objects:,} objects: CPU",
                {name: f"{each.cost.cpu:.1f} s" for name, each in first.items()},
            ),
            ("Its peak memory", {name: f"{each.peak_mb:.0f} MB" for name, each in first.items()}),
            (
                "Its writes after a restart",
                {name: f"{_for_objects(each):,}" for name, each in restart.items()},
            ),
        ):
            kopf = "kopf: {kopf}, or {kopf-async} with `async def`".format_map(values)
            yield Figure(work, values["ours"], kopf)

    def headline(self) -> str:
        cpu = {name: _median(samples).cost.cpu for name, samples in self.first_passes.items()}
        return (
            f"An operator that gives {self.objects:,} objects three children each takes "
            f"{cpu['ours']:.0f} s of CPU. In kopf it takes {cpu['kopf']:.0f} s, or "
            f"{cpu['kopf-async']:.0f} s with `async def`."
        )

    def _phases(self) -> Iterator[tuple[str, dict[str, Pass]]]:
        for title, passes in (("First pass", self.first_passes), ("Restart", self.restarts)):
            yield title, {name: _median(samples) for name, samples in passes.items()}


def measure(rig: Rig) -> WholeOperator:
    install_parents(rig)
    setting = rig.setting("msgspec", "kopf", "kubernetes", "aiohttp")
    result = WholeOperator(setting, rig.size.operator_objects, {}, {})
    for _ in range(rig.repeats):
        for name in _CONTENDERS:
            namespace = rig.namespace()
            apply_parents(rig, namespace, result.objects, round=1)
            for passes in (result.first_passes, result.restarts):
                passes.setdefault(name, []).append(_run(rig, name, namespace))
                say(f"{name}: {passes[name][-1]}")
            _check_end_state(rig, name, namespace)
    return result


def install_parents(rig: Rig) -> None:
    rig.run_kubernetes_controllers(False)  # They would take CPU to follow every child.
    crds = rig.client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    wait_for_crd(rig.client, crds.apply(crd_for(Parent), field_manager="benchmark"))


def apply_parents(rig: Rig, namespace: str, count: int, round: int) -> None:
    api = rig.client.resource(Parent).untyped
    bodies = [{"metadata": {"name": f"parent-{n}"}, "spec": {"round": round}} for n in range(count)]
    with ThreadPoolExecutor(_WRITERS) as pool:
        list(pool.map(partial(api.apply, namespace=namespace, field_manager="benchmark"), bodies))


def _run(rig: Rig, name: str, namespace: str) -> Pass:
    count, unfinished = rig.size.operator_objects, "unfinished"
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": namespace}
    with InformerFactory(rig.client) as factory:
        parents = factory.informer(Parent, namespace=namespace)
        parents.add_index(unfinished, lambda parent: [] if parent.status else [unfinished])
        factory.start()
        factory.wait_for_sync()
        before = count_requests(rig)
        with Contender(rig, name, _CONTENDERS[name][1], **where) as operator:
            operator.call("await_handled", objects=count)
            operator.wait("every status", lambda: not parents.by_index(unfinished, unfinished), 0.1)
            wall = time.monotonic() - operator.began
            operator.wait("it to be idle", partial(_is_idle, operator))
            cost, peak = Cost(wall, operator.cpu()), peak_mb(operator.pid)
        return Pass(cost, peak, dict(count_requests(rig) - before))


def _is_idle(operator: Contender) -> bool:
    cpu = operator.cpu()
    time.sleep(_IDLE_SECONDS)
    return operator.cpu() - cpu < _IDLE_SHARE * _IDLE_SECONDS


def count_requests(rig: Rig) -> Counter[str]:
    time.sleep(0.1)  # The server counts a watch once it has noticed that the client is gone.
    verbs: Counter[str] = Counter()
    for request, count in rig.sandbox.request_counts().items():
        if request.resource in _RESOURCES:
            verbs[request.verb] += count
    return verbs


def _check_end_state(rig: Rig, name: str, namespace: str) -> None:
    parents = rig.client.resource(Parent).list(namespace)
    if not all(each.status and each.status.round == each.spec.round for each in parents):
        raise BenchmarkError(f"{name} left an object without the right status")
    for kind, read in (
        ("ConfigMap", lambda child: child["data"]["round"]),
        ("Secret", lambda child: base64.b64decode(child["data"]["round"]).decode()),
        ("ServiceAccount", lambda child: child.labels["round"]),
    ):
        found = {
            child.name: (owner.uid, read(child))
            for child in rig.client.resource("v1", kind).list(namespace)
            if (owner := controller_of(child))
        }
        if found != {each.name: (each.uid, str(each.spec.round)) for each in parents}:
            raise BenchmarkError(f"{name} did not give each object the right {kind}")


def _median(samples: list[Pass]) -> Pass:
    verbs = sorted({verb for each in samples for verb in each.requests})
    return Pass(
        medians([each.cost for each in samples]),
        median_high(each.peak_mb for each in samples),
        {verb: median_high(each.requests.get(verb, 0) for each in samples) for verb in verbs},
    )


def _by_verb(each: Pass) -> str:
    return ", ".join(f"{count:,} {verb.lower()}" for verb, count in each.requests.items() if count)


def _for_objects(each: Pass) -> int:
    return sum(count for verb, count in each.requests.items() if verb not in ("LIST", "WATCH"))

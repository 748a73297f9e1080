"""Whole processes that cache Pods, against kube-controller-manager as a client-go informer."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from msgspec import Struct
from msgspec.structs import astuple

from benchmarks import pods
from benchmarks.memory import resident_mb
from benchmarks.processes import Contender, Process
from benchmarks.rig import Rig, say
from benchmarks.section import Figure, Section, medians, table
from benchmarks.seeding import SeededPods, seeded_pods
from benchmarks.targets import Target, at_most, ratio

CLIENT_GO = "client-go"
_OURS: dict[str, dict[str, object]] = {
    "encoded": {},
    "indexed": {"index": True},
    "typed": {"decode": "typed"},
    "structs": {"decode": "structs"},
    "dicts": {"decode": "dicts"},
}
_SIDES = [CLIENT_GO, *_OURS]
_CLIENT = "import informers, kubeclient; client = kubeclient.Client.from_config(sys.argv[1])"
_PROGRAMS = {
    "client": _CLIENT,
    "manager": f"{_CLIENT}; import kuberuntime; kuberuntime.Manager(client)",
}
_WRITERS = 8
_TITLES = {
    CLIENT_GO: "client-go",
    "encoded": "Left encoded",
    "indexed": "Left encoded, with an index on `spec.nodeName`",
    "typed": "A typed class",
    "structs": "Held as structs",
    "dicts": "Held as dicts",
}
_START_UPS = {
    CLIENT_GO: "kube-controller-manager, until it has synced with an empty cluster",
    "client": "Importing `kubeclient` and `informers`, and making a client",
    "manager": "The same, then importing `kuberuntime` and making a `Manager`",
}

_METHOD = """\
The client-go side is `kube-controller-manager --controllers=pod-garbage-collector-controller`,
which is little more than a Pod informer. Each side is a whole process, less its own cost with no
Pods. In brackets is the cost over client-go's in the same repeat. Memory is resident memory.

All sides ask for gzip and drop `managedFields`. client-go decodes every field from protobuf, and
has no handler. This library reads JSON, and calls a handler that only counts. Left encoded, it
decodes only part of the metadata, which is how it saves CPU. With a typed class, here
`kubetypes`' `Pod`, it still caches the encoded form. So it decodes every field twice: to check
that the object fits, and for the handler. The last two rows cache the decoded form, through a
`transform`."""

_START_UP = """\
Python's figures include the interpreter, with bytecode cached. Most of the time goes to
the imports of urllib3, msgspec and PyYAML."""


class Footprint(Struct):
    """Of a whole process, since it began."""

    cpu: float
    memory_mb: float


class Watching(Struct):
    """Less the same process's cost with no Pods."""

    list_cpu: float
    listed_mb: float
    event_cpu: float
    watched_mb: float


class ClientGo(Section):
    """Each mapping has CLIENT_GO, and this library's sides."""

    pods: int
    events: int
    start_ups: dict[str, list[Footprint]]
    sides: dict[str, list[Watching]]

    def title(self) -> str:
        return "Against client-go"

    def paragraphs(self) -> Iterator[str]:
        rows = []
        for name, samples in self.sides.items():
            each = medians(samples)
            cells = [
                f"{each.list_cpu:.2f} s",
                f"{each.listed_mb:,.0f} MB",
                f"{each.event_cpu * 1e6:,.0f} µs",
                f"{each.watched_mb:,.0f} MB",
            ]
            if name != CLIENT_GO:
                pairs = zip(cells, astuple(self.shares(name)), strict=True)
                cells = [f"{cell} ({share:.2f})" for cell, share in pairs]
            rows.append((_TITLES[name], *cells))
        events = f"CPU for an event | Memory after {self.events:,} events"
        yield table(f"{self.pods:,} Pods | CPU for the list | Memory after it | {events}", rows)
        yield _METHOD
        start_ups = {_START_UPS[name]: medians(samples) for name, samples in self.start_ups.items()}
        yield table(
            "Start-up | CPU | Memory",
            [(title, f"{e.cpu:.2f} s", f"{e.memory_mb:.0f} MB") for title, e in start_ups.items()],
        )
        yield _START_UP

    def targets(self) -> Iterator[Target]:
        ours, theirs = (medians(self.start_ups[name]) for name in ("client", CLIENT_GO))
        encoded, typed, structs = map(self.shares, ("encoded", "typed", "structs"))
        yield at_most("Left encoded: memory over client-go's", 0.12, encoded.listed_mb)
        yield at_most("Left encoded: CPU for the list", 0.5, encoded.list_cpu)
        yield at_most("Left encoded: CPU for an event", 0.35, encoded.event_cpu)
        yield at_most("A typed class: CPU for the list", 0.7, typed.list_cpu)
        yield at_most("A typed class: memory", 0.6, typed.listed_mb)
        yield at_most("Held as structs: CPU for the list", 0.6, structs.list_cpu)
        yield at_most("Held as structs: memory", 0.6, structs.listed_mb)
        yield at_most("Making a client: CPU", 2.5, ratio(ours.cpu, theirs.cpu))
        yield at_most("Making a client: memory", 35, ours.memory_mb, " MB")

    def figures(self) -> Iterator[Figure]:
        ours, typed, go = (medians(self.sides[name]) for name in ("encoded", "typed", CLIENT_GO))
        work, go_cpu = f"Caching {self.pods:,} Pods", f"client-go: {go.list_cpu:.2f} s"
        yield Figure(
            f"{work}: memory", f"{ours.listed_mb:.0f} MB", f"client-go: {go.listed_mb:.0f} MB"
        )
        yield Figure(f"{work}: CPU", f"{ours.list_cpu:.2f} s", go_cpu)
        yield Figure("The same, with every field decoded", f"{typed.list_cpu:.2f} s", go_cpu)
        client, theirs = (medians(self.start_ups[name]).cpu for name in ("client", CLIENT_GO))
        yield Figure("Start-up: CPU", f"{client:.2f} s", f"client-go: {theirs:.2f} s")

    def headline(self) -> str:
        encoded, typed = self.shares("encoded"), self.shares("typed")
        return (
            f"A cache of {self.pods:,} Pods takes {encoded.listed_mb:.0%} of client-go's memory. "
            f"Filling it takes {encoded.list_cpu:.0%} of client-go's CPU, or {typed.list_cpu:.0%} "
            "if every field is decoded."
        )

    def shares(self, side: str) -> Watching:
        """Each cost over client-go's in the same repeat, and of those the median."""
        pairs = zip(self.sides[side], self.sides[CLIENT_GO], strict=True)
        return medians(
            [Watching(*map(ratio, astuple(ours), astuple(theirs))) for ours, theirs in pairs]
        )


def measure(rig: Rig) -> ClientGo:
    repeats = range(rig.repeats)
    start_ups: dict[str, list[Footprint]] = {name: [] for name in (CLIENT_GO, *_PROGRAMS)}
    with seeded_pods(rig) as seeded:
        for _ in repeats:
            start_ups[CLIENT_GO].append(_idle(rig, CLIENT_GO, seeded))
            for name in _PROGRAMS:
                start_ups[name].append(_run_program(rig, name))
        with _nodes(rig):
            empty = [{name: _idle(rig, name, seeded) for name in _SIDES} for _ in repeats]
            seeded.grow(rig.size.client_go_pods)
            runs = [_watch(rig, seeded, empty[repeat], restarts=repeat + 1) for repeat in repeats]
    return ClientGo(
        rig.setting("msgspec"),
        seeded.count,
        rig.size.client_go_events,
        start_ups,
        {name: [run[name] for run in runs] for name in _SIDES},
    )


def _watch(
    rig: Rig, seeded: SeededPods, empty: dict[str, Footprint], restarts: int
) -> dict[str, Watching]:
    """One after the other lists the Pods, and then all watch the same changes."""
    events = rig.size.client_go_events
    with ExitStack() as stack:
        sides, listed = {}, {}
        for name in _SIDES:
            sides[name] = stack.enter_context(_synced(rig, name, seeded))
            listed[name] = _footprint(sides[name])
        before = {name: side.cpu() for name, side in sides.items()}
        with ThreadPoolExecutor(_WRITERS, "write-pods") as pool:
            list(pool.map(partial(seeded.report_status, restarts=restarts), range(events)))
        for side in sides.values():
            if isinstance(side, Contender):
                side.call("await_updates", count=events)
        watched = {name: _footprint(side) for name, side in sides.items()}
    run = {
        name: Watching(
            list_cpu=listed[name].cpu - empty[name].cpu,
            listed_mb=listed[name].memory_mb - empty[name].memory_mb,
            event_cpu=(watched[name].cpu - before[name]) / events,
            watched_mb=watched[name].memory_mb - empty[name].memory_mb,
        )
        for name in _SIDES
    }
    for name, each in run.items():
        say(f"{name}: {each}")
    return run


@contextmanager
def _synced(rig: Rig, name: str, seeded: SeededPods) -> Iterator[Process]:
    kubeconfig = str(rig.sandbox.kubeconfig)
    if name == CLIENT_GO:
        argv = [
            str(rig.sandbox.program("kube-controller-manager")),
            f"--kubeconfig={kubeconfig}",
            "--controllers=pod-garbage-collector-controller",
            "--leader-elect=false",
            "--secure-port=0",
            "--v=2",
        ]
        with Process(rig, name, argv) as theirs:
            theirs.wait("its caches", lambda: "Caches are synced" in theirs.log())
            yield theirs
    else:
        where = {"kubeconfig": kubeconfig, "namespace": seeded.namespace}
        with Contender(rig, name, "ours:Informer", **where, **_OURS[name]) as ours:
            ours.call("sync", pods=seeded.count)
            yield ours


def _idle(rig: Rig, name: str, seeded: SeededPods) -> Footprint:
    with _synced(rig, name, seeded) as process:
        return _footprint(process)


def _run_program(rig: Rig, name: str) -> Footprint:
    code = f"import sys; {_PROGRAMS[name]}; print('ready', file=sys.stderr); input()"
    with Process(rig, name, [sys.executable, "-c", code, str(rig.sandbox.kubeconfig)]) as process:
        process.wait("its imports", lambda: process.log() == "ready\n")
        return _footprint(process)


def _footprint(process: Process) -> Footprint:
    return Footprint(process.cpu(), resident_mb(process.pid))


@contextmanager
def _nodes(rig: Rig) -> Iterator[None]:
    """Without them, the Pod garbage collector would delete the Pods."""
    nodes = rig.client.resource("v1", "Node")
    for number in range(pods.NODES):
        nodes.create({"metadata": {"name": pods.node(number), "labels": {"benchmark": "pods"}}})
    yield
    nodes.delete_collection(label_selector="benchmark=pods")

"""Whole processes that cache Pods, against kube-controller-manager as a client-go informer."""

import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial

from benchmarks import pods
from benchmarks.memory import resident_mb
from benchmarks.processes import Contender, Process
from benchmarks.results import CLIENT_GO, ClientGo, Footprint, Watching
from benchmarks.rig import Rig, say
from benchmarks.seeding import SeededPods, seeded_pods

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
    for number in range(0, rig.size.client_go_pods, pods.PODS_ON_A_NODE):
        nodes.create({"metadata": {"name": pods.node(number), "labels": {"benchmark": "pods"}}})
    yield
    nodes.delete_collection(label_selector="benchmark=pods")

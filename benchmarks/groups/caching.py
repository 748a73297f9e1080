"""Caching Pods, following their changes, and looking them up."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import msgspec

from benchmarks import pods
from benchmarks.processes import Contender
from benchmarks.results import Caching, Events, Listing, Lookups
from benchmarks.rig import BenchmarkError, Rig, say

_CONTENDERS: dict[str, tuple[str, dict[str, object]]] = {
    "ours": ("ours:Informer", {}),
    "ours-ungathered": ("ours:Informer", {"gather": 0}),
    "ours-managed-fields": ("ours:Informer", {"managed_fields": True}),
    "ours-indexed": ("ours:Informer", {"index": True}),
    "ours-decoded": ("ours:Informer", {"decode": "dicts"}),
    "official": ("with_official:Informer", {}),
    "lightkube": ("with_lightkube:Informer", {}),
    "kopf": ("with_kopf:Informer", {}),
}
_LISTERS = [name for name in _CONTENDERS if name != "ours-ungathered"]
_LISTENERS = ["ours", "ours-ungathered", "official", "lightkube"]
_WRITERS = 8
# The writers wait for the slowest listener this often, or the server would cut its watch.
_EVENTS_IN_A_STRETCH = 1000


def measure(rig: Rig) -> Caching:
    # They would collect Pods whose nodes and owners do not exist, and decode every event.
    rig.run_kubernetes_controllers(False)
    count, namespace = rig.size.pods, rig.namespace()
    api = rig.client.resource("v1", "Pod")
    say(f"creating {count:,} Pods")
    _write(lambda n: api.create(pods.manifest(n, n < count // 10), namespace), range(count))
    events = _measure_events(rig, namespace)  # First, since it gives the Pods their status.
    json_bytes = sum(len(pod.to_json()) for page in api.pages(namespace) for pod in page)
    listings = _measure_listings(rig, namespace)
    small, large = _measure_lookups(rig, namespace)
    if rig.size.shares_sandbox:
        rig.delete_all("/api/v1", namespace, "pods")
    return Caching(
        rig.setting("msgspec", "kubernetes", "lightkube", "kopf"),
        count,
        json_bytes / 1e6,
        rig.size.kopf_limit,
        listings,
        events,
        small,
        large,
    )


def _measure_events(rig: Rig, namespace: str) -> dict[str, list[Events]]:
    count, api = rig.size.pods, rig.client.resource("v1", "Pod")
    results: dict[str, list[Events]] = {name: [] for name in _LISTENERS}

    def report_status(restarts: int, number: int) -> None:
        patch = {"status": pods.status(number, restarts)}
        api.patch(
            pods.name(number), patch, namespace, subresource="status", field_manager="kubelet"
        )

    with ExitStack() as stack:
        listeners = [stack.enter_context(_start(rig, n, namespace, "events")) for n in _LISTENERS]

        def call_all(method: str, **arguments: object) -> list[tuple[int, float]]:
            for listener in listeners:
                listener.send(method, **arguments)
            return [listener.answer() for listener in listeners]

        call_all("fill", pods=count, limit=rig.size.patience)
        for repeat in range(rig.repeats):
            before = after = call_all("await_updates", count=repeat * count)
            began = time.monotonic()
            for first in range(0, count, _EVENTS_IN_A_STRETCH):
                stretch = range(first, min(first + _EVENTS_IN_A_STRETCH, count))
                _write(partial(report_status, repeat), stretch)
                after = call_all("await_updates", count=repeat * count + stretch.stop)
            wall = time.monotonic() - began
            for name, old, new in zip(_LISTENERS, before, after, strict=True):
                events = Events(events=new[0] - old[0], cpu=new[1] - old[1], wall=wall)
                if events.events != count:
                    raise BenchmarkError(f"{name} handled {events.events} of {count} events")
                results[name].append(events)
                say(f"events, {name}: {events.microseconds_each:.0f} µs each, in {wall:.0f} s")
    return results


def _measure_listings(rig: Rig, namespace: str) -> dict[str, list[Listing]]:
    count = rig.size.pods
    results: dict[str, list[Listing]] = {name: [] for name in _LISTERS}
    for _ in range(rig.repeats):
        for name, samples in results.items():
            if samples and samples[0].objects < count:
                continue  # Running into the time limit again would tell nothing new.
            limit = rig.size.kopf_limit if name == "kopf" else rig.size.patience
            with _start(rig, name, namespace, "list") as contender:
                got = msgspec.convert(contender.call("fill", pods=count, limit=limit), Listing)
            if got.objects != count and name != "kopf":
                raise BenchmarkError(f"{name} cached {got.objects} of {count} Pods")
            samples.append(got)
            say(
                f"list, {name}: {got.objects:,} Pods, {got.cpu:.2f} s CPU, {got.wall:.1f} s, "
                f"{got.held_mb:.0f} MB held, {got.peak_mb:.0f} MB peak"
            )
    return results


def _measure_lookups(rig: Rig, namespace: str) -> tuple[list[Lookups], list[Lookups]]:
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": namespace}
    with Contender(rig, "lookups", "ours:Lookups", sample=pods.SAMPLE_SELECTOR, **where) as ours:
        pairs = [msgspec.convert(ours.call("measure"), list[Lookups]) for _ in range(rig.repeats)]
    return [small for small, _ in pairs], [large for _, large in pairs]


def _start(rig: Rig, name: str, namespace: str, work: str) -> Contender:
    target, options = _CONTENDERS[name]
    where = {"kubeconfig": str(rig.sandbox.kubeconfig), "namespace": namespace}
    return Contender(rig, f"{work}-{name}", target, **where, **options)


def _write(write: Callable[[int], object], numbers: range) -> None:
    pool = ThreadPoolExecutor(_WRITERS, "write-pods")
    try:
        for _ in pool.map(write, numbers):
            pass
    finally:
        pool.shutdown(cancel_futures=True)

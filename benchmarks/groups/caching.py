"""Caching Pods, following their changes, and looking them up."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial

import msgspec
from msgspec import Struct

from benchmarks import pods
from benchmarks.processes import Contender
from benchmarks.rig import BenchmarkError, Rig, say
from benchmarks.section import Figure, Section, medians, table
from benchmarks.targets import Target, at_least, at_most, ratio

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
_NAMES = {
    "ours": "This library",
    "ours-ungathered": "This library, `gather=0`",
    "ours-managed-fields": "This library, keeping `managedFields`",
    "ours-indexed": "This library, with an index on `spec.nodeName`",
    "ours-decoded": "This library, every Pod fully decoded",
    "official": "`kubernetes.informer.SharedInformer`",
    "lightkube": "lightkube",
    "kopf": "kopf",
}

_LISTING = """\
Each contender lists the same Pods in a new process, until a handler has seen them all. Memory is
counted from the level after the imports, and held memory is read after a collection and
`malloc_trim`. The official informer builds a model of every field, from one unpaged list.
lightkube has no informer, so it fills a dict with its lazy models. kopf fills one index, with
peering, Events and cluster scanning off."""

_EVENTS = """\
Every Pod's status is written once, while all contenders watch with a full cache and a handler
that only counts. By default this library reads a busy stream at intervals, which delays an event
by up to `gather` seconds. With `gather=0` it reads at once, as the others do."""

_LOOKUPS = """\
Both caches are asked for the same keys, in random order. `by_index` returns the Pods of a
ReplicaSet, which are the same in both."""


class Listing(Struct):
    objects: int  # Short of all the Pods only if the time limit ended the run.
    cpu: float
    wall: float
    held_mb: float
    peak_mb: float
    import_cpu: float
    import_mb: float


class Events(Struct):
    events: int
    cpu: float
    wall: float

    @property
    def microseconds_each(self) -> float:
        return self.cpu / self.events * 1e6


class Lookups(Struct):
    objects: int
    get_ns: float
    by_index_ns: float


class Caching(Section):
    pods: int
    json_mb: float
    kopf_limit: float
    listings: dict[str, list[Listing]]
    events: dict[str, list[Events]]
    small_cache: list[Lookups]
    large_cache: list[Lookups]

    def title(self) -> str:
        return "Against other Python clients"

    def paragraphs(self) -> Iterator[str]:
        yield f"The {self.pods:,} Pods are {self.json_mb:,.1f} MB of JSON."
        rows = []
        for name, samples in self.listings.items():
            each, title = medians(samples), _NAMES[name]
            if each.objects < self.pods:
                title += f", **stopped at {self.kopf_limit:g} s** with {each.objects:,.0f} Pods"
            memory = f"{each.held_mb:,.0f} MB", f"{each.peak_mb:,.0f} MB"
            imports = f"{each.import_cpu:.2f} s, {each.import_mb:.0f} MB"
            rows.append((title, f"{each.cpu:.2f} s", f"{each.wall:.2f} s", *memory, imports))
        yield table("Contender | CPU | Wall | Held | Peak | Imports", rows)
        yield _LISTING

        events = {name: medians(samples) for name, samples in self.events.items()}
        rate = self.pods / events["ours"].wall
        yield table(
            f"Watching {rate:,.0f} events a second | CPU for one",
            [(_NAMES[n], f"{e.microseconds_each:,.0f} µs") for n, e in events.items()],
        )
        yield _EVENTS

        yield table(
            "Objects in the cache | `get` | `by_index`",
            [
                (f"{each.objects:,.0f}", f"{each.get_ns:,.0f} ns", f"{each.by_index_ns:,.0f} ns")
                for each in (medians(self.small_cache), medians(self.large_cache))
            ],
        )
        yield _LOOKUPS

    def targets(self) -> Iterator[Target]:
        ours, indexed, official, lightkube = (
            medians(self.listings[name])
            for name in ("ours", "ours-indexed", "official", "lightkube")
        )
        yield at_least("The official informer's CPU over ours", 15, ratio(official.cpu, ours.cpu))
        memory = ratio(official.held_mb, ours.held_mb)
        yield at_least("Its memory over ours", 12, memory)
        yield at_least("lightkube's CPU over ours", 3, ratio(lightkube.cpu, ours.cpu))
        yield at_most("Our peak memory over held", 1.3, ratio(ours.peak_mb, ours.held_mb))
        yield at_least(
            "The official CPU over ours with an index", 8, ratio(official.cpu, indexed.cpu)
        )
        events = ratio(medians(self.events["official"]).cpu, medians(self.events["ours"]).cpu)
        yield at_least("The official CPU for an event over ours", 10, events)
        small, large = medians(self.small_cache), medians(self.large_cache)
        sizes = "the large cache over the small"
        yield at_most(f"`get`: {sizes}", 1.5, ratio(large.get_ns, small.get_ns))
        yield at_most(f"`by_index`: {sizes}", 1.5, ratio(large.by_index_ns, small.by_index_ns))

    def figures(self) -> Iterator[Figure]:
        ours, official = (
            f"{each.cpu:.1f} s, {each.held_mb:,.0f} MB"
            for each in (medians(self.listings[name]) for name in ("ours", "official"))
        )
        work = f"Caching {self.pods:,} Pods: CPU and memory"
        yield Figure(work, ours, f"The official Python client: {official}")

    def headline(self) -> str:
        ours, official = (medians(self.listings[name]) for name in ("ours", "official"))
        return (
            f"The official Python client's informer needs {ratio(official.cpu, ours.cpu):.0f} "
            f"times our CPU and {ratio(official.held_mb, ours.held_mb):.0f} times our memory."
        )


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

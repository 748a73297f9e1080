"""What compression saves in a cache and what it costs, at best and at worst."""

import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from random import Random
from typing import Any

from msgspec import Raw, Struct

from benchmarks import pods
from benchmarks.contenders.ours import node_of
from benchmarks.rig import Rig, say
from benchmarks.section import Section, medians, table, wrap
from benchmarks.seeding import seeded_pods
from benchmarks.targets import Target, at_most, ratio
from kubeclient import Compressor, Object

_TITLES = {
    "mixed": "The mixed Pods",
    "replaced": "The same, once every workload has been replaced five times",
    "single": "One Pod of each workload",
    "random": "Random bytes of the same size",
}
_REPLACEMENTS = 5
_PASSES = 9

_METHOD = """\
Each row puts objects through the `Compressor` that an informer uses, in the order of a list.
Memory is what `tracemalloc` counts for the objects and their dictionaries, without a cache's keys
and indexes. The field that is read is `spec.nodeName`, with `view`. A time is CPU time, and the
best of nine passes."""


class Held(Struct):
    """For one object, as it is and compressed."""

    plain_bytes: float
    compressed_bytes: float
    compress_cpu: float
    plain_read_cpu: float
    compressed_read_cpu: float


class Crowded(Struct):
    """The time, not the CPU, of one read while another thread runs Python code without a pause."""

    plain: float
    compressed: float


class CompressedCache(Section):
    cases: dict[str, list[Held]]
    crowded: list[Crowded]

    def title(self) -> str:
        return "Compression in the cache"

    def paragraphs(self) -> Iterator[str]:
        rows = [
            (
                _TITLES[name],
                f"{each.plain_bytes:,.0f} B, {each.compressed_bytes:,.0f} B",
                f"{each.compress_cpu * 1e6:.1f} µs",
                f"{each.plain_read_cpu * 1e6:.1f} µs, {each.compressed_read_cpu * 1e6:.1f} µs",
            )
            for name, each in self._medians().items()
        ]
        header = "For each object | Memory: plain, compressed | Compressing"
        yield table(f"{header} | Reading a field: plain, compressed", rows)
        yield _METHOD
        crowded = medians(self.crowded)
        yield wrap(
            "Decompressing gives up Python's global lock for a moment, as a request does. So while "
            "another thread computes without a pause, a read has to wait for it more often, and "
            f"takes {crowded.compressed * 1e6:.0f} µs instead of {crowded.plain * 1e6:.0f} µs."
        )

    def targets(self) -> Iterator[Target]:
        cases = self._medians()
        read = max(ratio(e.compressed_read_cpu, e.plain_read_cpu) for e in cases.values())
        yield at_most("Reading a field, compressed over plain, at worst", 1.5, read)
        growth = ratio(cases["replaced"].compressed_bytes, cases["mixed"].compressed_bytes)
        yield at_most("Memory after the replacements over that before", 1.1, growth)

    def _medians(self) -> dict[str, Held]:
        return {name: medians(samples) for name, samples in self.cases.items()}


def measure(rig: Rig) -> CompressedCache:
    count = rig.size.client_go_pods
    with seeded_pods(rig, 2 * count) as seeded:
        pages = rig.client.resource("v1", "Pod").pages(seeded.namespace, managed_fields=False)
        listed = [pod.to_json() for page in pages for pod in page]
    mixed, others = listed[:count], listed[count:]
    random, size = Random(0), sum(map(len, mixed)) // count
    noise = [
        Object.from_dict(
            {"metadata": {"name": f"noise-{n}"}, "spec": {"data": random.randbytes(size * 3 // 4)}}
        ).to_json()
        for n in range(count)
    ]
    # Each list takes the places of the one before it, object by object.
    histories = {
        "mixed": [mixed],
        "replaced": [(mixed, others)[turn % 2] for turn in range(_REPLACEMENTS, -1, -1)],
        "single": [listed[:: pods.REPLICAS]],
        "random": [noise],
    }
    cases = {name: [_held(each) for _ in range(rig.repeats)] for name, each in histories.items()}
    plain, compressed = (
        _fill([mixed], store)[0] for store in (_as_it_is, Compressor("Pod").compress)
    )
    crowded = [Crowded(_crowded_read(plain), _crowded_read(compressed)) for _ in range(rig.repeats)]
    say(f"{cases}, {crowded}")
    return CompressedCache(rig.setting("msgspec", "lz4"), cases, crowded)


def _as_it_is(obj: Object) -> Object:
    return obj


def _held(history: Sequence[list[bytes]]) -> Held:
    plain, plain_bytes = _fill(history[-1:], _as_it_is)
    compressed, compressed_bytes = _fill(history, Compressor("Pod").compress)
    passes = [
        (
            _cpu_for_each(plain, Compressor("Pod").compress),
            _cpu_for_each(plain, node_of),
            _cpu_for_each(compressed, node_of),
        )
        for _ in range(_PASSES)
    ]
    return Held(plain_bytes, compressed_bytes, *map(min, zip(*passes, strict=True)))


def _fill(
    history: Sequence[list[bytes]], store: Callable[[Object], Object]
) -> tuple[list[Object], float]:
    """Returns the objects that are left, and the bytes for each."""
    cache: dict[int, Object] = {}
    tracemalloc.start()
    for listed in history:
        for place, json in enumerate(listed):
            body: Any = Raw(json)
            cache[place] = store(Object.from_dict(body))
    held, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return list(cache.values()), held / len(cache)


def _cpu_for_each(objects: list[Object], work: Callable[[Object], object]) -> float:
    began = time.thread_time()
    for obj in objects:
        work(obj)
    return (time.thread_time() - began) / len(objects)


def _crowded_read(objects: list[Object]) -> float:
    done = threading.Event()

    def compute() -> None:
        while not done.is_set():
            pass

    neighbour = threading.Thread(target=compute, name="compute")
    neighbour.start()
    try:
        began = time.monotonic()
        for obj in objects:
            node_of(obj)
        return (time.monotonic() - began) / len(objects)
    finally:
        done.set()
        neighbour.join()

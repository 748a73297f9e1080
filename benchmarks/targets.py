"""Each target, and whether the stored figures meet it."""

import math
from collections.abc import Iterator
from statistics import linear_regression, median
from typing import NamedTuple

from msgspec.structs import astuple

from benchmarks.results import (
    CLIENT_GO,
    BadPatch,
    Caching,
    Churn,
    ClientGo,
    Commands,
    Failover,
    FanOut,
    Fleet,
    Latency,
    Maintenance,
    Patch,
    Queues,
    Reconciling,
    Results,
    Scale,
    Watching,
    medians,
)

_WARM_UP = 0.2
_SIGTERM_SECONDS = 3


class Target(NamedTuple):
    work: str
    goal: str
    measured: str
    met: bool


class Trend(NamedTuple):
    start: float
    end: float
    highest: float
    per_minute: float


def targets(results: Results) -> Iterator[Target]:
    if results.client_go:
        yield from _client_go(results.client_go)
    if results.scale:
        yield from _scale(results.scale)
    if results.reconciling:
        yield from _reconciling(results.reconciling)
    if results.caching:
        yield from _caching(results.caching)
    if results.queues:
        yield from _queues(results.queues)
    if results.fan_out:
        yield from _fan_out(results.fan_out)
    if results.latency:
        yield from _latency(results.latency)
    if results.fleet:
        yield from _fleet(results.fleet)
    if results.failover:
        yield from _failover(results.failover)
    if results.churn:
        yield from _churn(results.churn)
    if results.maintenance:
        yield from _maintenance(results.maintenance)
    if data := results.workloads:
        work = f"Drains among {data.nodes:,} nodes and {data.pods:,} Pods: peak memory"
        yield _under(work, 150, data.peak_mb, " MB")
    if results.commands:
        yield from _commands(results.commands)
    if crashes := results.crashes:
        work = f"A crash test of an operator with {crashes.writes} writes: time"
        yield _under(work, 90, median(crashes.seconds), " s")
    if types := results.types:
        work = "Importing the core and apps classes"
        yield _at_most(f"{work}: time", 60, median(types.seconds) * 1000, " ms")
        yield _at_most(f"{work}: memory", 8, median(types.megabytes), " MB")
    if settling := results.settling:
        work = f"A restart with {settling.objects:,} settled objects: requests for them"
        yield _none(work, settling.reads + settling.writes)
        last = settling.rounds[-1]
        yield _none(f"Writes still pending after {last.writes:,}", last.left_pending)


def ratio(over: float, under: float) -> float:
    """NaN, which meets no target, where the divisor was too small to measure."""
    return over / under if under > 0 else math.nan


def shares(data: ClientGo, side: str) -> Watching:
    """Each cost over client-go's in the same repeat, and of those the median."""
    pairs = zip(data.sides[side], data.sides[CLIENT_GO], strict=True)
    return medians(
        [Watching(*map(ratio, astuple(ours), astuple(theirs))) for ours, theirs in pairs]
    )


def pace(max_parallel: int | None) -> str:
    return f"`maxParallel: {max_parallel}`" if max_parallel else "unpaced"


def rate_limit(qps: float) -> str:
    return f"{qps:g} requests a second" if qps else "no rate limit"


def trend(churn: Churn, field: str) -> Trend:
    """After the warm-up. The ends are the lowest of a fifth of the samples: leaks raise floors."""
    series = churn.series[int(len(churn.series) * _WARM_UP) :]
    values: list[float] = [getattr(each, field) for each in series]
    fifth = max(1, len(values) // 5)
    minutes = [each.seconds / 60 for each in series]
    slope = linear_regression(minutes, values).slope if len(set(minutes)) > 1 else math.nan
    return Trend(min(values[:fifth]), min(values[-fifth:]), max(values), slope)


def _at_least(work: str, bound: float, value: float, unit: str = " times") -> Target:
    return Target(work, f"at least {bound:g}{unit}", f"{value:.2f}{unit}", value >= bound)


def _at_most(work: str, bound: float, value: float, unit: str = " times") -> Target:
    return Target(work, f"at most {bound:g}{unit}", f"{value:.2f}{unit}", value <= bound)


def _under(work: str, bound: float, value: float, unit: str) -> Target:
    return Target(work, f"under {bound:g}{unit}", f"{value:.1f}{unit}", value < bound)


def failed_requests(patch: Patch | BadPatch) -> int:
    return sum(each.failed for each in patch.requests.values())


def _none(work: str, count: int) -> Target:
    return Target(work, "0", str(count), count == 0)


def _maintenance(data: Maintenance) -> Iterator[Target]:
    work = f"Drain and reboot {data.nodes} nodes"
    ours, script = (median(e.seconds for e in data.quick[by]) for by in ("controller", "script"))
    yield _at_most(f"{work}: time over a kubectl script's", 1.25, ratio(ours, script))
    if data.with_slow:
        runs = data.quick["controller"] + data.with_slow["controller"]
        yield _none(f"{work}: failed requests in {len(runs)} runs", sum(map(failed_requests, runs)))
    if bad := data.bad_patch:
        yield _none("A bad patch: nodes patched after a Pod has crashed", bad.patched_after_crash)
        yield _none("A bad patch: Deployments ever without a ready Pod", bad.outages)


def _client_go(data: ClientGo) -> Iterator[Target]:
    ours, theirs = (medians(data.start_ups[name]) for name in ("client", CLIENT_GO))
    work = "Import the library and make a client"
    yield _at_most(f"{work}: CPU over client-go's start-up", 2.5, ratio(ours.cpu, theirs.cpu))
    yield _at_most(f"{work}: memory", 35, ours.memory_mb, " MB")
    for name, form in (("typed", "of a typed class"), ("structs", "as structs")):
        share, work = shares(data, name), f"Cache {data.pods:,} Pods {form}"
        yield _at_most(f"{work}: CPU over client-go's", 0.6, share.list_cpu)
        yield _at_most(f"{work}: memory over client-go's", 0.6, share.listed_mb)


def _scale(data: Scale) -> Iterator[Target]:
    least, most = sorted(data.listings)
    small, large = medians(data.listings[least]), medians(data.listings[most])
    for title, growth in (
        ("CPU", ratio(large.cpu, small.cpu)),
        ("memory", ratio(large.held_mb, small.held_mb)),
    ):
        work = f"Cache {most:,} Pods: {title} for each over that at {least:,}"
        yield _at_most(work, 1.2, growth * least / most)
    work, relists = f"Relist {most:,} Pods", data.relists[most]
    peak = ratio(medians(relists).peak_mb, large.held_mb)
    yield _at_most(f"{work}: peak memory over the cache", 1.3, peak)
    longest = medians(relists).longest_read
    yield _at_most(f"{work}: a reader's longest wait", 0.1, longest, " s")
    late = ratio(medians(relists).longest_renewal, data.retry_period)
    yield _at_most(f"{work}: longest time between Lease renewals over their period", 1.5, late)


def _reconciling(data: Reconciling) -> Iterator[Target]:
    loop = medians(data.runs["loop"])
    for style in ("threaded", "async"):
        ours, kopf = medians(data.runs[style]), medians(data.runs[f"kopf-{style}"])
        work = f"A controller, {style}"
        yield _at_least(f"{work}: rate over kopf's", 10, ratio(ours.per_second, kopf.per_second))
        delay = ratio(ours.p99_delay, loop.p99_delay)
        yield _at_most(f"{work}: 99th percentile of the delay over a bare loop's", 2, delay)


def _caching(data: Caching) -> Iterator[Target]:
    ours, indexed, official, lightkube = (
        medians(data.listings[name]) for name in ("ours", "ours-indexed", "official", "lightkube")
    )
    work = f"Cache {data.pods:,} Pods"
    less_cpu = "less CPU than the official informer"
    yield _at_least(f"{work}: {less_cpu}", 15, ratio(official.cpu, ours.cpu))
    memory = ratio(official.held_mb, ours.held_mb)
    yield _at_least(f"{work}: less memory held than the official informer", 12, memory)
    yield _at_least(f"{work}: less CPU than lightkube", 3, ratio(lightkube.cpu, ours.cpu))
    yield _at_most(f"{work}: peak memory over held", 1.3, ratio(ours.peak_mb, ours.held_mb))
    yield _at_least(f"{work} with an index: {less_cpu}", 8, ratio(official.cpu, indexed.cpu))
    events = ratio(medians(data.events["official"]).cpu, medians(data.events["ours"]).cpu)
    yield _at_least(f"{data.pods:,} watch events: {less_cpu}", 10, events)
    small, large = medians(data.small_cache), medians(data.large_cache)
    sizes = f"time with {large.objects:,.0f} objects over {small.objects:,.0f}"
    yield _at_most(f"`get`: {sizes}", 1.5, ratio(large.get_ns, small.get_ns))
    yield _at_most(f"`by_index`: {sizes}", 1.5, ratio(large.by_index_ns, small.by_index_ns))


def _queues(data: Queues) -> Iterator[Target]:
    for each in data.rates:
        workers = "1 worker" if each.workers == 1 else f"{each.workers} workers"
        rate = ratio(median(each.workqueue), median(each.standard))
        yield _at_least(f"Workqueue, {workers}: rate over `queue.Queue`'s", 0.8, rate)
    threads = data.delays.timer_threads
    yield Target(f"{data.delays.keys:,} delayed keys: threads", "1", str(threads), threads == 1)
    imports = data.help_imports_kubernetes
    work = "`daemonsetjob --help` imports `kubernetes`"
    yield Target(work, "no", "yes" if imports else "no", not imports)


def _fan_out(data: FanOut) -> Iterator[Target]:
    for race in data.races:
        work = f"Jobs for {data.nodes:,} nodes, {rate_limit(race.qps)}: time over a bare loop's"
        yield _at_most(work, 1.3, ratio(medians(race.controller).wall, medians(race.loop).wall))


def _latency(data: Latency) -> Iterator[Target]:
    least, *_, most = sizes = sorted(data.runs)
    middle = sizes[len(sizes) // 2]
    run = data.median_run(middle)
    work = f"From one Job to the next, {middle:,} nodes, at worst: time over two bare writes"
    yield _at_most(work, 4, ratio(max(run.delays), run.bare_writes))
    growth = ratio(data.median_run(most).finish_cpu, data.median_run(least).finish_cpu)
    yield _at_most(f"CPU for one finished Job: at {most:,} nodes over that at {least:,}", 2, growth)


def _fleet(data: Fleet) -> Iterator[Target]:
    most = max(each.nodes for each in data.rollouts)
    smaller = {each.max_parallel: each for each in data.rollouts if each.nodes < most}
    for large in (each for each in data.rollouts if each.nodes == most):
        work, small = f"{most:,} nodes, {pace(large.max_parallel)}", smaller[large.max_parallel]
        yield _under(f"{work}: peak resident memory", 250, large.peak_mb, " MB")
        over = f"for each node, over that at {small.nodes:,}"
        growth = ratio(large.run.cpu / large.nodes, small.run.cpu / small.nodes)
        yield _at_most(f"{work}: CPU {over}", 1.2, growth)
        if large.max_parallel is None:  # A paced start must store the whole record.
            written = [(e.status_bytes + e.report_bytes) / e.nodes for e in (large, small)]
            yield _at_most(f"{work}: status and report bytes {over}", 1, ratio(*written))
        yield _under(f"{work}: size of the object", 768, large.largest_object_bytes / 1024, " KiB")
        if large.small_objects:
            longest = max(each.wait for each in large.small_objects)
            yield _at_most(f"{work}: a small object's first Job, at worst", 2, longest, " s")
    beats = data.heartbeats
    yield Target(
        f"Heartbeats of {beats.nodes:,} nodes, {beats.finished_objects} finished objects",
        "no sync, no write",
        f"{beats.syncs} syncs, {beats.writes} writes",
        beats.syncs == beats.writes == 0,
    )


def _failover(data: Failover) -> Iterator[Target]:
    expiry = data.lease_duration + data.retry_period
    for each in data.takeovers:
        work = f"{each.signal} to the leader, {each.nodes:,} nodes: the standby's first write"
        bound = _SIGTERM_SECONDS if each.signal == "SIGTERM" else expiry
        yield _at_most(work, bound, medians(each.samples).first_write, " s")


def _churn(data: Churn) -> Iterator[Target]:
    work = f"{data.series[-1].seconds / 60:.0f} minutes of churn"
    memory = trend(data, "memory_mb")
    yield _at_most(
        f"{work}: memory at the end over the start", 1.05, ratio(memory.end, memory.start)
    )
    for field in ("threads", "sockets"):
        start, end, _, _ = trend(data, field)
        yield Target(f"{work}: {field}", "at most 1 more", f"{start} to {end}", end <= start + 1)


def _commands(data: Commands) -> Iterator[Target]:
    over = ratio(medians(data.invocations["run"]).wall, median(data.rollout_alone))
    yield _at_most(f"`run` on {data.nodes:,} nodes: time over the rollout alone", 1.3, over)
    for name, samples in data.invocations.items():
        work = f"`{name}` on {data.nodes:,} nodes: peak resident memory"
        yield _under(work, 150, medians(samples).peak_mb, " MB")

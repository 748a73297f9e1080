"""Renders the page and the README's headline."""

import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from statistics import median

from msgspec.structs import astuple

from benchmarks import method
from benchmarks.applications import PAIRS, SLOW
from benchmarks.results import (
    CLIENT_GO,
    Caching,
    Churn,
    ClientGo,
    Commands,
    Compression,
    Cost,
    Crashes,
    Failover,
    FanOut,
    Fleet,
    Latency,
    Maintenance,
    Queues,
    Reconciling,
    Results,
    Scale,
    Settling,
    Types,
    Workloads,
    medians,
)
from benchmarks.targets import failed_requests, pace, rate_limit, ratio, shares, targets, trend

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
_PATCHERS = {"script": "A `kubectl drain` script", "controller": "A DaemonSetJob"}
_PICKS: tuple[Callable[[Iterable[float]], float], ...] = (median, min, max)
_SIDES = {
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
_CONTROLLERS = {
    "threaded": "This library, `def`",
    "async": "This library, `async def`",
    "loop": "A bare watch loop",
    "kopf-threaded": "kopf, `def`",
    "kopf-async": "kopf, `async def`",
}


def render(results: Results) -> str:
    parts = ["# Performance", method.INTRODUCTION]
    if results.caching:
        parts.append("![CPU and memory of this library and its peers](performance.svg)")
    if rows := [(*each[:3], "met" if each.met else "**missed**") for each in targets(results)]:
        parts += ["## Targets", _table("Work | Target | Measured | Result", rows)]
    if results.client_go:
        parts += _client_go(results.client_go)
    if results.scale:
        parts += _scale(results.scale)
    if results.compression:
        parts += _compression(results.compression)
    if results.reconciling:
        parts += _reconciling(results.reconciling)
    if results.caching:
        parts += _caching(results.caching)
    if results.queues:
        parts += _queues(results.queues)
    if results.fan_out:
        parts += _fan_out(results.fan_out)
    if results.latency:
        parts += _latency(results.latency)
    if results.fleet:
        parts += _fleet(results.fleet)
    if results.failover:
        parts += _failover(results.failover)
    if results.churn:
        parts += _churn(results.churn)
    if results.maintenance:
        parts += _maintenance(results.maintenance)
    if results.workloads:
        parts += _workloads(results.workloads)
    if results.commands:
        parts += _commands(results.commands)
    if results.crashes:
        parts += _crashes(results.crashes)
    if results.types:
        parts += _types(results.types)
    if results.settling:
        parts += _settling(results.settling)
    parts += [*_settings(results), "## Running it", method.RUNNING]
    return "\n\n".join(parts) + "\n"


def headline(results: Results) -> str:
    sentences = []
    if go := results.client_go:
        encoded, typed = shares(go, "encoded"), shares(go, "typed")
        sentences.append(
            f"Against a client-go informer of {go.pods:,} Pods, this library's takes "
            f"{encoded.listed_mb:.2f} times the memory, {encoded.list_cpu:.2f} times the CPU for "
            f"the list and {encoded.event_cpu:.2f} times for an event, because objects stay "
            "encoded until they are read. With every field decoded to a typed class for a handler, "
            f"that is {typed.listed_mb:.2f}, {typed.list_cpu:.2f} and {typed.event_cpu:.2f} times."
        )
    if data := results.caching:
        ours, official = (medians(data.listings[name]) for name in ("ours", "official"))
        sentences.append(
            f"A list takes {ratio(official.cpu, ours.cpu):.1f} times less CPU and "
            f"{ratio(official.held_mb, ours.held_mb):.1f} times less memory than with the official "
            "Python client's informer."
        )
    if fleet := results.fleet:
        nodes, peak = max((each.nodes, each.peak_mb) for each in fleet.rollouts)
        sentences.append(
            f"The controller peaks at {peak:.0f} MB in a rollout to {nodes:,} simulated nodes."
        )
    sentences.append("[Performance](docs/performance.md) has the figures and the method.")
    return _wrap(" ".join(sentences))


def _client_go(data: ClientGo) -> Iterator[str]:
    yield "## Against client-go"
    rows = []
    for name, samples in data.sides.items():
        each = medians(samples)
        cells = [
            f"{each.list_cpu:.2f} s",
            f"{each.listed_mb:,.0f} MB",
            f"{each.event_cpu * 1e6:,.0f} µs",
            f"{each.watched_mb:,.0f} MB",
        ]
        if name != CLIENT_GO:
            pairs = zip(cells, astuple(shares(data, name)), strict=True)
            cells = [f"{cell} ({share:.2f})" for cell, share in pairs]
        rows.append((_SIDES[name], *cells))
    events = f"CPU for an event | Memory after {data.events:,} events"
    yield _table(f"{data.pods:,} Pods | CPU for the list | Memory after it | {events}", rows)
    yield method.CLIENT_GO
    start_ups = {_START_UPS[name]: medians(samples) for name, samples in data.start_ups.items()}
    yield _table(
        "Start-up | CPU | Memory",
        [(title, f"{e.cpu:.2f} s", f"{e.memory_mb:.0f} MB") for title, e in start_ups.items()],
    )
    yield method.START_UP


def _scale(data: Scale) -> Iterator[str]:
    yield f"## Caching {max(data.listings):,} Pods"
    rows = []
    for pods, samples in data.listings.items():
        first, again = medians(samples), medians(data.relists[pods])
        rows.append(
            (
                f"{pods:,}",
                f"{first.cpu:.2f} s, {first.held_mb:,.0f} MB",
                f"{first.cpu / pods * 1e6:.0f} µs, {first.held_mb / pods * 1e3:.1f} kB",
                f"{again.cpu:.2f} s, {again.peak_mb:,.0f} MB",
                f"{again.longest_read * 1000:.0f} ms",
                f"{again.longest_renewal:.2f} s",
            )
        )
    waits = f"A reader's longest wait | Longest between renewals, due every {data.retry_period:g} s"
    yield _table(f"Pods | List: CPU, held | For each Pod | Relist: CPU, peak | {waits}", rows)
    yield method.SCALE


def _compression(data: Compression) -> Iterator[str]:
    yield "## Compression"
    yield f"{data.pods:,} Pods are {data.plain_mb:.1f} MB, or {data.gzip_mb:.1f} MB with gzip."
    yield _table(
        "Link | gzip | Time | The client's CPU | The server's CPU",
        [
            (
                f"{data.megabits:g} Mbit/s" if way.slow else "Loopback",
                "yes" if way.gzip else "no",
                *(f"{seconds:.2f} s" for seconds in astuple(medians(way.samples))),
            )
            for way in data.ways
        ],
    )
    yield method.COMPRESSION


def _reconciling(data: Reconciling) -> Iterator[str]:
    yield "## A whole controller"
    yield _wrap(
        f"The rate is for a backlog of {data.pods:,} changes. The delays are for "
        f"{data.changes:,} changes, at up to {data.changes_a_second:g} a second."
    )
    runs = {_CONTROLLERS[name]: medians(samples) for name, samples in data.runs.items()}
    yield _table(
        "Controller | Reconciles a second | CPU for one | Delay: median | 99th percentile",
        [
            (
                title,
                f"{each.per_second:,.0f}",
                f"{each.cpu_each * 1e6:,.0f} µs",
                f"{each.median_delay * 1000:.1f} ms",
                f"{each.p99_delay * 1000:.1f} ms",
            )
            for title, each in runs.items()
        ],
    )
    yield method.RECONCILING


def _caching(data: Caching) -> Iterator[str]:
    yield f"## Caching {data.pods:,} Pods"
    yield f"The Pods are {data.json_mb:,.1f} MB of JSON."
    rows = []
    for name, samples in data.listings.items():
        each, title = medians(samples), _NAMES[name]
        if each.objects < data.pods:
            title += f", **stopped at {data.kopf_limit:g} s** with {each.objects:,.0f} Pods"
        memory = f"{each.held_mb:,.0f} MB", f"{each.peak_mb:,.0f} MB"
        imports = f"{each.import_cpu:.2f} s, {each.import_mb:.0f} MB"
        rows.append((title, f"{each.cpu:.2f} s", f"{each.wall:.2f} s", *memory, imports))
    yield _table("Contender | CPU | Wall | Held | Peak | Imports", rows)
    yield method.LISTING

    yield "## Watch events"
    events = {name: medians(samples) for name, samples in data.events.items()}
    yield f"{data.pods:,} events, at {data.pods / events['ours'].wall:,.0f} a second."
    yield _table(
        "Contender | CPU | For one event",
        [
            (_NAMES[n], f"{e.cpu:.2f} s", f"{e.microseconds_each:,.0f} µs")
            for n, e in events.items()
        ],
    )
    yield method.EVENTS

    yield "## Lookups"
    yield _table(
        "Objects in the cache | `get` | `by_index`",
        [
            (f"{each.objects:,.0f}", f"{each.get_ns:,.0f} ns", f"{each.by_index_ns:,.0f} ns")
            for each in (medians(data.small_cache), medians(data.large_cache))
        ],
    )
    yield method.LOOKUPS


def _queues(data: Queues) -> Iterator[str]:
    yield "## Workqueue"
    yield _table(
        "Workers | Workqueue, keys a second | `queue.Queue`, keys a second",
        [
            (each.workers, f"{median(each.workqueue):,.0f}", f"{median(each.standard):,.0f}")
            for each in data.rates
        ],
    )
    yield _wrap(
        f"{method.QUEUES} A run has {data.keys:,} keys. Delaying {data.delays.keys:,} keys, and "
        f"handling the half that falls due, takes {data.delays.cpu:.2f} s of CPU."
    )
    yield "## Command line"
    yield f"`daemonsetjob --help` answers in {median(data.help_wall):.2f} s."


def _fan_out(data: FanOut) -> Iterator[str]:
    yield f"## Creating Jobs for {data.nodes:,} nodes"
    yield _table(
        "Limit | Controller | Bare loop",
        [
            (
                rate_limit(race.qps) + (f", burst {race.burst}" if race.qps else ""),
                _cost(medians(race.controller)),
                _cost(medians(race.loop)),
            )
            for race in data.races
        ],
    )
    yield method.FAN_OUT


def _latency(data: Latency) -> Iterator[str]:
    yield "## From one Job to the next"
    delays = " | ".join(f"After a Job of {seconds:g} s" for seconds in data.job_seconds)
    rows = []
    for nodes in data.runs:
        run = data.median_run(nodes)
        times = *run.delays, run.bare_writes, run.finish_cpu, run.start_cpu
        rows.append((f"{nodes:,}", *(f"{seconds * 1000:.1f} ms" for seconds in times)))
    yield _table(f"Nodes | {delays} | Two bare writes | CPU for an end | With the next start", rows)
    yield method.LATENCY


def _fleet(data: Fleet) -> Iterator[str]:
    yield "## Whole rollouts"
    yield _table(
        "Nodes | Pace | Start-up | Run | Memory: ready, at the end, peak | Object | Pods run",
        [
            (
                f"{each.nodes:,}",
                pace(each.max_parallel),
                _cost(each.start_up),
                _cost(each.run),
                f"{each.ready_mb:.0f}, {each.held_mb:.0f}, {each.peak_mb:.0f} MB",
                f"{each.largest_object_bytes / 1024:.0f} KiB",
                f"{each.pods_started:,}",
            )
            for each in data.rollouts
        ],
    )
    yield method.FLEET
    yield _table(
        "Nodes | Pace | Status bytes for each node | Report bytes for each node",
        [
            (
                f"{each.nodes:,}",
                pace(each.max_parallel),
                f"{each.status_bytes / each.nodes:,.0f}",
                f"{each.report_bytes / each.nodes:,.0f}",
            )
            for each in data.rollouts
        ],
    )
    yield method.WRITTEN
    yield _table(
        "Nodes | Jobs of the large object by then | Wait for the small object's Job",
        [
            (f"{each.nodes:,}", f"{small.jobs_before:,}", f"{small.wait:.2f} s")
            for each in data.rollouts
            for small in each.small_objects
        ],
    )
    yield "## Heartbeats"
    beats = data.heartbeats
    counts = f"{beats.nodes:,}", beats.finished_objects, beats.syncs, beats.writes
    yield _table(
        "Nodes | Finished objects | Syncs | Writes | Heartbeats | Restart | Peak memory",
        [(*counts, _cost(beats.cost), _cost(beats.restart), f"{beats.peak_mb:.0f} MB")],
    )
    yield method.HEARTBEATS


def _failover(data: Failover) -> Iterator[str]:
    yield "## Failover"
    yield f"The Lease lasts {data.lease_duration:g} s, with a retry every {data.retry_period:g} s."
    yield _table(
        "Nodes | Signal | Until the standby has the Lease | Until its first write | At worst",
        [
            (
                f"{each.nodes:,}",
                each.signal,
                f"{medians(each.samples).lease:.2f} s",
                f"{medians(each.samples).first_write:.2f} s",
                f"{max(sample.first_write for sample in each.samples):.2f} s",
            )
            for each in data.takeovers
        ],
    )
    yield method.FAILOVER


def _churn(data: Churn) -> Iterator[str]:
    yield "## Churn"
    yield (
        f"{len(data.series)} rounds on {data.nodes} nodes in {data.series[-1].seconds:.0f} s, "
        f"with {data.disconnects} disconnects."
    )
    rows = []
    for title, field in (
        ("Memory, MB", "memory_mb"),
        ("Threads", "threads"),
        ("Sockets", "sockets"),
    ):
        *levels, slope = trend(data, field)
        rows.append((title, *(f"{round(level, 1):g}" for level in levels), f"{slope:+.2f}"))
    yield _table("Controller | Start | End | Highest | Slope, a minute", rows)
    yield method.CHURN


def _maintenance(data: Maintenance) -> Iterator[str]:
    yield f"## Draining and rebooting {data.nodes} nodes"
    if data.with_slow:
        yield _table(
            "Application | By | Failed requests in each run | Served in all | Longest gap",
            [
                (
                    app.title,
                    title,
                    ", ".join(str(each.failed) for each in runs),
                    f"{sum(each.served for each in runs):,}",
                    f"{max(each.longest_gap for each in runs):.1f} s",
                )
                for app in (SLOW, *PAIRS)
                for by, title in _PATCHERS.items()
                if (runs := [patch.requests[app.name] for patch in data.with_slow[by]])
            ],
        )
    trials = {"The pairs alone": data.quick, "All three": data.with_slow}
    yield _table(
        "Applications | By | Time | Shortest | Longest",
        [
            (apps, _PATCHERS[by], *(f"{pick(e.seconds for e in runs):.1f} s" for pick in _PICKS))
            for apps, trial in trials.items()
            for by, runs in trial.items()
        ],
    )
    yield method.MAINTENANCE
    if bad := data.bad_patch:
        yield _wrap(
            "Last comes a patch that makes every server crash at its start on that node. The "
            f"timeouts are cut to one minute. The run patched {bad.patched} of {data.nodes} nodes, "
            f"and ended in `{bad.reason}`. {failed_requests(bad)} of "
            f"{sum(each.served + each.failed for each in bad.requests.values()):,} requests failed."
        )


def _workloads(data: Workloads) -> Iterator[str]:
    yield f"## Draining among {data.pods:,} Pods"
    yield _wrap(
        f"{data.nodes:,} simulated nodes run the Pods of real Deployments, with 50 replicas each. "
        f"A run for all nodes drains the first {data.drained} at once, and waits until "
        f"their workloads have recovered. The controller's memory peaks at {data.peak_mb:.0f} MB, "
        "since it lists a node's Pods when it needs them, and caches none."
    )


def traffic_headline(results: Results) -> str:
    if not ((data := results.maintenance) and data.with_slow):
        return ""
    rows = []
    for by, title in _PATCHERS.items():
        runs = [each for patch in data.with_slow[by] for each in patch.requests.values()]
        failed, served = (sum(getattr(e, field) for e in runs) for field in ("failed", "served"))
        gap = max(each.longest_gap for each in runs)
        rows.append((title, f"{failed:,} of {failed + served:,}", f"{gap:.1f} s"))
    return _table(
        f"{data.nodes} nodes patched and rebooted by | Failed requests | Longest gap", rows
    )


def _commands(data: Commands) -> Iterator[str]:
    yield f"## Commands on {data.nodes:,} nodes"
    yield f"The rollout alone takes {median(data.rollout_alone):.2f} s."
    rows = []
    for name, samples in data.invocations.items():
        each = medians(samples)
        rows.append((f"`{name}`", _cost(Cost(each.wall, each.cpu)), f"{each.peak_mb:.0f} MB"))
    yield _table("Command | Time | Peak memory", rows)
    yield method.COMMANDS


def _crashes(data: Crashes) -> Iterator[str]:
    yield "## A crash test"
    times = (f"{pick(data.seconds):.1f} s" for pick in _PICKS)
    yield _table(
        "Writes | Trials with a fault | Time | Shortest | Longest",
        [(data.writes, data.faults, *times)],
    )
    yield method.CRASHES


def _types(data: Types) -> Iterator[str]:
    yield "## Importing `kubetypes`"
    row = f"{median(data.seconds) * 1000:.1f} ms", f"{median(data.megabytes):.1f} MB"
    yield _table("Time | Memory", [row])
    yield method.TYPES


def _settling(data: Settling) -> Iterator[str]:
    yield f"## {data.objects:,} objects with three children each"
    yield _table(
        "Writes so far | Most pending in the round | Pending at its end | Memory",
        [
            (f"{each.writes:,}", each.most_pending, each.left_pending, f"{each.memory_mb:.0f} MB")
            for each in data.rounds
        ],
    )
    yield _table(
        "After a restart: reconciles | Reads | Writes | CPU",
        [(f"{data.reconciles:,}", data.reads, data.writes, f"{data.restart_cpu:.1f} s")],
    )
    yield method.SETTLING


def _settings(results: Results) -> Iterator[str]:
    groups = {name: getattr(results, name) for name in results.__struct_fields__}
    settings = {name: group.setting for name, group in groups.items() if group}
    yield "## Hardware and versions"
    if settings:
        yield _table(
            "Group | Date | Repeats | Hardware | Software",
            [(f"`{n}`", s.date, s.repeats, s.hardware, s.software) for n, s in settings.items()],
        )
    if missing := [f"`{name}`" for name in groups if name not in settings]:
        yield f"Not measured: {', '.join(missing)}."


def _cost(cost: Cost) -> str:
    return f"{cost.wall:.2f} s ({cost.cpu:.2f} s CPU)"


def _wrap(text: str) -> str:
    return textwrap.fill(text, 100, break_long_words=False, break_on_hyphens=False)


def _table(header: str, rows: Iterable[Sequence[object]]) -> str:
    lines = [f"| {header} |", "|---" * (header.count("|") + 1) + "|"]
    return "\n".join(lines + [f"| {' | '.join(map(str, row))} |" for row in rows])

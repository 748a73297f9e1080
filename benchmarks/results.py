"""The contents of performance.json. Times are in seconds, and a MB is a million bytes."""

from collections.abc import Sequence
from statistics import median
from typing import TypeVar

import msgspec
from msgspec import Struct

S = TypeVar("S", bound=Struct)

CLIENT_GO = "client-go"


class Setting(Struct):
    """When and where a group was measured."""

    date: str
    size: str
    repeats: int
    hardware: str
    software: str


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


class Caching(Struct):
    setting: Setting
    pods: int
    json_mb: float
    kopf_limit: float
    listings: dict[str, list[Listing]]
    events: dict[str, list[Events]]
    small_cache: list[Lookups]
    large_cache: list[Lookups]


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


class ClientGo(Struct):
    """Each mapping has CLIENT_GO, and this library's sides."""

    setting: Setting
    pods: int
    events: int
    start_ups: dict[str, list[Footprint]]
    sides: dict[str, list[Watching]]


class Relist(Struct):
    changed: int
    cpu: float
    peak_mb: float
    longest_read: float
    longest_renewal: float  # From one renewal of the Lease to the next.


class Scale(Struct):
    """The mappings are by the number of Pods."""

    setting: Setting
    retry_period: float
    listings: dict[int, list[Listing]]
    relists: dict[int, list[Relist]]


class Transfer(Struct):
    wall: float
    cpu: float
    server_cpu: float


class Transfers(Struct):
    slow: bool
    gzip: bool
    samples: list[Transfer]


class Compression(Struct):
    setting: Setting
    pods: int
    megabits: float
    plain_mb: float
    gzip_mb: float
    ways: list[Transfers]


class Reconciles(Struct):
    per_second: float
    cpu_each: float
    median_delay: float
    p99_delay: float


class Reconciling(Struct):
    setting: Setting
    pods: int
    changes: int
    changes_a_second: float
    runs: dict[str, list[Reconciles]]


class QueueRates(Struct):
    """Keys a second."""

    workers: int
    workqueue: list[float]
    standard: list[float]


class Delays(Struct):
    keys: int
    timer_threads: int
    cpu: float


class Queues(Struct):
    setting: Setting
    keys: int
    rates: list[QueueRates]
    delays: Delays
    help_wall: list[float]
    help_imports_kubernetes: bool


class Cost(Struct):
    wall: float
    cpu: float


class FanOutRace(Struct):
    qps: float  # 0 is no limit.
    burst: int
    controller: list[Cost]
    loop: list[Cost]


class FanOut(Struct):
    setting: Setting
    nodes: int
    races: list[FanOutRace]


class LatencyRun(Struct):
    delays: list[float]  # The median for each length of Job.
    bare_writes: float
    # The controller's, for one Job that ends: without a next start, and with one.
    finish_cpu: float
    start_cpu: float


class Latency(Struct):
    setting: Setting
    job_seconds: list[float]
    runs: dict[int, list[LatencyRun]]  # By the number of nodes.

    def median_run(self, nodes: int) -> LatencyRun:
        delays, *others = zip(*map(msgspec.structs.astuple, self.runs[nodes]), strict=True)
        return LatencyRun(
            [median(each) for each in zip(*delays, strict=True)], *map(median, others)
        )


class SmallObject(Struct):
    wait: float
    jobs_before: int  # How many Jobs the large object had when the small one was created.


class Rollout(Struct):
    nodes: int
    max_parallel: int | None
    start_up: Cost
    ready_mb: float
    run: Cost
    held_mb: float
    peak_mb: float
    largest_object_bytes: int
    pods_started: int
    small_objects: list[SmallObject]
    status_bytes: int
    report_bytes: int


class Heartbeats(Struct):
    nodes: int
    finished_objects: int
    syncs: int
    writes: int
    cost: Cost
    restart: Cost
    peak_mb: float


class Fleet(Struct):
    setting: Setting
    rollouts: list[Rollout]
    heartbeats: Heartbeats


class Takeover(Struct):
    """Seconds from the signal."""

    lease: float
    first_write: float


class Takeovers(Struct):
    nodes: int
    signal: str
    samples: list[Takeover]


class Failover(Struct):
    setting: Setting
    lease_duration: float
    retry_period: float
    takeovers: list[Takeovers]


class Vitals(Struct, array_like=True):
    seconds: float
    memory_mb: float
    threads: int
    sockets: int


class Churn(Struct):
    setting: Setting
    nodes: int
    disconnects: int
    series: list[Vitals]


class Served(Struct):
    served: int
    failed: int
    longest_gap: float


class Patch(Struct):
    seconds: float
    #: By application.
    requests: dict[str, Served]


class BadPatch(Struct):
    patched: int
    #: The nodes whose script began after a Pod had crashed.
    patched_after_crash: int
    #: The Deployments that were at some time without a ready Pod.
    outages: int
    reason: str
    requests: dict[str, Served]


class Maintenance(Struct):
    setting: Setting
    nodes: int
    # These two are by `script` and `controller`.
    quick: dict[str, list[Patch]]
    with_slow: dict[str, list[Patch]]
    bad_patch: BadPatch | None = None


class Workloads(Struct):
    setting: Setting
    nodes: int
    pods: int
    drained: int
    peak_mb: float


class Invocation(Struct):
    wall: float
    cpu: float
    peak_mb: float


class Commands(Struct):
    setting: Setting
    nodes: int
    rollout_alone: list[float]
    invocations: dict[str, list[Invocation]]


class Types(Struct):
    setting: Setting
    seconds: list[float]
    megabytes: list[float]


class Round(Struct):
    #: Since the operator's start.
    writes: int
    most_pending: int
    left_pending: int
    memory_mb: float


class Settling(Struct):
    setting: Setting
    objects: int
    rounds: list[Round]
    #: Of the restart. The reads and the writes leave out lists, watches, discovery and the Lease.
    reconciles: int
    reads: int
    writes: int
    restart_cpu: float


class Crashes(Struct):
    setting: Setting
    writes: int
    faults: int
    seconds: list[float]


class Results(Struct, omit_defaults=True, forbid_unknown_fields=True):
    client_go: ClientGo | None = None
    scale: Scale | None = None
    compression: Compression | None = None
    reconciling: Reconciling | None = None
    caching: Caching | None = None
    queues: Queues | None = None
    fan_out: FanOut | None = None
    latency: Latency | None = None
    fleet: Fleet | None = None
    failover: Failover | None = None
    churn: Churn | None = None
    maintenance: Maintenance | None = None
    workloads: Workloads | None = None
    commands: Commands | None = None
    crashes: Crashes | None = None
    types: Types | None = None
    settling: Settling | None = None


def medians(samples: Sequence[S]) -> S:
    """The median of each field."""
    columns = zip(*map(msgspec.structs.astuple, samples), strict=True)
    return type(samples[0])(*map(median, columns))

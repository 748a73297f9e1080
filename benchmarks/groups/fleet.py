"""Whole rollouts on a small and a large fleet, and what the controller does between them."""

import time
from collections.abc import Iterator

from msgspec import Struct

from benchmarks.memory import peak_mb, resident_mb
from benchmarks.processes import Controller
from benchmarks.rig import Rig, say
from benchmarks.section import Cost, Figure, Section, table, wrap
from benchmarks.targets import Target, at_most, none, ratio, under
from benchmarks.witness import Witness
from kubesandbox import SimulatedNodes

_NAME = "rollout"
# A small object is created when the large one has these shares of its Jobs.
_INTERRUPTIONS = (0.1, 0.4, 0.7)
_PROGRESS_SECONDS = 20

_METHOD = """\
Each row is one run of a new controller with default flags. Kubernetes' own Job controller and
scheduler run the Pods on the same cores, so the wall time is mostly theirs. Nodes report 50
images each, and Pods succeed at once. The object is measured at its largest, as JSON.

The bytes are those of every version of the DaemonSetJob and its reports. They grow with the fleet,
because each batch of starts [rewrites the record](reference/architecture.md#what-a-pass-costs) of
all nodes. During an unpaced run, three small DaemonSetJobs are created, to see how long each waits
for its Job."""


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


class Fleet(Section):
    rollouts: list[Rollout]
    heartbeats: Heartbeats

    def title(self) -> str:
        return "Whole rollouts"

    def paragraphs(self) -> Iterator[str]:
        yield table(
            "Nodes | Pace | Start-up | Run | Memory: ready, peak | Object | "
            "Bytes for each node: status, reports",
            [
                (
                    f"{each.nodes:,}",
                    _pace(each.max_parallel),
                    each.start_up,
                    each.run,
                    f"{each.ready_mb:.0f}, {each.peak_mb:.0f} MB",
                    f"{each.largest_object_bytes / 1024:.0f} KiB",
                    f"{each.status_bytes / each.nodes:,.0f}, {each.report_bytes / each.nodes:,.0f}",
                )
                for each in self.rollouts
            ],
        )
        yield _METHOD
        beats = self.heartbeats
        yield wrap(
            f"A controller that restarts with the last rollout and {beats.finished_objects - 1} "
            f"small finished objects is ready in {beats.restart}, and peaks at "
            f"{beats.peak_mb:.0f} MB. One heartbeat from each of the {beats.nodes:,} nodes then "
            f"costs it {beats.cost.cpu:.2f} s of CPU."
        )

    def targets(self) -> Iterator[Target]:
        most = max(each.nodes for each in self.rollouts)
        smaller = {each.max_parallel: each for each in self.rollouts if each.nodes < most}
        for large in (each for each in self.rollouts if each.nodes == most):
            work, small = "Paced" if large.max_parallel else "Unpaced", smaller[large.max_parallel]
            yield under(f"{work}: peak memory", 250, large.peak_mb, " MB")
            over = f"for each node, over that at {small.nodes:,}"
            growth = ratio(large.run.cpu / large.nodes, small.run.cpu / small.nodes)
            yield at_most(f"{work}: CPU {over}", 1.2, growth)
            if large.max_parallel is None:  # A paced start must store the whole record.
                written = [(e.status_bytes + e.report_bytes) / e.nodes for e in (large, small)]
                yield at_most(f"{work}: bytes {over}", 1, ratio(*written))
            yield under(
                f"{work}: size of the object", 768, large.largest_object_bytes / 1024, " KiB"
            )
            if large.small_objects:
                longest = max(each.wait for each in large.small_objects)
                yield at_most(f"{work}: a small object's longest wait", 2, longest, " s")
        beats = self.heartbeats
        yield none("Syncs and writes that heartbeats cause", beats.syncs + beats.writes)

    def figures(self) -> Iterator[Figure]:
        nodes, peak = max((each.nodes, each.peak_mb) for each in self.rollouts)
        yield Figure(
            f"A rollout to {nodes:,} nodes: the controller's peak memory", f"{peak:.0f} MB"
        )

    def headline(self) -> str:
        nodes, peak = max((each.nodes, each.peak_mb) for each in self.rollouts)
        return f"The controller peaks at {peak:.0f} MB in a rollout to {nodes:,} simulated nodes."


def measure(rig: Rig) -> Fleet:
    """Each pace has a control plane of its own, since another run's Jobs would slow it down."""
    with rig.another() as first, first.nodes("unpaced") as nodes:
        unpaced, _ = _at_each_size(first, nodes, None)
    with rig.nodes("paced") as nodes:
        paced, namespace = _at_each_size(rig, nodes, rig.size.max_parallel)
        _add_finished_objects(rig, nodes, namespace)
        heartbeats = _measure_heartbeats(rig, nodes, namespace)
    rollouts = sorted(unpaced + paced, key=lambda each: each.nodes)
    return Fleet(rig.setting(repeats=1), rollouts, heartbeats)


def _at_each_size(
    rig: Rig, nodes: SimulatedNodes, max_parallel: int | None
) -> tuple[list[Rollout], str]:
    """Also returns the namespace of the last rollout."""
    rig.run_kubernetes_controllers(True)
    rollouts = []
    for count in rig.size.fleet_nodes:
        say(f"growing the fleet to {count:,} nodes")
        nodes.add(count - len(nodes.names), realistic=True)
        namespace = rig.namespace()
        with (
            Witness(rig, namespace) as seen,
            Controller(rig, f"fleet-{count}-{max_parallel or 'all'}", namespace) as ours,
        ):
            rollouts.append(_roll_out(rig, nodes, namespace, seen, ours, max_parallel))
    return rollouts, namespace


def _roll_out(
    rig: Rig,
    nodes: SimulatedNodes,
    namespace: str,
    seen: Witness,
    ours: Controller,
    max_parallel: int | None,
) -> Rollout:
    count, ready_mb = len(nodes.names), resident_mb(ours.pid)
    title = f"{count:,} nodes, " + (f"maxParallel {max_parallel}" if max_parallel else "unpaced")
    due = [] if max_parallel else [share * count for share in _INTERRUPTIONS]
    small: dict[str, tuple[float, int]] = {}
    report_at = time.monotonic() + _PROGRESS_SECONDS

    def step() -> bool:
        nonlocal report_at
        jobs = len(seen.jobs[_NAME])
        if due and jobs >= due[0]:
            name = f"small-{due.pop(0):.1f}"
            small[name] = time.monotonic(), jobs
            rig.create_daemonsetjob(namespace, name, _one_of(nodes))
        if time.monotonic() > report_at:
            report_at += _PROGRESS_SECONDS
            say(f"{title}: {jobs:,} Jobs, {seen.statuses[_NAME].succeeded:,} succeeded")
        return not due and seen.is_complete(_NAME)

    spent = ours.stopwatch()
    pace = {"maxParallel": max_parallel} if max_parallel else {}
    rig.create_daemonsetjob(namespace, _NAME, nodes.labels, **pace)
    ours.wait("the rollout to complete", step)
    cost, held, peak = spent(), resident_mb(ours.pid), peak_mb(ours.pid)
    ours.wait("the small objects' Jobs", lambda: all(seen.jobs[name] for name in small))
    say(f"{title}: {cost.wall:.1f} s, {cost.cpu:.2f} s CPU, {peak:.0f} MB peak")
    return Rollout(
        count,
        max_parallel,
        ours.start_up,
        ready_mb,
        cost,
        held,
        peak,
        seen.largest_bytes[_NAME],
        sum(run.namespace == namespace and run.name.startswith(_NAME) for run in nodes.started),
        [SmallObject(seen.jobs[name][0].time - at, jobs) for name, (at, jobs) in small.items()],
        seen.status_bytes[_NAME],
        seen.report_bytes[_NAME],
    )


def _add_finished_objects(rig: Rig, nodes: SimulatedNodes, namespace: str) -> None:
    names = [f"finished-{number}" for number in range(1, rig.size.finished_objects)]
    with Witness(rig, namespace) as seen, Controller(rig, "finished", namespace) as ours:
        for name in names:
            rig.create_daemonsetjob(namespace, name, _one_of(nodes))
        ours.wait("the small objects to complete", lambda: all(map(seen.is_complete, names)))


def _measure_heartbeats(rig: Rig, nodes: SimulatedNodes, namespace: str) -> Heartbeats:
    """In a new process, which has no timer left over from a rollout."""
    objects, quiet = rig.size.finished_objects, rig.size.quiet_seconds
    with Controller(rig, "heartbeats", namespace) as ours:

        def idle() -> tuple[int, int] | None:
            earlier = ours.activity()
            time.sleep(quiet)
            return earlier if earlier[0] >= objects and ours.activity() == earlier else None

        before = ours.wait("it to be idle", idle)
        say(f"sending {len(nodes.names):,} heartbeats")
        spent = ours.stopwatch()
        nodes.heartbeat()
        time.sleep(quiet)
        cost, after, peak = spent(), ours.activity(), peak_mb(ours.pid)
        # A count of zero means something only if the watch was alive and the counter can move.
        taint = {"key": "example.com/benchmark", "effect": "NoSchedule"}
        rig.client.resource("v1", "Node").patch(nodes.names[-1], {"spec": {"taints": [taint]}})
        ours.wait("a sync after a real change", lambda: ours.activity()[0] > after[0], 0.1)
    syncs, writes = after[0] - before[0], after[1] - before[1]
    say(f"heartbeats: {syncs} syncs, {writes} writes, {cost.cpu:.2f} s CPU")
    return Heartbeats(len(nodes.names), objects, syncs, writes, cost, ours.start_up, peak)


def _one_of(nodes: SimulatedNodes) -> dict[str, str]:
    return {"kubernetes.io/hostname": nodes.names[0]}


def _pace(max_parallel: int | None) -> str:
    return f"`maxParallel: {max_parallel}`" if max_parallel else "unpaced"

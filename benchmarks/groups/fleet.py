"""Whole rollouts on a small and a large fleet, and what the controller does between them."""

import time

from benchmarks.memory import peak_mb, resident_mb
from benchmarks.processes import Controller
from benchmarks.results import Fleet, Heartbeats, Rollout, SmallObject
from benchmarks.rig import Rig, say
from benchmarks.witness import Witness
from kubesandbox import SimulatedNodes

_NAME = "rollout"
# A small object is created when the large one has these shares of its Jobs.
_INTERRUPTIONS = (0.1, 0.4, 0.7)
_PROGRESS_SECONDS = 20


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

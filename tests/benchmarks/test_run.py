"""The benchmark at its tiny size. Shapes and counts are checked, and never a time."""

import pkgutil
import subprocess
import sys

import pytest

from benchmarks import groups, publish
from benchmarks.__main__ import parse
from benchmarks.processes import Contender
from benchmarks.results import GROUPS
from benchmarks.rig import BenchmarkError, Rig
from benchmarks.sizes import TINY


def published():
    return {path: path.read_bytes() for path in [publish.README, *publish.DOCS.glob("perf*")]}


@pytest.mark.timeout(900)
def test_every_group_measures_the_work_that_it_describes(tmp_path):
    before = published()
    command = [sys.executable, "-m", "benchmarks", "--size=tiny", f"--output={tmp_path}"]
    with subprocess.Popen(command, cwd=publish.DOCS.parent) as process:
        try:
            assert process.wait() == 0
        finally:
            process.terminate()

    assert published() == before
    results = publish.load(tmp_path)
    assert {path.name: path.read_text("utf-8") for path in tmp_path.iterdir()} == publish.render(
        results
    )
    assert "Not measured" not in (tmp_path / "performance.md").read_text("utf-8")

    assert {"client-go", "encoded", "typed"} <= results.client_go.sides.keys()
    assert all(each.event_cpu > 0 for (each,) in results.client_go.sides.values())
    assert all(each.memory_mb > 0 for (each,) in results.client_go.start_ups.values())

    assert {pods: each.changed for pods, (each,) in results.scale.relists.items()} == {
        pods: pods // 10 for pods in TINY.scale_pods
    }

    (mixed,), (noise,) = (results.compressed_cache.cases[name] for name in ("mixed", "random"))
    assert 2 * mixed.compressed_bytes < mixed.plain_bytes < 2 * noise.compressed_bytes

    assert 0 < results.compression.gzip_mb < results.compression.plain_mb / 2

    for (each,) in results.reconciling.runs.values():
        assert 0 < each.median_delay <= each.p99_delay

    caching = results.caching
    assert caching.json_mb * 1e6 / TINY.pods > 3000
    assert {"ours", "official", "lightkube", "kopf"} <= caching.listings.keys()
    for name, (listing,) in caching.listings.items():
        timed_out = name == "kopf" and listing.wall >= TINY.kopf_limit
        assert listing.objects == TINY.pods or timed_out
        assert min(listing.cpu, listing.wall, listing.import_cpu, listing.import_mb) > 0
    assert caching.listings["official"][0].held_mb > caching.listings["ours"][0].held_mb
    assert {name: each.events for name, (each,) in caching.events.items()} == dict.fromkeys(
        ["ours", "ours-ungathered", "official", "lightkube"], TINY.pods
    )
    assert caching.small_cache[0].objects * 10 == caching.large_cache[0].objects == TINY.pods

    assert [each.workers for each in results.queues.rates] == [1, 8]
    assert results.queues.delays.timer_threads == 1
    assert not results.queues.help_imports_kubernetes

    assert [(len(r.controller), len(r.loop)) for r in results.fan_out.races] == [(1, 1), (1, 1)]

    assert tuple(results.latency.runs) == TINY.latency_nodes
    for (run,) in results.latency.runs.values():
        assert len(run.delays) == len(TINY.job_seconds)
        assert min(*run.delays, run.bare_writes, run.finish_cpu, run.start_cpu) > 0

    rollouts = results.fleet.rollouts
    assert [(each.nodes, each.max_parallel) for each in rollouts] == [
        (nodes, pace) for nodes in TINY.fleet_nodes for pace in (None, TINY.max_parallel)
    ]
    for each in rollouts:
        assert each.status_bytes > each.largest_object_bytes
        assert each.pods_started == each.nodes
        assert min(each.peak_mb, each.start_up.cpu, each.largest_object_bytes) > 0
        assert len(each.small_objects) == (0 if each.max_parallel else 3)
    assert results.fleet.heartbeats.writes == 0

    assert [each.signal for each in results.failover.takeovers] == ["SIGTERM", "SIGKILL"]
    assert all(each.samples[0].first_write > 0 for each in results.failover.takeovers)

    assert results.churn.disconnects >= 1
    assert len(results.churn.series) >= 2
    assert all(min(each.threads, each.sockets) > 0 for each in results.churn.series)

    assert [run.seconds > 0 for (run,) in results.maintenance.quick.values()] == [True, True]
    assert results.workloads.peak_mb > 0

    assert 0 < results.contention.drains[0].refused_evictions <= TINY.guarded_pods
    assert all(each.status_writes > 0 for (each,) in results.contention.turns.values())

    assert len(results.commands.invocations) == 4
    assert all(min(each.cpu, each.peak_mb) > 0 for (each,) in results.commands.invocations.values())

    assert (results.crashes.writes, results.crashes.faults) == (1, 3)

    assert results.types.seconds[0] > 0
    assert [each.writes for each in results.settling.rounds] == [20, 40]

    operator, objects = results.whole_operator, TINY.operator_objects
    for name, (first,) in operator.first_passes.items():
        (restart,) = operator.restarts[name]
        assert first.requests["APPLY"] == 3 * objects
        assert first.requests["PUT" if name == "ours" else "PATCH"] == objects
        assert restart.requests.get("APPLY", 0) == (0 if name == "ours" else 3 * objects)
    assert [each.met for each in operator.targets() if "requests" in each.work] == [True, True]


def test_every_group_is_registered():
    assert {each.name for each in pkgutil.iter_modules(groups.__path__)} == set(GROUPS)


def test_a_contender_that_crashes_is_reported_with_its_own_error():
    with (
        Rig("tiny", None, None) as rig,
        Contender(rig, "broken", "queues:Standard") as contender,
        pytest.raises(BenchmarkError, match=r"(?s)broken: .*no attribute 'missing'"),
    ):
        contender.call("missing")


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--size=tiny"], "needs an --output"),
        (["--size=tiny", f"--output={publish.DOCS}"], "needs an --output"),
        (["--repeats=0"], "at least 1"),
        (["--only=everything"], "invalid choice"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint, capsys):
    with pytest.raises(SystemExit, match="2"):
        parse(arguments)
    assert complaint in capsys.readouterr().err

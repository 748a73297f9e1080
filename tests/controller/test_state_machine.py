"""Anything, in any order. The promises themselves are in tests/support/simulation_audit.py.

For a long search, which also shrinks what it finds, add --hypothesis-profile=thorough --timeout=0.
"""

import itertools
import math
from collections import Counter
from datetime import UTC, datetime

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from controller.cache.facts import Taint
from controller.planner.plan import plan
from tests.support.simulation import CACHES, FAULTS, Simulation, template

NAMES = ("a", "b", "c", "d")
SELECTOR = {"matchExpressions": [{"key": "out", "operator": "DoesNotExist"}]}
BROKEN_SELECTOR = {"matchExpressions": [{"key": "out", "operator": "In"}]}
SETTINGS = {
    "maxParallel": [1, 2, "50%", None],
    "maxFailed": [None, None, 0, "50%"],
    "maxRetries": [0, 1, 2],
    "startIntervalSeconds": [0, 0, 10],
    "activeDeadlineSeconds": [None, None, None, 100],
    "newNodes": ["Run", "Ignore"],
    "schedule": ["", "", "", "*/5 * * * *"],
}
EDITS = [
    *({field: value} for field, values in SETTINGS.items() for value in dict.fromkeys(values)),
    {"activeDeadlineSeconds": 0},
    {"maxParallel": "many"},
    {"nodeSelector": BROKEN_SELECTOR},
    {"jobTemplate": template("misspelt")},
]
names = st.sampled_from(NAMES)
stalls = st.sampled_from(
    [(), ("jobs",), ("pods",), ("jobs", "pods"), ("nodes",), ("owners",), ("controller",), CACHES]
)
faults = st.tuples(st.integers(0, 3), st.sampled_from(FAULTS))


class Rollout(RuleBasedStateMachine):
    sim = None

    @initialize(
        spec=st.fixed_dictionaries({key: st.sampled_from(each) for key, each in SETTINGS.items()}),
        stuck=st.sampled_from([90, 0]),
        job_ttl=st.sampled_from([None, 0, 30]),
        failing=st.sets(names, max_size=2),
        stalled=stalls,
    )
    def create(self, spec, stuck, job_ttl, failing, stalled):
        self.job = {"ttlSecondsAfterFinished": job_ttl}
        self.ids = map(str, itertools.count())
        spec |= {"nodeSelector": SELECTOR, "jobTemplate": template(job=self.job)}
        self.sim = Simulation(NAMES[:3], stuckTimeoutSeconds=stuck, **spec)
        self.sim.failing, self.sim.stalled = failing, set(stalled)

    @invariant()
    def the_controller_reacts_and_no_node_has_two_jobs(self):
        self.sim.react()
        self.sim.audit.one_at_a_time()

    @rule(picks=st.lists(st.integers(0, 5), min_size=1, max_size=6))
    def kubernetes_takes_steps(self, picks):
        for pick in picks:
            if steps := self.sim.steps():
                steps[pick % len(steps)]()

    @rule(seconds=st.sampled_from([0, 0, 1, 5, 61, 100, 300]), scripts_end=st.booleans())
    def time_passes(self, seconds, scripts_end):
        self.sim.advance(seconds, scripts_end)

    @rule(stalled=stalls)
    def caches_stall(self, stalled):
        self.sim.stalled = set(stalled)

    @rule(cache=st.sampled_from(CACHES), count=st.sampled_from([1, 2, 3, None]))
    def a_cache_moves(self, cache, count):
        if count is None:
            getattr(self.sim, cache).relist()
        self.sim.deliver(cache, count)

    @rule(fault=faults)
    def a_request_will_go_wrong(self, fault):
        self.sim.faults += [None] * fault[0] + [fault[1]]

    @rule(fields=st.sampled_from(EDITS))
    def the_spec_is_edited(self, fields):
        self.sim.edit(**fields)

    @rule(switch=st.sampled_from(["suspend", "abort", None, None]))
    def the_run_is_held_or_let_go(self, switch):
        self.sim.edit(suspend=switch == "suspend", abort=switch == "abort", nodeSelector=SELECTOR)

    @rule(how=st.sampled_from(["template", "runId", "all", "failed", "node"]), name=names)
    def another_run_is_asked_for(self, how, name):
        new = next(self.ids)
        fields = {
            "template": {"jobTemplate": template(new, self.job)},
            "runId": {"runId": new},
            "all": {"rerun": {"id": new}},
            "failed": {"rerun": {"id": new, "failedOnly": True}},
            "node": {"rerun": {"id": new, "nodes": [name]}},
        }
        self.sim.edit(**fields[how])

    @rule(pick=st.integers(0, 3), background=st.booleans())
    def someone_deletes_a_job(self, pick, background):
        store = self.sim.jobs
        if not store:
            return
        job = list(store.values())[pick % len(store)]
        if any(cached.uid == job.uid for cached in store.cache.values()):
            self.sim.delete_job(job, background)
        else:
            # The cache misses it altogether, as in a relist. If its events came after it had been
            # made again under the same name, the planner would take them for the new Job's.
            self.sim.delete_job(job, background=True)
            store.forget(job)

    @rule(name=names, trouble=st.sampled_from(["failing", "cannot_pull", "lingering", "endless"]))
    def pods_change_their_ways(self, name, trouble):
        getattr(self.sim, trouble).symmetric_difference_update({name})

    @rule(
        name=names,
        change=st.sampled_from(["new", "gone", "label", "NoSchedule", "NoExecute", "death"]),
    )
    def a_node_changes(self, name, change):
        sim, node = self.sim, self.sim.nodes.get(name)
        if node is None or change == "new":
            sim.add_node(name)
        elif change == "gone":
            sim.remove_node(name)
        elif change == "label":
            sim.change_node(name, labels={} if node.labels else {"out": "yes"})
        elif change == "death":
            sim.set_dead(name, node.unreachable_since is None)
        else:
            sim.change_node(name, taints=() if node.taints else (Taint("drain", "", change),))

    def teardown(self):
        if self.sim:
            self._changes_stop()
            self._the_run_has_ended()
            self._the_counts_are_those_of_the_nodes_one_by_one()
            self._nothing_more_would_happen()

    def _changes_stop(self):
        sim = self.sim
        sim.stalled, sim.faults, sim.endless = set(), [], set()
        if not sim.owner.spec.stuck_timeout_seconds:  # Then the controller waits for these.
            sim.cannot_pull, sim.lingering = set(), set()
            for name in list(sim.nodes):
                sim.set_dead(name, False)
        for _ in range(200):
            sim.complete()
            tick = sim.status.next_schedule_time
            between_runs = tick and sim.status.phase != "Running" and sim.timer >= tick.timestamp()
            if sim.timer == math.inf or (between_runs and not sim.backing_off):
                return
            sim.now = sim.timer
            if tick and sim.status.run > 1 and sim.status.phase == "Running":
                sim.edit(schedule="0 0 1 1 *")  # Or a run longer than the period never rests.
        raise AssertionError(f"the timers never stop: {sim.status}")

    def _the_run_has_ended(self):
        sim = self.sim
        assert sim.status.observed_generation == sim.owner.generation
        if not sim.owner.spec.suspend:
            assert sim.status.phase in ("Complete", "Failed", "Scheduled"), "the run never ends"

    def _the_counts_are_those_of_the_nodes_one_by_one(self):
        sim = self.sim
        states = Counter(sim.site(name).state for name in sim.nodes)
        states["Failed"] += sim.status.record.lost
        for state in ("Active", "Succeeded", "Failed", "Skipped"):
            assert states[state] == getattr(sim.status, state.lower()), "the counts are off"

    def _nothing_more_would_happen(self):
        sim = self.sim
        sim.restart()
        moments = [sim.now] if sim.owner.spec.schedule else [sim.now, sim.now + 10**6]
        for moment in moments:
            again = plan(sim.observe(), datetime.fromtimestamp(moment, UTC))
            assert again.status == sim.status, "a further pass changes the status"
            assert not any((again.starts, again.deletes, again.in_doubt)), "a further pass acts"


TestRollout = Rollout.TestCase
TestRollout.settings = settings(stateful_step_count=50)
if TestRollout.settings.derandomize:  # Shrinking a failure takes minutes.
    TestRollout.settings = settings(TestRollout.settings, max_examples=300, phases=[Phase.generate])

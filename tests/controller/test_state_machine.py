"""Anything, in any order. The promises themselves are in tests/support/simulation_audit.py.

For a long search, which also shrinks what it finds, add --hypothesis-profile=thorough --timeout=0.
"""

import itertools
import math

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from controller.cache.facts import Taint
from kubeclient import ServerError, UnknownKind
from tests.support.simulated_gang import GangSimulation
from tests.support.simulated_writers import FAULTS
from tests.support.simulation import CACHES, Simulation, template
from tests.support.simulation_audit import assert_equals_a_rebuild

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
TROUBLES = ("failing", "cannot_pull", "lingering", "endless", "refusing", "probed")
names = st.sampled_from(NAMES)
stalls = st.sampled_from(
    [(), ("jobs",), ("pods",), ("jobs", "pods"), ("nodes",), ("owners",), ("controller",), CACHES]
)
cleaners = st.sampled_from([None, None, "job", "pod"])
faults = st.tuples(st.integers(0, 3), st.sampled_from(FAULTS))


class Anything(RuleBasedStateMachine):
    sim, backup, simulation = None, None, Simulation

    @initialize(
        spec=st.fixed_dictionaries({key: st.sampled_from(each) for key, each in SETTINGS.items()}),
        stuck=st.sampled_from([90, 0]),
        job_ttl=st.sampled_from([None, 0, 30]),
        failing=st.sets(names, max_size=2),
        stalled=stalls,
        cleaner=cleaners,
    )
    def create(self, spec, stuck, job_ttl, failing, stalled, cleaner):
        self.job = {"ttlSecondsAfterFinished": job_ttl}
        self.ids = map(str, itertools.count())
        spec |= {"nodeSelector": SELECTOR, "jobTemplate": template(job=self.job)}
        self.sim = self.simulation(NAMES[:3], stuckTimeoutSeconds=stuck, **spec)
        self.sim.failing, self.sim.stalled, self.sim.cleaner = failing, set(stalled), cleaner
        self.sim.trapping = set(NAMES[::2])

    @invariant()
    def the_controller_reacts_and_no_node_has_two_jobs(self):
        if self.sim.react() and self.sim.handler and self.sim.handler.memory:
            assert_equals_a_rebuild(self.sim.handler.memory[1])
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
        self.sim.deliver(cache, count) if count else self.sim.relist(cache)

    @rule(fault=faults)
    def a_request_will_go_wrong(self, fault):
        self.sim.faults += [None] * fault[0] + [fault[1]]

    @rule(error=st.sampled_from([None, None, UnknownKind("no CRD"), ServerError("", code=500)]))
    def reports_fail_or_work(self, error):
        self.sim.report_error = error

    @rule(fields=st.sampled_from(EDITS))
    def the_spec_is_edited(self, fields):
        self.sim.edit(**fields)

    @rule(switch=st.sampled_from(["suspend", "abort", None, None]))
    def the_run_is_held_or_let_go(self, switch):
        self.sim.edit(suspend=switch == "suspend", abort=switch == "abort", nodeSelector=SELECTOR)

    @rule(
        how=st.sampled_from(["template", "runId", "all", "failed", "node", "command"]), name=names
    )
    def another_run_is_asked_for(self, how, name):
        new = next(self.ids)
        fields = {
            "template": {"jobTemplate": template(new, self.job)},
            "runId": {"runId": new},
            "all": {"rerun": {"id": new}},
            "failed": {"rerun": {"id": new, "failedOnly": True}},
            "node": {"rerun": {"id": new, "nodes": [name]}},
        }
        self.sim.rerun(nodes=(name,)) if how == "command" else self.sim.edit(**fields[how])

    @rule(pick=st.integers(0, 3), background=st.booleans())
    def someone_deletes_a_job(self, pick, background):
        if jobs := list(self.sim.jobs.values()):
            self.sim.delete_job(jobs[pick % len(jobs)], background)

    @rule(cleaner=cleaners)
    def a_job_cleaner_comes_or_goes(self, cleaner):
        self.sim.cleaner = cleaner

    @rule(pick=st.integers(0, 3), destroyed=st.booleans())
    def a_pod_is_evicted_or_destroys_its_node(self, pick, destroyed):
        sim = self.sim
        if pods := [pod for pod in sim.pods.values() if pod.live and pod.node in sim.nodes]:
            pod = pods[pick % len(pods)]
            sim.remove_node(pod.node) if destroyed else sim.evict(pod)

    @rule(pick=st.integers(0, 3), by_probe=st.booleans())
    def the_kubelet_cuts_a_pod_short(self, pick, by_probe):
        if pods := [p for p in self.sim.pods.values() if p.phase == "Running" and not p.deleted]:
            self.sim.cut_short(pods[pick % len(pods)], by_probe=by_probe)

    @rule(pick=st.integers(0, 3))
    def a_finished_pod_is_collected(self, pick):
        counted = {job.uid for job in self.sim.jobs.values() if job.finished}
        if pods := [pod for pod in self.sim.pods.values() if pod.job_uid in counted]:
            self.sim.pods.remove(pods[pick % len(pods)])

    @rule()
    def the_object_is_backed_up(self):
        self.backup = self.sim.back_up() if self.sim.is_at_rest else self.backup

    @rule(with_status=st.booleans(), with_jobs=st.booleans())
    def the_backup_is_restored(self, with_status, with_jobs):
        if self.backup:
            self.sim.restore(self.backup, with_status=with_status, with_jobs=with_jobs)

    @rule(replaced=st.booleans())
    def the_status_is_lost(self, replaced):
        self.sim.lose_status(replaced=replaced)

    @rule()
    def the_controller_restarts(self):
        self.sim.restart()

    @rule(name=names, trouble=st.sampled_from(TROUBLES))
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
            self.sim.clock.lead += 2  # The last results are written, and no tick comes.
            self.sim.sync()
            self.sim.audit.report_agrees()
            self._nothing_more_would_happen()

    def _changes_stop(self):
        sim = self.sim
        sim.stalled, sim.faults, sim.endless, sim.report_error = set(), [], set(), None
        sim.advance(300, scripts_end=True)  # The longest backoff of the reports.
        if not sim.owner.spec.stuck_timeout_seconds:  # Then the controller waits for these.
            sim.cannot_pull, sim.lingering = set(), set()
            for name in list(sim.nodes):
                sim.set_dead(name, False)
        for _ in range(200):
            sim.complete()
            tick = sim.status.next_schedule_time
            is_next = tick and sim.timer > tick.timestamp() - 1e-3
            between_runs = is_next and sim.status.phase != "Running"
            if sim.timer == math.inf or (between_runs and not sim.backing_off):
                return
            sim.now = sim.timer
            if tick and sim.status.run > 1 and sim.status.phase == "Running":
                sim.edit(schedule="0 0 1 1 *")  # Or a run longer than the period never rests.
        raise AssertionError(f"the timers never stop: {sim.status}")

    def _the_run_has_ended(self):
        sim = self.sim
        assert sim.status.observed_generation == sim.owner.generation
        if not (sim.owner.spec.suspend or sim.phase_and_reason[1] == "StatusLost"):
            assert sim.status.phase in ("Complete", "Failed", "Scheduled"), "the run never ends"

    def _nothing_more_would_happen(self):
        sim = self.sim
        stored, jobs, reports = sim.owner, dict(sim.jobs), sim.report_writes
        sim.restart().advance(0 if stored.spec.schedule else 10**6)
        assert sim.status == stored.status, "a restart, or time, changes the status"
        assert sim.jobs == jobs, "a restart, or time, changes the Jobs"
        assert sim.report_writes == reports, "a restart, or time, changes the reports"


class AnythingToAGang(Anything):
    simulation = GangSimulation

    @rule(jobs=st.sampled_from([math.inf, math.inf, 0, 2]), no_pods=st.sets(names, max_size=1))
    def quotas_change(self, jobs, no_pods):
        self.sim.job_quota, self.sim.no_pods = jobs, no_pods

    @rule(name=names)
    def a_member_fails(self, name):
        for pod in list(self.sim.pods.values()):
            if (pod.node, pod.phase) == (name, "Running"):
                self.sim.end_pod(pod, 1)

    @rule(is_gang=st.booleans())
    def gang_is_set_or_unset(self, is_gang):
        self.sim.edit(gang={} if is_gang else None)

    def _changes_stop(self):
        self.sim.job_quota, self.sim.no_pods = math.inf, set()
        super()._changes_stop()
        self.sim.audit.nothing_is_left()


def case_of(machine, examples):
    case = machine.TestCase
    case.settings = settings(stateful_step_count=50)
    if case.settings.derandomize:  # Shrinking a failure takes minutes.
        case.settings = settings(case.settings, max_examples=examples, phases=[Phase.generate])
    return case


TestRollout, TestGang = case_of(Anything, 300), case_of(AnythingToAGang, 150)

"""Anything, in any order, to two owners under one lock on a night when the clocks change.

The promises are in tests/support/maintenance_audit.py.
"""

import itertools
from datetime import UTC, datetime

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from api.claim import EXCLUDE_LABEL
from api.labels import approval
from api.reasons import UNSETTLED
from api.steps import Step
from controller.cache.facts import Taint
from controller.maintenance.effects.alerts import Answer
from controller.maintenance.effects.lock_waiters import LockWaiters
from tests.support.simulated_maintenance import (
    ALL_STEPS,
    AROUND,
    COMMAND,
    EVERY_STEP,
    MaintenanceSimulation,
)
from tests.support.simulated_writers import FAULTS
from tests.support.simulation import CACHES, template
from tests.support.simulation_audit import assert_equals_a_rebuild

NAMES = ("a", "b", "c", "d")
ROLE = {"role": "cp", "node-role.kubernetes.io/control-plane": ""}
LABELS = [{"zone": "east"}, {"zone": "west", **ROLE}, {"zone": "east", **ROLE}, {}]
# Ten minutes before the clocks in Berlin go forward, and back.
NIGHTS = [datetime(2026, 3, 29, 0, 50, tzinfo=UTC), datetime(2026, 10, 25, 0, 50, tzinfo=UTC)]
CONTROL_PLANE = {"name": "cp", "nodeSelector": {"matchLabels": {"role": "cp"}}, "maxParallel": 1}
SETTINGS = {
    "maintenance": [
        EVERY_STEP,
        ALL_STEPS | {"recoverTimeoutSeconds": 60, "pauseWhile": {"query": "ALERTS"}},
        AROUND | {"drain": {"timeoutSeconds": 60}},
        EVERY_STEP | {"settleSeconds": 30, "blockedBy": {"matchLabels": {"app": "db"}}},
        EVERY_STEP | {"maxUnavailable": 3},
        {"drain": {"timeoutSeconds": 60}, "reboot": {"byJob": True}, "verify": COMMAND},
    ],
    "maxParallel": [1, 2],
    "maxFailed": [None, 1, 9],
    "maxRetries": [0, 1],
    "activeDeadlineSeconds": [None, None, None, 200],
    "stages": [
        [],
        [CONTROL_PLANE],
        [{"name": "one", "nodes": 1}, {"name": "all", "approval": True}],
    ],
    "topologyKey": ["", "zone"],
    "windows": [[], [], [{"start": "02:30", "end": "02:55"}, {"start": "01:00", "end": "01:55"}]],
    "onSuccess": [None, {"labels": {"patched": "yes"}}],
}
EDITS = [{field: value} for field, values in SETTINGS.items() for value in values]
TROUBLES = (
    "protected",
    "unevictable",
    "busy",
    "bricked",
    "up_to_date",
    "broken",
    "uncheckable",
    "crashing",
)
names, owners = st.sampled_from(NAMES), st.integers(0, 1)
specs = st.fixed_dictionaries({key: st.sampled_from(each) for key, each in SETTINGS.items()})
stalls = st.sampled_from([(), (), ("jobs",), ("pods",), ("nodes",), ("owners",), ("controller",)])


class Anything(RuleBasedStateMachine):
    sims = ()

    @initialize(night=st.sampled_from(NIGHTS), first=specs, second=specs, shared=st.booleans())
    def create(self, night, first, second, shared):
        common = {"timeZone": "Europe/Berlin", "stuckTimeoutSeconds": 90}
        sim = MaintenanceSimulation((), night, **first, **common)
        for name, labels in zip(NAMES[:3], LABELS, strict=False):
            sim.add_node(name, labels)
        self.sims = [sim, MaintenanceSimulation(beside=sim, **second, **common)]
        self.world, self.ids = sim.world, map(str, itertools.count())
        self.backups, self.world.lock_waiters = {}, LockWaiters() if shared else None
        for each in self.sims:
            each.trapping = {"a", "c"}

    @invariant()
    def the_controllers_react(self):
        for sim in self.sims:
            if sim.react() and sim.exists and sim.handler and sim.handler.memory:
                assert_equals_a_rebuild(sim.handler.memory[1])
            sim.audit.check()

    @rule(owner=owners, count=st.integers(1, 40), pick=st.integers(0, 3))
    def things_take_their_course(self, owner, count, pick):
        sim = self.sims[owner]
        for _ in range(count):
            if not sim.react() and (steps := sim.steps()):
                steps[pick % len(steps)]()
            sim.audit.check()

    @rule(seconds=st.sampled_from([1, 3, 16, 100, 600, 1000]))
    def time_passes(self, seconds):
        self.sims[0].together(seconds)

    @rule(seconds=st.sampled_from([3, 16, 100]))
    def time_passes_at_once(self, seconds):
        self.world.now += seconds

    @rule(owner=owners, stalled=stalls)
    def caches_stall(self, owner, stalled):
        self.sims[owner].stalled = set(stalled)

    @rule(owner=owners, cache=st.sampled_from(CACHES), count=st.sampled_from([1, 2, None]))
    def a_cache_moves(self, owner, cache, count):
        self.sims[owner].deliver(cache, count) if count else self.sims[owner].relist(cache)

    @rule(owner=owners, after=st.integers(0, 8), fault=st.sampled_from(FAULTS))
    def a_request_will_go_wrong(self, owner, after, fault):
        self.sims[owner].faults += [None] * after + [fault]

    @rule(owner=owners)
    def the_controller_restarts(self, owner):
        self.sims[owner].restart()

    @rule(owner=owners, fields=st.sampled_from(EDITS))
    def the_spec_is_edited(self, owner, fields):
        self.sims[owner].edit(**fields)

    @rule(owner=owners, switch=st.sampled_from(["suspend", "abort", None, None]))
    def the_run_is_held_or_let_go(self, owner, switch):
        self.sims[owner].edit(suspend=switch == "suspend", abort=switch == "abort")

    @rule(owner=owners, how=st.sampled_from(["template", "runId", "failed", "node"]), name=names)
    def another_run_is_asked_for(self, owner, how, name):
        new = next(self.ids)
        fields = {
            "template": {"jobTemplate": template(new)},
            "runId": {"runId": new},
            "failed": {"rerun": {"id": new, "failedOnly": True}},
            "node": {"rerun": {"id": new, "nodes": [name]}},
        }
        self.sims[owner].edit(**fields[how])

    @rule(owner=owners)
    def the_stage_is_approved(self, owner):
        sim = self.sims[owner]
        sim.annotate(approval("all", sim.owner_uid, sim.status.run))

    @rule(owner=owners, what=st.sampled_from(["status", "replaced", "deleted"]))
    def the_object_or_its_status_goes(self, owner, what):
        sim = self.sims[owner]
        sim.delete() if what == "deleted" else sim.lose_status(replaced=what == "replaced")

    @rule(owner=owners)
    def the_object_is_backed_up(self, owner):
        if self.sims[owner].is_at_rest:
            self.backups[owner] = self.sims[owner].back_up()

    @rule(owner=owners, with_status=st.booleans(), with_jobs=st.booleans())
    def the_backup_is_restored(self, owner, with_status, with_jobs):
        if backup := self.backups.get(owner):
            self.sims[owner].restore(backup, with_status=with_status, with_jobs=with_jobs)

    @rule(owner=owners, pick=st.integers(0, 3))
    def the_kubelet_cuts_a_pod_short(self, owner, pick):
        sim = self.sims[owner]
        if pods := [pod for pod in sim.pods.values() if pod.phase == "Running" and not pod.deleted]:
            sim.cut_short(pods[pick % len(pods)])

    @rule(owner=owners, name=names, trouble=st.sampled_from(["refusing", "cannot_pull"]))
    def a_node_cannot_start_pods_or_can_again(self, owner, name, trouble):
        getattr(self.sims[owner], trouble).symmetric_difference_update({name})

    @rule(owner=owners)
    def the_nodes_that_had_their_turn_die(self, owner):
        sim = self.sims[owner]
        for name in [
            name for name in sim.nodes if self.world.boots[name] and name not in sim.claims
        ]:
            sim.set_dead(name)

    @rule(name=names)
    def an_admin_cordons_a_node(self, name):
        """By server-side apply, which takes the field over even if the node is cordoned."""
        if name in self.sims[0].nodes:
            self.sims[0].set_cordon(name, True)
            self.world.managers[name]["unschedulable"] = "kubectl"

    @rule(owner=owners, pick=st.integers(0, 3), how=st.sampled_from(["job", "background", "pod"]))
    def someone_deletes_a_job_or_evicts_a_pod(self, owner, pick, how):
        sim = self.sims[owner]
        if alive := [each for each in sim.alive() if hasattr(each, "job_uid") == (how == "pod")]:
            chosen = alive[pick % len(alive)]
            sim.evict(chosen) if how == "pod" else sim.delete_job(chosen, how == "background")

    @rule(
        owner=owners,
        cleaner=st.sampled_from([None, "job", "pod"]),
        failing=st.sets(names, max_size=1),
    )
    def jobs_change_their_ways(self, owner, cleaner, failing):
        self.sims[owner].cleaner, self.sims[owner].failing = cleaner, failing

    @rule(name=names, trouble=st.sampled_from(TROUBLES))
    def a_node_changes_its_ways(self, name, trouble):
        getattr(self.world, trouble).symmetric_difference_update({name})

    @rule(name=names, step=st.sampled_from([Step.PREPARE, Step.REBOOT_CHECK, Step.CLEANUP]))
    def a_command_changes_its_answer(self, name, step):
        self.world.exits[step].symmetric_difference_update({name})

    @rule(why=st.sampled_from(["", "", "pauseWhile returns DiskFull"]))
    def an_alert_fires_or_clears(self, why):
        self.world.alerts = Answer(why)

    @rule(
        name=names, change=st.sampled_from(["new", "gone", "taint", "death", "release", "uncordon"])
    )
    def a_node_changes(self, name, change):
        sim, node = self.sims[0], self.sims[0].nodes.get(name)
        if node is None or change == "new":
            sim.add_node(name, LABELS[NAMES.index(name)])
        elif change == "gone":
            sim.remove_node(name)
        elif change == "death":
            sim.set_dead(name, node.ready)
        elif change == "taint":
            sim.change_node(name, taints=() if node.taints else (Taint("out", "", "NoExecute"),))
        elif node.claim:
            sim.release(name) if change == "release" else sim.set_cordon(name, False)

    def teardown(self):
        if self.sims:
            self._changes_stop()
            self._every_cordon_has_a_claim_that_says_why()
            self._nothing_of_ours_is_left()
            self._both_runs_end_once_nothing_holds_them()

    def _changes_stop(self):
        self.world.busy, self.world.alerts = set(), Answer()
        for sim in self.sims:
            sim.stalled, sim.faults = set(), []
            sim.edit(windows=[], stages=[], suspend=False)
        sim.together(4000)

    def _every_cordon_has_a_claim_that_says_why(self):
        sim = self.sims[0]
        for name, node in sim.nodes.items():
            claim = node.claim
            by_admin = self.world.managers[name].get("unschedulable") == "kubectl"
            assert not node.unschedulable or by_admin or (claim and claim.step.is_cordoned), name
            assert bool(self.world.annotations[name]) == bool(claim), name
            if claim:
                assert claim.reason, f"{name} is still in {claim.step}"
                assert claim.step.is_unverified or claim.reason in UNSETTLED

    def _nothing_of_ours_is_left(self):
        nodes, events = self.sims[0].nodes, self.world.node_events
        assert not self.world.detached & nodes.keys()
        for name, node in nodes.items():
            assert node.claim or EXCLUDE_LABEL not in node.labels
            began = [step for sim in self.sims for step in sim.audit.around[node.id]]
            prepared, cleaned = began.count(Step.PREPARE), began.count(Step.CLEANUP)
            told = sum(1 for on, event in events if on == name and "Cleanup" in event.reason)
            owed = 1 if node.claim and node.claim.cleanup else 0
            assert cleaned <= sum(sim.audit.debts[node.id] for sim in self.sims), "one ran twice"
            assert prepared <= cleaned + told + owed, f"{name} had {began}"

    def _both_runs_end_once_nothing_holds_them(self):
        for _ in range(12):
            for name, node in list(self.sims[0].nodes.items()):
                if node.claim:
                    self.sims[0].release(name)
                self.sims[0].set_cordon(name, False)
                if not node.ready:
                    self.sims[0].boot(name)
            if not self.sims[0].together(1100).claims:
                break
        for sim in (each for each in self.sims if each.exists):
            has_ended = (
                sim.status.phase in ("Complete", "Failed")
                or sim.phase_and_reason[1] == "StatusLost"
            )
            assert has_ended, f"the run never ends: {sim.status}"
            stored, nodes = sim.status, dict(sim.nodes)
            assert (sim.restart().together(60).status, sim.nodes) == (stored, nodes)


TestMaintenance = Anything.TestCase
TestMaintenance.settings = settings(stateful_step_count=40)
if TestMaintenance.settings.derandomize:  # Shrinking a failure takes minutes.
    TestMaintenance.settings = settings(
        TestMaintenance.settings, max_examples=60, phases=[Phase.generate]
    )

"""The run and its nodes while a pass is being decided."""

from datetime import datetime
from functools import cached_property

from msgspec.structs import replace

from api.reasons import TEARDOWNS
from api.skip import skips_of
from controller.decision import Change, Event, Feedback
from controller.nodes.policy import Policy
from controller.nodes.progress import Progress, progress_of
from controller.nodes.table import NodeTable, Transition
from controller.run.tally import tally
from controller.store.pinned import read_pinned, settings_of
from controller.store.records import NodePhase
from controller.store.run import Run


class Draft:
    """Applies the changes that the rules return, and keeps the run and its nodes in agreement.

    Only `decide.py` sees a draft. The rules get the values that they read.
    """

    def __init__(self, run: Run, nodes: NodeTable, feedback: Feedback, now: datetime) -> None:
        """Begins by evaluating the nodes that are marked, or whose timer is due."""
        self.owner, self.spec = nodes.children.owner, nodes.children.owner.spec
        self.run, self.nodes, self.feedback, self.now = run, nodes, feedback, now
        self.invalid, self.may_start = bool(feedback.problems), feedback.lets_start(self.spec)
        self.settings, self._skips = settings_of(self.spec), skips_of(self.owner)
        self.events: list[Event] = []
        self.transitions: list[Transition] = []
        self._follow(nodes.catch_up(self._policy(), now.timestamp(), feedback.read_at))

    @cached_property
    def progress(self) -> Progress:
        return progress_of(self.spec, self.run, self.nodes.totals, self.invalid)

    def apply(self, change: Change | None) -> None:
        if change is None or change == Change(self.run):
            return None
        self.run = change.run
        self.events += change.events
        if change.reset is None:
            return self._follow(self.nodes.put(self._policy(), change.records))
        records = self.nodes.records | dict(change.reset)
        failed = {key for key, record in records.items() if record.phase is NodePhase.FAILED}
        standing = {key: each for key, each in self.run.failed_nodes.items() if key in failed}
        self.run = replace(self.run, failed_nodes=standing)
        return self._follow(self.nodes.reset(self._policy(), change.reset))

    def _follow(self, transitions: list[Transition]) -> None:
        vars(self).pop("progress", None)
        if transitions:
            totals, now = self.nodes.totals, self.now.timestamp()
            counted = tally(self.spec, self.run, totals, transitions, self.invalid, now)
            self.run = counted.run
            self.events += counted.events
            self.transitions += transitions

    def _policy(self) -> Policy:
        owner, spec, run, feedback = self.owner, self.spec, self.run, self.feedback
        pinned = read_pinned(run.pinned) if run.pinned else self.settings
        starts_nodes, is_halted = run.is_open and self.may_start, run.held or run.stopped
        # Labels that were edited along with a trigger describe the next run's work.
        is_this_runs = (spec.revision, spec.run_id) == (run.revision, run.run_id)
        return Policy(
            owner=owner.key,
            uid=owner.uid,
            spec=spec,
            pinned=pinned,
            on_success=spec.on_success if is_this_runs else None,
            placement=self.nodes.placement,
            job_ttl=None if self.invalid else owner.job_spec.get("ttlSecondsAfterFinished"),
            invalid=self.invalid,
            run=run.number,
            is_open=run.is_open,
            starts_nodes=starts_nodes,
            may_claim=bool(spec.maintenance)
            and starts_nodes
            and not is_halted
            and pinned == self.settings,
            reopens=run.ran_to_its_end and spec.reopens and not run.gang and self.may_start,
            teardown=run.outcome if run.outcome in TEARDOWNS else "",
            skipped=self._skips.of_run(run.number),
            gang_phase=run.gang_phase,
            gang_attempt=run.gang.attempt if run.gang else 0,
            base=run.base,
            revision=run.revision,
            run_id=run.run_id,
            only_from=run.only_from,
            status_lost=run.status_lost,
            control_plane_down=run.control_plane_down,
            control_plane_at_work=run.control_plane_at_work,
            caught_up=feedback.caught_up,
            may_clean_up=feedback.may_clean_up,
            process=feedback.process,
            started=feedback.started,
        )

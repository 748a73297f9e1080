"""The state of the current run: read from the status, changed while planning, written back."""

import math
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from api.types import Record
from controller.planner.snapshot import Notice, Snapshot
from controller.store import v1 as ledger
from controller.store.v1 import Entry

COMPLETE = "Complete"
NODES_FAILED = "NodesFailed"
BUDGET_EXCEEDED = "FailureBudgetExceeded"
DEADLINE_EXCEEDED = "DeadlineExceeded"
ABORTED = "Aborted"
TEMPLATE_CHANGED = "TemplateChanged"


class Run:
    def __init__(self, snapshot: Snapshot, now: datetime) -> None:
        owner = snapshot.owner
        spec, status = owner.spec, owner.status
        self.snapshot = snapshot
        self.spec = spec
        self.revision = spec.revision
        self.now = now.timestamp()
        #: Status times have whole seconds.
        self.stamp = now.replace(microsecond=0)
        # What an object is created with is no trigger.
        self.record = status.record or Record(
            revision=self.revision, run_id=spec.run_id, rerun_id=spec.rerun.id if spec.rerun else ""
        )
        self.entries = ledger.decode(self.record.nodes)
        self.number = status.run
        self.start_time = status.start_time
        self.completion_time = status.completion_time
        self.retries = status.retries
        self.last_tick = status.last_schedule_time
        self.next_tick = status.next_schedule_time
        self.failed_nodes = {each.id: each for each in status.failed_nodes or ()}
        #: The spec asks for a run that cannot begin yet, so the last outcome is out of date.
        self.held = False
        self.notices: list[Notice] = []
        self._wake = math.inf

    @property
    def is_open(self) -> bool:
        return self.number > 0 and not self.record.outcome

    @property
    def ran_to_its_end(self) -> bool:
        return self.record.outcome in (COMPLETE, NODES_FAILED)

    @property
    def may_start(self) -> bool:
        """Whether the spec lets anything begin, be it a run or a Job."""
        usable = self.snapshot.checked and not self.snapshot.invalid
        return usable and not self.spec.suspend and not self.spec.abort

    @property
    def wake(self) -> datetime | None:
        return None if self._wake == math.inf else datetime.fromtimestamp(self._wake, UTC)

    def passed(self, moment: float) -> bool:
        """Whether `moment` has come. If not, the plan asks to be made again then."""
        if moment > self.now:
            self._wake = min(self._wake, moment)
        return moment <= self.now

    def look_again(self) -> None:
        self._wake = self.now

    def note(self, **fields: Any) -> None:
        self.record = replace(self.record, **fields)

    def notify(self, reason: str, message: str, *, warning: bool = False) -> None:
        self.notices.append(Notice(warning, reason, message))

    def begin_first(self) -> None:
        """Jobs that exist already count, be they the Go controller's or restored from a backup."""
        self.number = max(1, self._highest_run_of_jobs())
        self.note(base=1, revision=self.revision)
        self.notify("RunStarted", f"Run {self.number} started")

    def begin(self, cause: str, only: Iterable[str] | None = None) -> None:
        """Begins a run, in which the nodes with the ids `only`, or all, are owed a Job again."""
        self.number = max(self.number, self._highest_run_of_jobs()) + 1
        if only is None:
            self.note(base=self.number)
        for key in list(self.entries if only is None else only):
            entry = self.entries.pop(key, None)
            if entry and entry.open_ended:
                self.entries[key] = Entry(ledger.REPLACING, run=self.number)
            elif only is not None:
                self.entries[key] = Entry(ledger.OWED, run=self.number)
        self.failed_nodes = {
            key: failure
            for key, failure in self.failed_nodes.items()
            if key in self.entries and self.entries[key].state == ledger.FAILED
        }
        self.retries = 0
        self.note(revision=self.revision, lost=0, lost_in_run=0)
        self.reopen()
        self.notify("RunStarted", f"Run {self.number} started: {cause}")

    def reopen(self) -> None:
        self.start_time, self.completion_time = self.stamp, None
        self.note(outcome="", ended_generation=0)

    def end(self, outcome: str) -> None:
        self.completion_time = self.stamp
        self.note(outcome=outcome, ended_generation=self.snapshot.owner.generation)

    def _highest_run_of_jobs(self) -> int:
        return max((job.run for job in self.snapshot.jobs), default=0)

"""Keeps one DaemonSetJob's reports up to date. Whatever goes wrong here, its run goes on."""

import math
from collections.abc import Callable, Collection
from datetime import datetime
from itertools import chain, islice

from msgspec.structs import replace

from api.status import Status
from api.types import DaemonSetJob
from controller.actions.report_control import ReportControl
from controller.actions.report_pieces import Pieces
from controller.planner.plan import Plan
from controller.planner.reports import take_report
from controller.planner.rollout import Rollout
from controller.planner.run import Event
from kubeclient import Cancelled, Forbidden, KubeError, NotFound, UnknownKind
from kuberuntime import NotLeader
from workqueue import Clock, ExponentialLimiter

# How long results are collected for one write.
_DELAY_SECONDS = 2
# In one pass, so that a large report does not hold up a teardown.
_MOST_WRITES = 10


class Reports:
    """`look_again` takes a delay in seconds."""

    def __init__(
        self,
        control: ReportControl,
        clock: Clock,
        look_again: Callable[[float], None],
        emit: Callable[[Event], None],
    ) -> None:
        self._control, self._clock, self._look_again, self._emit = control, clock, look_again, emit
        #: Why the last write failed, until one succeeds.
        self._error: KubeError | None = None
        self._warned_of = 0
        self._by_run: dict[int, Pieces] = {}
        #: The first run that keeps its report, and the one before which all are deleted.
        self._first_kept = self._deleted_before = 1
        self._ending: tuple[int, datetime | None] | None = None
        self._due = math.inf
        self._backoff = ExponentialLimiter(1, 300)

    @property
    def hold_up_cleanup(self) -> bool:
        """Not for a missing CRD or right, which is how a cluster does without reports."""
        is_off = isinstance(self._error, UnknownKind | NotFound | Forbidden)
        return self._error is not None and not is_off

    def write_before(self, planned: Plan, rollout: Rollout, stored: Status) -> Plan:
        """Writes what is due, and returns the plan without the deletes that must wait for more.

        After a failure they wait no longer: the next plan keeps the finished Jobs that it can, and
        so no start is held up.
        """
        has_ended, had_failed = self._collect(rollout, stored.run), self._error is not None
        finished = {job.node for job in planned.deletes if job.finished is not None}
        if not had_failed and (has_ended or self._unstored(finished)):
            self._due = -math.inf
        self._write_if_due(rollout.owner)
        is_live = stored.completion_time is None or rollout.run.is_open
        if self._error and is_live and self._warned_of != rollout.run.number:
            self._warned_of = rollout.run.number
            message = f"The run goes on without its report: {self._error}"
            self._emit(Event("FailedReport", message, warning=True))
        waiting = set() if had_failed and self._error else self._unstored(finished)
        if waiting or rollout.inputs.may_clean_up == self.hold_up_cleanup:
            self._look_again(0)
        return replace(planned, deletes=[job for job in planned.deletes if job.node not in waiting])

    def _unstored(self, names: Collection[str]) -> set[str]:
        """Those of these nodes whose result is in no report yet."""
        nodes = (node for report in self._by_run.values() for node in report.unstored.values())
        return {node.name for node in nodes if node.name in names} if names else set()

    def _write_if_due(self, owner: DaemonSetJob) -> None:
        if not self._is_done and self._due <= self._clock.monotonic():
            try:
                self._write(owner)
                self._error = None
            except (Cancelled, NotLeader):
                raise
            except KubeError as error:
                self._error, self._due = error, self._clock.monotonic() + self._backoff.when("")
        if self._is_done:
            self._error, self._due = None, math.inf
            self._backoff.forget("")
        else:
            if self._due == math.inf:
                self._due = self._clock.monotonic() + _DELAY_SECONDS
            self._look_again(self._due - self._clock.monotonic())

    @property
    def _is_done(self) -> bool:
        is_pruned = self._deleted_before >= self._first_kept
        return is_pruned and all(report.is_stored for report in self._by_run.values())

    def _collect(self, rollout: Rollout, stored_run: int) -> bool:
        """Returns whether a run has ended, whose records the status may be about to forget."""
        run, limit = rollout.run, max(0, rollout.spec.history_limit)
        if not rollout.inputs.problems:
            self._first_kept = min(run.number, stored_run) + 1 - limit
        ending = run.number, run.completion_time
        is_news, self._ending = ending != self._ending, ending
        news = [*rollout.earlier_runs, take_report(rollout, whole=is_news)]
        rollout.earlier_runs.clear()
        for each in news:
            if each.number not in self._by_run:
                is_new = 0 < stored_run < each.number
                self._by_run[each.number] = Pieces(each.number, is_new=is_new)
            self._by_run[each.number].add(each)
        # While writes fail, only the last two runs wait in memory.
        first = max(1, run.number + 1 - min(limit, 2))
        self._by_run = {
            number: report
            for number, report in self._by_run.items()
            if first <= number <= run.number and (number == run.number or not report.is_stored)
        }
        return len(news) > 1 or (is_news and run.completion_time is not None)

    def _write(self, owner: DaemonSetJob) -> None:
        for report in self._by_run.values():
            if not report.is_read:
                report.read(self._control.pieces(owner, report.number))
        changes = chain.from_iterable(report.changes() for report in self._by_run.values())
        for piece in islice(changes, _MOST_WRITES):
            self._control.write(owner, piece)
            self._by_run[piece.run].mark_stored(piece)
        if self._deleted_before < self._first_kept:
            self._control.delete_before(owner, self._first_kept)
            self._deleted_before = self._first_kept

"""Keeps one DaemonSetJob's reports up to date. Whatever goes wrong here, its run goes on."""

import math
from collections.abc import Collection
from datetime import datetime
from itertools import chain, islice

from api.types import DaemonSetJob
from controller.actions.report_control import ReportControl
from controller.actions.report_pieces import Pieces
from controller.planner.reports import take_report
from controller.planner.rollout import Rollout
from kubeclient import Cancelled, Forbidden, KubeError, NotFound, UnknownKind
from kuberuntime import NotLeader
from workqueue import Clock, ExponentialLimiter

# How long results are collected for one write.
_DELAY_SECONDS = 2
# In one pass, so that a large report does not hold up a teardown.
_MOST_WRITES = 10


class Reports:
    def __init__(self, control: ReportControl, clock: Clock) -> None:
        self._control, self._clock = control, clock
        #: Why the last write failed, until one succeeds.
        self.error: KubeError | None = None
        self._by_run: dict[int, Pieces] = {}
        #: The first run that keeps its report, and the one before which all are deleted.
        self._first_kept = self._deleted_before = 1
        self._ending: tuple[int, datetime | None] | None = None
        self._due = math.inf
        self._backoff = ExponentialLimiter(1, 300)

    @property
    def hold_up_cleanup(self) -> bool:
        """Not for a missing CRD or right, which is how a cluster does without reports."""
        is_off = isinstance(self.error, UnknownKind | NotFound | Forbidden)
        return self.error is not None and not is_off

    def unstored(self, names: Collection[str]) -> set[str]:
        """Those of these nodes whose result is in no report yet."""
        nodes = (node for report in self._by_run.values() for node in report.unstored.values())
        return {node.name for node in nodes if node.name in names} if names else set()

    def sync(self, rollout: Rollout, stored_run: int, to_clean_up: Collection[str]) -> float | None:
        """Writes what is due, or is about these nodes. Returns the seconds until more is due."""
        has_ended, now = self._collect(rollout, stored_run), self._clock.monotonic()
        is_urgent = not self.error and (has_ended or self.unstored(to_clean_up))
        if not self._is_done and (is_urgent or self._due <= now):
            try:
                self._write(rollout.owner)
            except KubeError as error:
                if isinstance(error, Cancelled | NotLeader):
                    raise
                self.error, self._due = error, self._clock.monotonic() + self._backoff.when("")
                return self._due - now
            self._due = now
        if self._is_done:
            self.error, self._due = None, math.inf
            self._backoff.forget("")
            return None
        if self._due == math.inf:
            self._due = now + _DELAY_SECONDS
        return self._due - now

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
        self.error = None

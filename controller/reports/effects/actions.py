"""Keeps one DaemonSetJob's reports up to date. Whatever goes wrong here, its run goes on."""

import math
from collections.abc import Collection, Sequence
from itertools import chain, islice

from msgspec.structs import replace

from api.reasons import Reason
from api.types import DaemonSetJob
from controller.decision import Decision, Event, RunReport
from controller.effects.scope import Scope
from controller.nodes.actions import EndClaim
from controller.reports.effects.control import ReportControl
from controller.reports.pieces import Pieces
from kubeclient import Cancelled, Forbidden, KubeError, NotFound, UnknownKind
from kuberuntime import NotLeader
from workqueue import ExponentialLimiter

# Results are collected for this long, for one write.
_DELAY_SECONDS = 2
# One pass makes no more writes than this, so that a large report does not hold up a teardown.
_MOST_WRITES = 10


class Reports:
    def __init__(self, control: ReportControl, scope: Scope) -> None:
        self._control, self._scope, self._clock = control, scope, scope.clock
        #: Why the last write failed, until one succeeds.
        self._error: KubeError | None = None
        self._warned_of = 0
        self._by_run: dict[int, Pieces] = {}
        #: The first run that keeps its report, and the one before which all are deleted.
        self._first_kept = self._deleted_before = 1
        self._due = math.inf
        self._backoff = ExponentialLimiter(1, 300)

    def write_before(self, decision: Decision, owner: DaemonSetJob) -> Decision:
        """Writes what is due, and returns the decision without the deletes that must wait for more.

        After a failure they wait no longer: the next pass keeps the finished Jobs that it can, and
        so no start is held up.
        """
        run, feedback, had_failed = decision.run, self._scope.feedback, self._error is not None
        self._collect(decision.reports, max(0, owner.spec.history_limit))
        ending = run.number, run.completion_time
        # The status may be about to forget the records of a run that has ended.
        has_ended = len(decision.reports) > 1 or (
            run.completion_time and ending != feedback.reported
        )
        finished = {job.node for job in decision.deletes if job.finished is not None}
        # Only its claim tells what a node's drain has moved.
        unclaimed = {each.node.name for each in decision.on_nodes if isinstance(each, EndClaim)}
        if not had_failed and (has_ended or self._unstored(finished | unclaimed)):
            self._due = -math.inf
        self._write_if_due(owner)
        is_live = feedback.stored.completion_time is None or run.is_open
        if self._error and is_live and self._warned_of != run.number:
            self._warned_of = run.number
            message = f"The run goes on without its report: {self._error}"
            self._scope.stored.emit(Event(Reason.FAILED_REPORT, message, warning=True))
        # A missing CRD or right is how a cluster does without reports.
        may_clean_up = isinstance(self._error, UnknownKind | NotFound | Forbidden | None)
        self._scope.note(may_clean_up=may_clean_up, reported=ending)
        waiting = set() if had_failed and self._error else self._unstored(finished)
        if waiting or may_clean_up != feedback.may_clean_up:
            self._scope.look_again(0)
        return replace(decision, deletes=[j for j in decision.deletes if j.node not in waiting])

    def _unstored(self, names: Collection[str]) -> set[str]:
        """Returns those of these nodes whose result is in no report yet."""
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
            self._scope.look_again(self._due - self._clock.monotonic())

    @property
    def _is_done(self) -> bool:
        is_pruned = self._deleted_before >= self._first_kept
        return is_pruned and all(report.is_stored for report in self._by_run.values())

    def _collect(self, news: Sequence[RunReport], limit: int) -> None:
        latest, stored = news[-1].number, self._scope.feedback.stored.run
        if not self._scope.feedback.problems:
            self._first_kept = min(latest, stored) + 1 - limit
        for each in news:
            if each.number not in self._by_run:
                self._by_run[each.number] = Pieces(each.number, is_new=0 < stored < each.number)
            self._by_run[each.number].add(each)
        # While writes fail, only the last two runs wait in memory.
        first = max(1, latest + 1 - min(limit, 2))
        self._by_run = {
            number: report
            for number, report in self._by_run.items()
            if first <= number <= latest and (number == latest or not report.is_stored)
        }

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

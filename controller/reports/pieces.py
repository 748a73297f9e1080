"""Cuts one run's report into pieces, and knows which of them are out of date."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

from api.reasons import Reason
from api.report import NODES_PER_PIECE, DaemonSetJobReport, NodeReport
from controller.decision import RunReport


class _Summary(NamedTuple):
    """Keeps enough of a node's entry to tell whether another is worth writing."""

    outcome: str
    attempts: int
    has_reason: bool
    has_output: bool

    @classmethod
    def of(cls, node: NodeReport) -> "_Summary":
        return cls(
            node.outcome,
            node.attempts,
            node.reason != Reason.BACKOFF_LIMIT_EXCEEDED,
            bool(node.output),
        )

    def says_more_than(self, old: "_Summary") -> bool:
        """Compares two entries. A late Pod event adds to one, and a deleted Job takes from it."""
        is_another = (self.outcome, self.attempts) != (old.outcome, old.attempts)
        return is_another or self.has_reason > old.has_reason or self.has_output > old.has_output


class _Heading(NamedTuple):
    outcome: str
    start_time: datetime | None
    completion_time: datetime | None


class Pieces:
    """Holds one run's report. Unless the run `is_new`, `read` must come before `changes`."""

    def __init__(self, number: int, *, is_new: bool) -> None:
        self.number, self.is_read = number, is_new
        self.heading: _Heading | None = None
        self.unstored: dict[str, NodeReport] = {}
        self._stored_heading: _Heading | None = None
        self._unfinished: Collection[NodeReport] = ()
        self._summaries: dict[str, _Summary] = {}
        self._pieces: dict[str, int] = {}
        self._sizes: Counter[int] = Counter()
        self._last_piece = 0

    @property
    def is_stored(self) -> bool:
        return not self.unstored and self.heading == self._stored_heading

    def add(self, news: RunReport) -> None:
        # A run that is resumed or reopened gets a new `startTime`. Its report keeps the first.
        began = (self.heading and self.heading.start_time) or news.start_time
        if (heading := _Heading(news.outcome, began, news.completion_time)) != self.heading:
            self.heading, self._unfinished = heading, news.unfinished
        if self._unfinished and news.results:  # A result can come just after the run's end.
            done = {node.id for node in news.results}
            self._unfinished = [node for node in self._unfinished if node.id not in done]
        self._add(news.results)

    def read(self, pieces: Iterable[DaemonSetJobReport]) -> None:
        for piece in pieces:
            if piece.piece == 0:
                self._stored_heading = _Heading(
                    piece.outcome, piece.start_time, piece.completion_time
                )
                if self.heading and piece.start_time:
                    self.heading = self.heading._replace(start_time=piece.start_time)
            self._summaries |= {node.id: _Summary.of(node) for node in piece.nodes}
            self._pieces |= {node.id: piece.piece for node in piece.nodes}
        self._sizes = Counter(self._pieces.values())
        self._last_piece = max(self._sizes, default=0)
        nodes, self.unstored, self.is_read = self.unstored.values(), {}, True
        self._add(nodes)

    def changes(self) -> Iterator[DaemonSetJobReport]:
        """Yields the pieces to write. Piece 0 is last, so a report with an outcome is whole."""
        if self.heading != self._stored_heading:  # Else these are not the nodes that it ended with.
            self._add(self._unfinished)
        self._unfinished = ()
        by_piece: defaultdict[int, list[NodeReport]] = defaultdict(list)
        for node in self.unstored.values():
            by_piece[self._place(node.id)].append(node)
        first = by_piece.pop(0, [])
        for number, nodes in by_piece.items():
            yield DaemonSetJobReport(run=self.number, piece=number, nodes=tuple(nodes))
        if self.heading and (first or self.heading != self._stored_heading):
            fields = self.heading._asdict()
            yield DaemonSetJobReport(run=self.number, piece=0, nodes=tuple(first), **fields)

    def mark_stored(self, piece: DaemonSetJobReport) -> None:
        for node in piece.nodes:
            self._summaries[node.id] = _Summary.of(self.unstored.pop(node.id))
        if piece.piece == 0:
            self._stored_heading = self.heading

    def _add(self, nodes: Iterable[NodeReport]) -> None:
        for node in nodes:
            waiting = self.unstored.get(node.id)
            known = _Summary.of(waiting) if waiting else self._summaries.get(node.id)
            if known is None or _Summary.of(node).says_more_than(known):
                self.unstored[node.id] = node

    def _place(self, key: str) -> int:
        if key not in self._pieces:
            if self._sizes[self._last_piece] >= NODES_PER_PIECE:
                self._last_piece += 1
            self._pieces[key] = self._last_piece
            self._sizes[self._last_piece] += 1
        return self._pieces[key]

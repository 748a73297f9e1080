"""The three views of `history`."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from rich.text import Text

from api.reasons import Reason
from api.report import NodeReport
from api.status import NodeStatus, duration
from daemonsetjob.client.history import OUTCOMES, Run
from daemonsetjob.client.snapshot import NodeRow
from daemonsetjob.render.output import Cell, line, table
from daemonsetjob.render.views import last_lines, node_table, utc, with_reasons

_GONE = "(deleted node)"
_STYLES: dict[str, str] = {
    Reason.COMPLETE: "green",
    NodeStatus.SUCCEEDED: "green",
    Reason.RUNNING: "cyan",
    Reason.SUPERSEDED: "dim",
}


def of_runs(runs: Sequence[Run]) -> list[Text]:
    """A count other than of successes and failures has a column only if a run needs it."""
    counted = [NodeStatus.SUCCEEDED, NodeStatus.FAILED]
    counted += [k for k in OUTCOMES if k not in counted and any(run.counts[k] for run in runs)]
    cells: list[list[Cell]] = [
        [str(run.run), _outcome(run), *_times(run), *(str(run.counts[k]) for k in counted)]
        for run in runs
    ]
    return table(["RUN", "OUTCOME", "STARTED", "DURATION", *map(str.upper, counted)], cells)


def of_run(key: str, run: Run, *, whole: bool, width: int | None) -> list[Text]:
    started, took = _times(run)
    counts = ", ".join(f"{run.counts[k]} {k.lower()}" for k in OUTCOMES if run.counts[k])
    rows = [
        NodeRow(
            each.name or _GONE,
            each.outcome,
            each.attempts,
            _seconds(each.start_time, each.completion_time),
            each.reason,
            each.message,
            step=each.step,
            output=each.output,
        )
        for each in run.nodes or ()
    ]
    return [
        line((key, "bold"), ": ", _outcome(run), f" (run {run.run}, started {started}, {took})"),
        line(counts or "no nodes"),
        *([Text(), *node_table(rows, whole=whole, width=width)] if rows else []),
    ]


def of_nodes(runs: Sequence[Run], *, width: int | None) -> Iterator[Text]:
    """Shows all the output that the reports have, and the workloads that were moved."""
    reports = [(run.run, each) for run in runs for each in run.nodes or ()]
    cells: list[list[Cell]] = [
        [
            str(number),
            each.name,
            _outcome(each),
            str(each.attempts or "-"),
            *_times(each),
            ": ".join(filter(None, [each.step, each.reason, each.message])),
        ]
        for number, each in reports
    ]
    headers = ["RUN", "NODE", "OUTCOME", "ATTEMPTS", "STARTED", "DURATION", "REASON"]
    header, blocks = with_reasons(headers, cells, width)
    yield from [header] if reports else []
    for (_, each), block in zip(reports, blocks, strict=True):
        moved = [line(f"  moved {name}") for name in each.moved]
        yield from block + moved + last_lines(each.output, whole=True)


def _outcome(item: Run | NodeReport) -> Cell:
    return item.outcome, _STYLES.get(item.outcome, "red")


def _times(item: Run | NodeReport) -> tuple[str, str]:
    seconds = _seconds(item.start_time, item.completion_time)
    started = utc(item.start_time) if item.start_time else "-"
    return started, "-" if seconds is None else duration(seconds)


def _seconds(start: datetime | None, end: datetime | None) -> int | None:
    return int((end - start).total_seconds()) if start and end else None

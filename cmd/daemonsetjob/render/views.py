"""Progress, snapshots and previews as lines of text."""

import textwrap
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import accumulate, chain
from typing import TypeVar

from rich.text import Text

from api.reasons import Reason
from api.report import CUT_MARK
from api.status import GangPhase, NodeStatus, Phase, duration
from daemonsetjob.client.preview import DONE, RUN, SKIP, UNSELECTED, Placement, Preview
from daemonsetjob.client.progress import Progress
from daemonsetjob.client.snapshot import NodeRow
from daemonsetjob.render.output import Cell, clean, count, line, table

Row = TypeVar("Row", NodeRow, Placement)

#: A table up to this long is shown whole. In a longer one, each group of rows is cut.
WHOLE_TABLE = 50
_GROUP_ROWS = 5
_OUTPUT_LINES = 5
_BAR_WIDTH = 30
_MOST_WORKLOADS = 20
_STYLES: dict[str, str] = {
    Phase.COMPLETE: "green",
    NodeStatus.SUCCEEDED: "green",
    NodeStatus.FAILED: "red",
    NodeStatus.LOST: "red",
    Phase.RUNNING: "cyan",
    NodeStatus.ACTIVE: "cyan",
    Phase.SUSPENDED: "yellow",
    NodeStatus.SKIPPED: "yellow",
    NodeStatus.PENDING: "dim",
    RUN: "green",
    SKIP: "yellow",
    DONE: "dim",
    UNSELECTED: "dim",
}


def headline(seen: Progress, *, timed: bool = True) -> Text:
    """`default/patch: Running (run 2, 1m5s)`."""
    details = [f"run {seen.run}"] if seen.run and seen.current else []
    if timed and seen.start_time and seen.current:
        end = seen.completion_time or datetime.now(UTC)
        details.append(duration((end - seen.start_time).total_seconds()))
    if seen.no_controller:
        details.insert(0, "no controller is at work")
    if seen.stage and seen.current:
        details.append(f"stage {seen.stage}")
    if seen.next_schedule_time:
        details.append(f"next tick {utc(seen.next_schedule_time)}")
    return line(
        (f"{seen.namespace}/{seen.name}", "bold"),
        ": ",
        (seen.phase, f"bold {_STYLES.get(seen.phase, '')}"),
        f" ({', '.join(details)})" if details else "",
    )


def tally(seen: Progress) -> Text:
    """`7/12 succeeded, 1 failed, 3 active, 1 pending`."""
    cells: list[Cell] = [f"{seen.succeeded}/{seen.desired} succeeded"]
    for number, state in (
        (seen.failed, NodeStatus.FAILED),
        (seen.active, NodeStatus.ACTIVE),
        (seen.pending, NodeStatus.PENDING),
        (seen.skipped, NodeStatus.SKIPPED),
    ):
        if number:
            cells += [", ", (f"{number} {state.lower()}", _STYLES[state])]
    if seen.lost:
        cells += [", ", (f"{seen.lost} lost", _STYLES[NodeStatus.FAILED])]
    if seen.retries:
        cells.append(", 1 retry" if seen.retries == 1 else f", {seen.retries} retries")
    return line(*cells)


def explanation(seen: Progress) -> str:
    """What the condition says, unless the counts say it all."""
    if (waiting := seen.waiting) and not seen.finished:
        return f"{waiting.reason}: {waiting.message}{_until(waiting.until)}"
    if seen.reason in (Reason.RUNNING, Reason.ALL_NODES_SUCCEEDED):
        return seen.message if seen.gang and seen.gang.phase == GangPhase.RETRYING else ""
    if seen.reason in ("NotObserved", seen.phase):
        return seen.message
    return ": ".join(filter(None, [seen.reason, seen.message]))


def summary(seen: Progress, *, width: int | None = None, explained: bool = True) -> list[Text]:
    """With a bar, given the terminal's `width`."""
    lines = [headline(seen)]
    if seen.run and seen.current:
        counts = tally(seen)
        room = min(_BAR_WIDTH, (width or 0) - 2 * _BAR_WIDTH + 10)
        lines.append(Text("  ").join([_bar(seen, room), counts]) if room >= 10 else counts)
    if explained and (why := explanation(seen)):
        style = "red" if seen.phase == Phase.FAILED else ""
        lines += _wrapped(why, width, style=style) if width else [line((why, style))]
    return lines


def one_line(seen: Progress) -> Text:
    """For a log. It holds no clock, so it changes only when the run does."""
    parts = [headline(seen, timed=False)]
    if seen.run and seen.current:
        parts.append(tally(seen))
    if not seen.finished and (why := explanation(seen)):
        parts.append(line(why))
    return Text(": ").join(parts)


def _bar(seen: Progress, width: int) -> Text:
    """The glyphs differ as well as the colours. A single failure in thousands still shows."""
    if not seen.desired:
        return line(("░" * width, "dim"))
    numbers = [seen.succeeded, seen.failed, seen.active, seen.pending]
    cells = [max(1, number * width // seen.desired) if number else 0 for number in numbers]
    cells[cells.index(max(cells))] += width - sum(cells)
    looks = (("█", "green"), ("▓", "red"), ("▒", "cyan"), ("░", "dim"))
    return line(*((glyph * size, style) for (glyph, style), size in zip(looks, cells, strict=True)))


def node_table(
    rows: Sequence[NodeRow],
    *,
    whole: bool = False,
    room: int | None = None,
    width: int | None = None,
) -> list[Text]:
    """Given `room`, it takes no more lines than that, and the most urgent rows get them."""
    shown = list(rows[: max(0, room)] if room is not None else rows)
    if room is None and not whole:
        shown = _fold(rows, lambda row: (row.state, row.troubled), lambda row: row.troubled)
    staged, stepped = any(row.stage for row in rows), any(row.step for row in rows)
    cells: list[list[Cell]] = [
        [
            row.node,
            *([row.stage or "-"] if staged else []),
            (row.state, "yellow" if _is_stuck(row) else _STYLES.get(row.state, "")),
            *([row.step or "-"] if stepped else []),
            str(row.attempts or "-"),
            "-" if row.seconds is None else duration(row.seconds),
            _why(row) + _until(row.until),
        ]
        for row in shown
    ]
    first = ["NODE", *["STAGE"] * staged, "STATE", *["STEP"] * stepped]
    header, blocks = with_reasons([*first, "ATTEMPTS", "DURATION", "REASON"], cells, width)
    if room is None:
        for row, block in zip(shown, blocks, strict=True):
            block += last_lines(row.output, whole=whole)
    elif 1 + sum(map(len, blocks)) > room or len(shown) < len(rows):
        fitting = sum(used <= room - 2 for used in accumulate(map(len, blocks)))
        shown, blocks = shown[:fitting], blocks[:fitting]
    lines = [header, *chain.from_iterable(blocks)] if shown else []
    hint = " (--all lists them)" if room is None else ""
    return lines + _left_out(rows, shown, lambda row: row.state, hint)


def with_reasons(
    headers: Sequence[str], cells: Sequence[Sequence[Cell]], width: int | None
) -> tuple[Text, list[list[Text]]]:
    """A table's header, and the lines of each row.

    The last column is the reason. Unless all of them fit in `width`, each goes under its row.
    """
    header, *lines = table(headers, cells)
    if width is None or all(each.cell_len <= width for each in (header, *lines)):
        return header, [[each] for each in lines]
    header, *lines = table(headers[:-1], [row[:-1] for row in cells])
    reasons = [_wrapped(line(row[-1]).plain, width, indent="  ") for row in cells]
    return header, [[each, *reason] for each, reason in zip(lines, reasons, strict=True)]


def last_lines(output: str, *, whole: bool) -> list[Text]:
    """Behind a bar, so that none can pass for a row."""
    texts = output.rstrip("\n").split("\n") if output else []
    if not whole and len(texts) > _OUTPUT_LINES:
        texts = [CUT_MARK, *texts[-_OUTPUT_LINES:]]
    return [line(("  | ", "dim"), text) for text in texts]


def _wrapped(text: str, width: int, *, indent: str = "", style: str = "") -> list[Text]:
    parts = textwrap.wrap(clean(text), max(1, width - len(indent)), break_on_hyphens=False)
    return [line(indent, (part, style)) for part in parts]


def node_line(row: NodeRow) -> Text:
    attempt = f" (attempt {row.attempts})" if row.attempts > 1 else ""
    why, state = _why(row), row.step if row.step and row.state == NodeStatus.ACTIVE else row.state
    details = attempt, f": {why}" if why else "", _until(row.until)
    return line(f"{row.node}: ", (state, _STYLES[row.state]), *details)


def list_table(items: Sequence[tuple[Progress, datetime]], *, namespaces: bool) -> list[Text]:
    """Each item has its time of creation."""
    now = datetime.now(UTC)
    headers = ["NAME", "PHASE", "RUN", "SUCCEEDED", "FAILED", "ACTIVE", "SKIPPED", "AGE"]
    cells: list[list[Cell]] = [
        [
            *[seen.namespace] * namespaces,
            seen.name,
            (seen.phase, _STYLES.get(seen.phase, "")),
            str(seen.run or "-"),
            f"{seen.succeeded}/{seen.desired}",
            *map(str, (seen.failed, seen.active, seen.skipped)),
            _age((now - created).total_seconds()),
        ]
        for seen, created in items
    ]
    return table(["NAMESPACE"] * namespaces + headers, cells)


def _age(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def preview_lines(preview: Preview, *, whole: bool) -> list[Text]:
    rows = preview.nodes
    running = sum(row.action == RUN for row in rows)
    terms = [f"{running} of {count(len(rows), 'node')} would get a Job"]
    ranked = any(row.rank is not None for row in rows)
    if ranked:
        terms.append("all at once")
    if preview.max_parallel is not None and running:
        terms.append(f"{preview.max_parallel} at a time")
    if preview.max_failed is not None and running:
        terms.append(f"stopping after {count(preview.max_failed + 1, 'failure')}")
    if preview.held_by and running:
        terms.append(
            "at each tick"
            if preview.held_by == "spec.schedule"
            else f"once {preview.held_by} is off"
        )
    lines = [line((f"{preview.namespace}/{preview.name}", "bold"), ": ", ", ".join(terms))]
    lines += [line(text) for text in _order(preview) if running]
    shown = list(rows)
    if not whole:
        shown = _fold(
            rows,
            lambda row: (row.action, row.reason, row.stage, row.domain),
            lambda row: row.action == SKIP or (row.action == RUN and bool(row.reason)),
        )
    staged, zoned = any(row.stage for row in rows), any(row.domain for row in rows)
    cells: list[list[Cell]] = [
        [
            row.node,
            *([row.stage or "-"] if staged else []),
            *([row.domain or "-"] if zoned else []),
            *(["-" if row.rank is None else str(row.rank)] if ranked else []),
            (row.action, _STYLES[row.action]),
            _why(row),
        ]
        for row in shown
    ]
    if cells:
        first = ["NODE", *["STAGE"] * staged, *["DOMAIN"] * zoned, *["RANK"] * ranked]
        lines += [Text(), *table([*first, "PLAN", "REASON"], cells)]
    lines += _left_out(rows, shown, lambda row: row.action, " (--all lists them)")
    return lines + _drain_lines(rows, whole=whole)


def _drain_lines(rows: Sequence[Placement], *, whole: bool) -> list[Text]:
    """Lists what the drains would do to workloads, with those that would go down first."""
    cells: list[list[Cell]] = []
    cells += [[r.node, ("No ready Pod", "red"), each] for r in rows for each in r.unavailable]
    cells += [[r.node, ("Waited for", "yellow"), each] for r in rows for each in r.jobs]
    cells += [[r.node, "Replaced first", each] for r in rows for each in r.replaced_first]
    shown = cells if whole else cells[:_MOST_WORKLOADS]
    more = (
        [line(f"and {len(cells) - len(shown)} more (--all lists them)")] if shown != cells else []
    )
    return [Text(), *table(["NODE", "IN ITS DRAIN", "WORKLOAD"], shown), *more] if cells else []


def _order(preview: Preview) -> Iterator[str]:
    if preview.steps:
        yield f"Steps: {', '.join(preview.steps)}"
    if preview.approvals:
        yield f"Stages that wait for approval: {', '.join(preview.approvals)}"
    if preview.next_window:
        yield f"The next window opens at {utc(preview.next_window)}"


def utc(moment: datetime) -> str:
    return f"{moment:%Y-%m-%dT%H:%M:%SZ}"


def _until(moment: datetime | None) -> str:
    return f" (until {utc(moment)})" if moment else ""


def _is_stuck(row: NodeRow) -> bool:
    return row.troubled and row.state != NodeStatus.FAILED


def _why(row: NodeRow | Placement) -> str:
    return ": ".join(filter(None, [row.reason, row.message]))


def _fold(
    rows: Sequence[Row], group: Callable[[Row], object], urgent: Callable[[Row], bool]
) -> list[Row]:
    if len(rows) <= WHOLE_TABLE:
        return list(rows)
    seen: Counter[object] = Counter()
    shown = []
    for row in rows:
        seen[group(row)] += 1
        if seen[group(row)] <= (WHOLE_TABLE // 2 if urgent(row) else _GROUP_ROWS):
            shown.append(row)
    return shown


def _left_out(
    rows: Sequence[Row], shown: Sequence[Row], kind: Callable[[Row], str], hint: str
) -> list[Text]:
    hidden = Counter(map(kind, rows)) - Counter(map(kind, shown))
    kinds = ", ".join(f"{number} more {name}" for name, number in hidden.items())
    return [line((f"... and {kinds}{hint}", "dim"))] if hidden else []

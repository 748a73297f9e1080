"""Follows a DaemonSetJob on the screen: redrawn in a terminal, a line a change in a pipe."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from datetime import UTC, datetime

import msgspec
from msgspec.structs import replace
from rich.console import Console
from rich.live import Live
from rich.text import Text

from api.status import Phase, duration
from api.steps import Step
from api.types import read
from daemonsetjob._errors import ExitCode, Failure
from daemonsetjob._signals import Interruption, interruptible
from daemonsetjob.client.presence import Presence
from daemonsetjob.client.progress import Awaited, Progress
from daemonsetjob.client.snapshot import NodeRow, Observer, Snapshot, active_rows, status_snapshot
from daemonsetjob.client.tracker import Tracker
from daemonsetjob.render import views
from daemonsetjob.render.output import Format, console, print_document, print_lines
from daemonsetjob.render.unattended import warn_unattended
from kubeclient import Client, Object

_POLL_SECONDS = 0.1
_FRAME_SECONDS = 0.25
_STALE_SECONDS = 2.0
# In a pipe, the least time between two lines that differ only in their counts.
_TALLY_SECONDS = 2.0


class Screen:
    """Shows nothing: for a command whose output is a document."""

    def show(self, snapshot: Snapshot) -> None:
        pass


class _Redrawn(Screen):
    def __init__(self, live: Live, footer: Callable[[], str]) -> None:
        self._live, self._footer = live, footer

    def show(self, snapshot: Snapshot) -> None:
        width, height = self._live.console.size
        lines = views.summary(snapshot.progress, width=width)
        if footer := self._footer():
            lines.append(Text(footer))
        if snapshot.nodes:
            room = height - len(lines) - 2
            lines += [Text(), *views.node_table(snapshot.nodes, room=room, width=width)]
        frame = Text("\n", no_wrap=True, overflow="ellipsis").join(lines)
        self._live.update(frame, refresh=True)


class _Logged(Screen):
    """In a large fleet, only the nodes in trouble or in maintenance get lines of their own."""

    def __init__(
        self, every_node: bool, shown: Snapshot | None, stderr: bool, footer: Callable[[], str]
    ) -> None:
        self._every_node, self._stderr, self._footer = every_node, stderr, footer
        self._summary = views.one_line(shown.progress) if shown else Text()
        self._phase, self._quiet_until = "", 0.0
        self._rows = {row.node: _without_times(row) for row in shown.nodes} if shown else {}

    def show(self, snapshot: Snapshot) -> None:
        lines = []
        for row in snapshot.nodes:
            if self._rows.get(row.node) != (steady := _without_times(row)):
                self._rows[row.node] = steady
                if self._every_node or row.troubled or row.step or row.attempts > 1:
                    lines.append(views.node_line(row))
        summary, phase = views.one_line(snapshot.progress), snapshot.progress.phase
        due = phase != self._phase or time.monotonic() >= self._quiet_until
        if due and summary != self._summary:
            self._summary, self._phase = summary, phase
            self._quiet_until = time.monotonic() + _TALLY_SECONDS
            lines += [summary, Text(footer)] if (footer := self._footer()) else [summary]
        print_lines(lines, stderr=self._stderr)


def _without_times(row: NodeRow) -> NodeRow:
    """Returns the part of a row whose change is worth another line."""
    # In these steps, the message names the workload that is waited for.
    message = row.message if row.step in (Step.DRAIN, Step.SETTLE) else ""
    reason = row.reason if row.troubled else ""
    return NodeRow(
        row.node, row.state, row.attempts, None, reason, message, row.stage, row.step, row.until
    )


@contextmanager
def screen(
    *,
    every_node: bool = False,
    shown: Snapshot | None = None,
    stderr: bool = False,
    footer: Callable[[], str] = str,
) -> Iterator[Screen]:
    """A terminal is left as it was found. `shown` is what a pipe has already been told."""
    out = console(stderr=stderr)
    if is_live(out):
        # Warnings go above the display, if standard error is on the screen too.
        shared = console(stderr=True).is_terminal
        with Live(console=out, auto_refresh=False, transient=True, redirect_stderr=shared) as live:
            yield _Redrawn(live, footer)
    else:
        yield _Logged(every_node, shown, stderr, footer)


def is_live(out: Console) -> bool:
    return out.is_terminal and not out.is_dumb_terminal


def terminal_width() -> int | None:
    out = console()
    return out.width if is_live(out) else None


def print_snapshot(snapshot: Snapshot, *, whole: bool = False) -> None:
    lines = views.summary(snapshot.progress, width=terminal_width())
    if snapshot.nodes:
        lines += [Text(), *views.node_table(snapshot.nodes, whole=whole, width=terminal_width())]
    print_lines(lines)


class Pace:
    """Keeps drawing to a small share of the time, however large the fleet."""

    def __init__(self) -> None:
        self._next = 0.0

    @property
    def due(self) -> bool:
        return time.monotonic() >= self._next

    @contextmanager
    def frame(self) -> Iterator[None]:
        began = time.monotonic()
        yield
        ended = time.monotonic()
        cost = ended - began
        # A twentieth of the time while that keeps the display fresh, and never over a sixth.
        self._next = ended + max(_FRAME_SECONDS, min(20 * cost, _STALE_SECONDS), 5 * cost)


class Attendance:
    """Follows whether a controller is at work on one object, and warns when none is."""

    def __init__(self, client: Client) -> None:
        self._presence = Presence(client)
        self._evidence = ""

    def mark(self, obj: Object, seen: Progress) -> Progress:
        """Returns `seen` with the evidence that no controller is at work, if there is any."""
        evidence = self._presence.absence(obj)
        if evidence and not self._evidence:
            warn_unattended({obj.key: evidence}, "its status may be out of date")
        self._evidence = evidence
        return replace(seen, no_controller=evidence)

    def mark_snapshot(self, obj: Object, snapshot: Snapshot) -> Snapshot:
        return replace(snapshot, progress=self.mark(obj, snapshot.progress))


def await_run(
    client: Client,
    obj: Object,
    display: Screen,
    stop: Interruption,
    *,
    timeout: float | None,
    next_run: bool = False,
    observer: Observer | None = None,
) -> tuple[Object, Progress]:
    """Returns the last state seen: finished, unless the time ran out."""
    deadline = None if timeout is None else time.monotonic() + timeout
    owner = read(obj)
    awaited, pace = Awaited(owner, datetime.now(UTC), next_run=next_run), Pace()
    attendance = Attendance(client)
    with Tracker(client, obj) as tracker:
        while not (seen := awaited.progress(owner)).finished:
            stop.check()
            if tracker.deleted:
                raise Failure(f"{obj.key} was deleted before it finished")
            seen = attendance.mark(tracker.latest, seen)  # A slow server must not slow the pace.
            if pace.due:
                with pace.frame():
                    now = datetime.now(UTC)
                    brief = Snapshot(seen, active_rows(seen))
                    snapshot = observer.snapshot(owner, now) if observer else brief
                    display.show(attendance.mark_snapshot(tracker.latest, snapshot))
            if deadline is not None and time.monotonic() >= deadline:
                break
            if tracker.step(_POLL_SECONDS):
                owner = read(tracker.latest)
        return tracker.latest, seen


def conclude(seen: Progress, timeout: float | None, *, strict: bool = False) -> None:
    """Ends the command with the code for this outcome."""
    key, why = f"{seen.namespace}/{seen.name}", views.explanation(seen)
    if seen.phase == Phase.FAILED:
        raise Failure(f"{key} failed: {why}", ExitCode.FAILED)
    if not seen.finished:
        message = f"{key} is still {seen.phase} after {duration(timeout or 0)}"
        why = "no controller is at work" if seen.no_controller else why
        raise Failure(f"{message}: {why}" if why else message, ExitCode.TIMED_OUT)
    if not seen.succeeded:
        hint = "" if seen.skipped or seen.lost else "; no node matches its nodeSelector"
        raise Failure(f"{key} succeeded on no node: {why}{hint}", ExitCode.FAILED)
    if strict and (seen.skipped or seen.lost):
        raise Failure(f"{key} did not run on every node: {why}", ExitCode.FAILED)


def wait_and_conclude(
    client: Client,
    obj: Object,
    *,
    timeout: float | None,
    output: Format | None,
    next_run: bool = False,
    strict: bool = False,
) -> None:
    with interruptible() as stop, nullcontext(Screen()) if output else screen() as display:
        last, seen = await_run(client, obj, display, stop, timeout=timeout, next_run=next_run)
    if output:
        print_document(document(seen), output)
    elif seen.finished or is_live(console()):
        # Why it failed or is not done yet is for the error to say.
        is_success = seen.phase == Phase.COMPLETE and seen.succeeded > 0
        lines = views.summary(seen, width=terminal_width(), explained=is_success)
        failures = status_snapshot(read(last)).nodes if seen.failed and seen.current else []
        print_lines(lines + [views.node_line(row) for row in failures])
    conclude(seen, timeout, strict=strict)


def document(seen: Progress, nodes: list[NodeRow] | None = None) -> dict[str, object]:
    """What `-o` prints."""
    fields: dict[str, object] = msgspec.to_builtins(seen)
    fields["failedNodes"] = [
        {"name": each.name, "reason": each.reason, "message": each.message}
        for each in seen.failed_nodes
    ]
    fields["activeNodes"] = [
        {key: value for key, value in each.items() if key != "id"}
        for each in msgspec.to_builtins(seen.active_nodes)
    ]
    return fields if nodes is None else fields | {"nodes": msgspec.to_builtins(nodes)}

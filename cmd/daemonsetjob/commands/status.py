"""The work of `status`, once and with `--watch`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

from api.status import NodeStatus
from api.types import DaemonSetJob, read
from daemonsetjob._signals import Interruption
from daemonsetjob.client.history import present_results
from daemonsetjob.client.snapshot import Snapshot, observing, status_snapshot
from daemonsetjob.client.tracker import Tracker
from daemonsetjob.render import views
from daemonsetjob.render.live import (
    Attendance,
    Pace,
    Screen,
    document,
    is_live,
    print_snapshot,
    screen,
)
from daemonsetjob.render.output import Format, console, note, print_document, say
from kubeclient import Client, Forbidden, Object

_POLL_SECONDS = 0.05


class _Documents(Screen):
    """A document for each change, other than of the clock."""

    def __init__(self, form: Format) -> None:
        self._form = form
        self._last: Snapshot | None = None

    def show(self, snapshot: Snapshot) -> None:
        steady = replace(snapshot, nodes=[replace(row, seconds=None) for row in snapshot.nodes])
        if steady != self._last:
            if self._last is not None and self._form is Format.YAML:
                say("---")
            print_document(document(snapshot.progress, snapshot.nodes), self._form)
            self._last = steady


def show_status(
    client: Client,
    obj: Object,
    stop: Interruption,
    *,
    output: Format | None,
    whole: bool,
    watch: bool,
) -> None:
    with _snapshots(client, read(obj), stop) as observed, ExitStack() as stack:
        snapshot_of = _with_reported_output(client, observed)
        attendance = Attendance(client)
        snapshot = attendance.mark_snapshot(obj, snapshot_of(read(obj)))
        if output:
            display: Screen = _Documents(output)
            display.show(snapshot)
        elif not (watch and is_live(console())):
            print_snapshot(snapshot, whole=whole)
        if not watch:
            return
        if not output:
            if is_live(console()):
                # As it was at the end.
                stack.callback(lambda: print_snapshot(snapshot, whole=whole))
            every_node = whole or len(snapshot.nodes) <= views.WHOLE_TABLE
            display = stack.enter_context(screen(every_node=every_node, shown=snapshot))
        tracker, pace = stack.enter_context(Tracker(client, obj)), Pace()
        while not tracker.deleted:
            stop.check()
            tracker.step(_POLL_SECONDS)
            if pace.due or tracker.deleted:
                with pace.frame():
                    latest = tracker.latest
                    snapshot = attendance.mark_snapshot(latest, snapshot_of(read(latest)))
                    display.show(snapshot)
    note(f"{obj.key} was deleted")


@contextmanager
def _snapshots(
    client: Client, owner: DaemonSetJob, stop: Interruption
) -> Iterator[Callable[[DaemonSetJob], Snapshot]]:
    with ExitStack() as stack:
        try:
            observer = stack.enter_context(observing(client, owner))
        except Forbidden as error:
            note(f"warning: showing only the failed nodes: {error}", "yellow")
            observer = None
        if observer is None:
            yield status_snapshot
        else:
            observer.wait_for_sync(stop.check)
            yield lambda latest: observer.snapshot(latest, datetime.now(UTC))


def _with_reported_output(
    client: Client, snapshot_of: Callable[[DaemonSetJob], Snapshot]
) -> Callable[[DaemonSetJob], Snapshot]:
    """For the failed nodes whose Pods are gone. The reports are read once for each run."""
    outputs: dict[int, dict[str, str]] = {}

    def completed(owner: DaemonSetJob) -> Snapshot:
        snapshot, run = snapshot_of(owner), owner.status.run
        lacking = {
            r.node
            for r in snapshot.nodes
            if r.state == NodeStatus.FAILED and not (r.pod or r.output)
        }
        if lacking and run not in outputs:
            outputs[run] = {n: each.output for n, each in present_results(client, owner).items()}
        rows = [
            replace(row, output=outputs[run].get(row.node, "")) if row.node in lacking else row
            for row in snapshot.nodes
        ]
        return replace(snapshot, nodes=rows)

    return completed

"""The work of `status`, once and with `--watch`."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from msgspec.structs import replace

from api.types import DaemonSetJob, read
from daemonsetjob._signals import Interruption
from daemonsetjob.client.report import Report, reporting, status_report
from daemonsetjob.client.tracker import Tracker
from daemonsetjob.render import views
from daemonsetjob.render.live import Pace, Screen, document, is_live, print_report, screen
from daemonsetjob.render.output import Format, console, note, print_document, say
from kubeclient import Client, Forbidden, Object

_POLL_SECONDS = 0.05


class _Documents(Screen):
    """A document for each change, other than of the clock."""

    def __init__(self, form: Format) -> None:
        self._form = form
        self._last: Report | None = None

    def show(self, report: Report) -> None:
        gist = replace(report, nodes=[replace(row, seconds=None) for row in report.nodes])
        if gist != self._last:
            if self._last is not None and self._form is Format.YAML:
                say("---")
            print_document(document(report.progress, report.nodes), self._form)
            self._last = gist


def show_status(
    client: Client,
    obj: Object,
    stop: Interruption,
    *,
    output: Format | None,
    whole: bool,
    watch: bool,
) -> None:
    with _reports(client, read(obj), stop) as report_on, ExitStack() as stack:
        report = report_on(read(obj))
        if output:
            display: Screen = _Documents(output)
            display.show(report)
        elif not (watch and is_live(console())):
            print_report(report, whole=whole)
        if not watch:
            return
        if not output:
            if is_live(console()):
                stack.callback(lambda: print_report(report, whole=whole))  # As it was at the end.
            every_node = whole or len(report.nodes) <= views.WHOLE_TABLE
            display = stack.enter_context(screen(every_node=every_node, shown=report))
        tracker, pace = stack.enter_context(Tracker(client, obj)), Pace()
        while not tracker.deleted:
            stop.check()
            tracker.step(_POLL_SECONDS)
            if pace.due or tracker.deleted:
                with pace.frame():
                    report = report_on(read(tracker.latest))
                    display.show(report)
    note(f"{obj.key} was deleted")


@contextmanager
def _reports(
    client: Client, owner: DaemonSetJob, stop: Interruption
) -> Iterator[Callable[[DaemonSetJob], Report]]:
    with ExitStack() as stack:
        try:
            reporter = stack.enter_context(reporting(client, owner))
        except Forbidden as error:
            note(f"warning: showing only the failed nodes: {error}", "yellow")
            reporter = None
        if reporter is None:
            yield status_report
        else:
            reporter.wait_for_sync(stop.check)
            yield lambda latest: reporter.report(latest, datetime.now(UTC))

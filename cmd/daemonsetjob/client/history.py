"""Reads a DaemonSetJob's reports: the runs that they tell of, and each node's present result."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

import msgspec

from api.labels import OWNER_UID_LABEL, RUN_LABEL
from api.reasons import Reason
from api.report import REPORT_KIND, DaemonSetJobReport, NodeReport
from api.status import NodeStatus, Status
from api.types import DaemonSetJob
from controller.explain import NodePhase, decode
from daemonsetjob.client.lookup import CommandError, find_node
from kubeclient import Client, Forbidden, KubeError, NotFound, UnknownKind

#: Failures come first.
OUTCOMES = (
    NodeStatus.FAILED,
    NodeStatus.LOST,
    NodeStatus.ACTIVE,
    NodeStatus.PENDING,
    NodeStatus.SKIPPED,
    NodeStatus.SUCCEEDED,
)

_INSTALL = "daemonsetjob crd | kubectl apply --server-side -f -"
_PAGE_SIZE = 20  # A piece can be near 1 MiB.


class Run(msgspec.Struct, rename="camel", kw_only=True):
    run: int
    #: As in the report, or Running, or Unknown if the piece that holds it is missing.
    outcome: str = "Unknown"
    start_time: datetime | None = None
    completion_time: datetime | None = None
    #: How many nodes have each outcome.
    counts: Counter[str] = msgspec.field(default_factory=Counter)
    #: Only those that were asked for.
    nodes: list[NodeReport] | msgspec.UnsetType = msgspec.UNSET


def read_history(
    client: Client, owner: DaemonSetJob, number: int | None, nodes: Sequence[str]
) -> tuple[list[Run], list[str]]:
    """The runs, oldest first, and warnings. They have their nodes, given a `number` or `nodes`."""
    runs: dict[int, Run] = {}
    pieces: defaultdict[int, set[int]] = defaultdict(set)
    found: defaultdict[int, list[NodeReport]] = defaultdict(list)
    for piece in _explained_pieces(client, owner):
        run = runs.setdefault(piece.run, Run(run=piece.run))
        pieces[piece.run].add(piece.piece)
        if piece.piece == 0:
            run.outcome = piece.outcome or Reason.RUNNING
            run.start_time, run.completion_time = piece.start_time, piece.completion_time
        run.counts.update(each.outcome for each in piece.nodes)
        if piece.run == number or (nodes and number is None):
            found[piece.run] += [each for each in piece.nodes if each.name in nodes or not nodes]
    _require_reports(owner, sorted(runs), number)

    chosen = [runs[each] for each in sorted(runs) if number in (None, each)]
    warnings = [
        f"the report on run {run.run} lacks some nodes, since a piece of it is missing"
        for run in chosen
        if max(pieces[run.run]) >= len(pieces[run.run]) or _is_short(run, owner.status)
    ]
    if runs and number is None and owner.status.run not in runs:
        warnings.append(f"run {owner.status.run} has no report yet, or it was deleted")
    for run in chosen if number or nodes else ():
        run.nodes = sorted(found[run.run], key=_urgency)
    reported = {each.name for reports in found.values() for each in reports}
    for node in (each for each in nodes if each not in reported):
        with suppress(Forbidden):
            find_node(client, node)
        warnings.append(f"{node} is not in {f'run {number}' if number else 'any report'}")
    return chosen, warnings


def present_results(client: Client, owner: DaemonSetJob) -> dict[str, NodeReport]:
    """By node name, the reports on the results that the status holds, as far as there are any.

    After a rerun of some nodes, those of the others are in an earlier run's report.
    """
    status = owner.status
    if status.record is None:
        return {}
    records = decode(status.record)
    named = {each.id for each in status.failed_nodes or ()}
    phases: dict[str, NodePhase] = {
        NodeStatus.SUCCEEDED: NodePhase.SUCCEEDED,
        NodeStatus.FAILED: NodePhase.FAILED,
    }

    def is_present(report: NodeReport, run: int) -> bool:
        if (record := records.get(report.id)) is None:  # Its node is gone.
            return report.outcome == NodeStatus.FAILED and report.id in named
        return record.phase is phases.get(report.outcome) and run >= record.run

    latest: dict[str, tuple[int, NodeReport]] = {}
    with suppress(KubeError):
        for piece in _pieces(client, owner, f"{RUN_LABEL}>{status.record.base - 1}"):
            for each in piece.nodes:
                is_later = each.name not in latest or piece.run >= latest[each.name][0]
                if is_later and is_present(each, piece.run):
                    latest[each.name] = piece.run, each
    return {name: report for name, (_, report) in latest.items()}


def _pieces(client: Client, owner: DaemonSetJob, *terms: str) -> Iterator[DaemonSetJobReport]:
    selector = ",".join([f"{OWNER_UID_LABEL}={owner.uid}", *terms])
    reports = client.resource(DaemonSetJobReport).untyped
    for page in reports.pages(owner.namespace, label_selector=selector, page_size=_PAGE_SIZE):
        yield from (each.view(DaemonSetJobReport) for each in page)


def _explained_pieces(client: Client, owner: DaemonSetJob) -> Iterator[DaemonSetJobReport]:
    try:
        yield from _pieces(client, owner)
    except (UnknownKind, NotFound):
        raise CommandError(
            f"the cluster has no {REPORT_KIND} CRD, so runs leave no history; run: {_INSTALL}"
        ) from None
    except Forbidden as error:
        raise CommandError(f"history needs the right to list the reports: {error}") from None


def _require_reports(owner: DaemonSetJob, kept: list[int], number: int | None) -> None:
    limit = owner.spec.history_limit
    if not kept and not limit:
        raise CommandError(f"{owner.key} keeps no reports; raise its spec.historyLimit, which is 0")
    if not kept and owner.status.run:
        raise CommandError(
            f"{owner.key} has no reports: the first is not written yet, they were deleted, or "
            f"the controller cannot write them. See its log; the CRD comes from: {_INSTALL}"
        )
    if number and number not in kept:
        others = f"there are {', '.join(map(str, kept))}" if kept else "it has not run yet"
        raise CommandError(f"no report on run {number}; {others}, and spec.historyLimit is {limit}")


def _is_short(run: Run, status: Status) -> bool:
    """A missing last piece leaves no gap, but the status counts the latest run of all nodes."""
    counted = status.record and status.run == status.record.base == run.run
    if not (counted and run.completion_time and run.completion_time == status.completion_time):
        return False
    return (
        run.counts[NodeStatus.SUCCEEDED] + run.counts[NodeStatus.FAILED]
        < status.succeeded + status.failed
    )


def _urgency(report: NodeReport) -> tuple[int, str]:
    return OUTCOMES.index(report.outcome) if report.outcome in OUTCOMES else 0, report.name

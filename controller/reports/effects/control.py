"""Single requests about DaemonSetJobReports."""

from collections.abc import Iterator

import msgspec

from api import labels
from api.report import REPORT_KIND, DaemonSetJobReport
from api.types import DaemonSetJob
from controller.effects.control import QUICK_SECONDS, Control
from kubeclient import NotFound, Object, Resource

_PAGE_SIZE = 20


class ReportControl(Control):
    def pieces(self, owner: DaemonSetJob, run: int) -> Iterator[DaemonSetJobReport]:
        return map(DaemonSetJobReport.from_object, self._list(owner, _selector(owner, f"={run}")))

    def write(self, owner: DaemonSetJob, piece: DaemonSetJobReport) -> None:
        """Keeps the stored piece's other nodes."""
        name, api = labels.report_name(owner.name, owner.uid, piece.run, piece.piece), self._reports
        try:
            stored = api.get(name, owner.namespace, timeout=QUICK_SECONDS, cancel=self._cancel)
        except NotFound:
            stored = None
        body = msgspec.to_builtins(piece)
        nodes = [*((stored and stored.get("nodes")) or ()), *body.get("nodes", ())]
        body["nodes"] = list({node.get("id"): node for node in nodes}.values())
        if stored:
            body["metadata"] = stored["metadata"]
        else:
            marks = {
                labels.OWNER_LABEL: labels.owner_label(owner.name),
                labels.OWNER_UID_LABEL: owner.uid,
                labels.RUN_LABEL: str(piece.run),
            }
            owners = [owner.reference]
            body["metadata"] = {"name": name, "labels": marks, "ownerReferences": owners}
        write = api.update if stored else api.create
        write(body, owner.namespace, timeout=QUICK_SECONDS, cancel=self._cancel)

    def delete_before(self, owner: DaemonSetJob, run: int) -> None:
        """Looks first, so that a restart writes nothing."""
        selector = _selector(owner, f"<{run}")
        if next(self._list(owner, selector, metadata_only=True), None):
            self._reports.delete_collection(
                owner.namespace, label_selector=selector, timeout=QUICK_SECONDS, cancel=self._cancel
            )

    def _list(
        self, owner: DaemonSetJob, selector: str, *, metadata_only: bool = False
    ) -> Iterator[Object]:
        for page in self._reports.pages(
            owner.namespace,
            label_selector=selector,
            metadata_only=metadata_only,
            page_size=_PAGE_SIZE,
            timeout=QUICK_SECONDS,
            cancel=self._cancel,
        ):
            yield from page

    @property
    def _reports(self) -> Resource:
        return self._resource(labels.API_VERSION, REPORT_KIND)


def _selector(owner: DaemonSetJob, runs: str) -> str:
    return f"{labels.OWNER_UID_LABEL}={owner.uid},{labels.RUN_LABEL}{runs}"

"""Notes when the server shows each write of a controller."""

import time
from collections import defaultdict
from contextlib import ExitStack
from typing import NamedTuple, Self

from msgspec import Struct

from api import API_VERSION, KIND
from api.report import REPORT_KIND
from benchmarks.rig import BenchmarkError, Rig
from informers import InformerFactory
from kubeclient import Object


class Sighting(NamedTuple):
    time: float
    # Comparable between kinds only because the sandbox keeps them all in one etcd.
    version: int


class _Status(Struct):
    phase: str = ""
    succeeded: int = 0


class _WithStatus(Struct):
    status: _Status


def sighting(obj: Object) -> Sighting:
    return Sighting(time.monotonic(), int(obj.resource_version))


class Witness(ExitStack):
    """Watches one namespace. The mappings are by the name of the DaemonSetJob."""

    def __init__(self, rig: Rig, namespace: str) -> None:
        super().__init__()
        self._rig = rig
        self.jobs: defaultdict[str, list[Sighting]] = defaultdict(list)
        self.updates: defaultdict[str, list[Sighting]] = defaultdict(list)
        self.largest_bytes: defaultdict[str, int] = defaultdict(int)
        #: The sizes of all versions, added up.
        self.status_bytes: defaultdict[str, int] = defaultdict(int)
        self.report_bytes: defaultdict[str, int] = defaultdict(int)
        self.statuses: defaultdict[str, _Status] = defaultdict(_Status)
        self.factory = InformerFactory(rig.client, gather=0.01)
        jobs = self.factory.informer("batch/v1", "Job", namespace=namespace, metadata_only=True)
        jobs.add_handler(on_add=self._on_job)
        owners = self.factory.informer(API_VERSION, KIND, namespace=namespace, managed_fields=True)
        owners.add_handler(on_add=self._on_owner, on_update=lambda _, new: self._on_owner(new))
        reports = self.factory.informer(
            API_VERSION, REPORT_KIND, namespace=namespace, managed_fields=True
        )
        reports.add_handler(on_add=self._on_report, on_update=lambda _, new: self._on_report(new))

    def __enter__(self) -> Self:
        with ExitStack() as on_error:
            on_error.enter_context(self.factory).start()
            self.factory.wait_for_sync(self._rig.size.patience)
            self.push(on_error.pop_all())
        return self

    def is_complete(self, name: str) -> bool:
        phase = self.statuses[name].phase
        if phase == "Failed":
            raise BenchmarkError(f"the {KIND} {name} failed")
        return phase == "Complete"

    def _on_job(self, job: Object) -> None:
        self.jobs[job.owner_references[0].name].append(sighting(job))

    def _on_report(self, report: Object) -> None:
        self.report_bytes[report.owner_references[0].name] += len(report.to_json())

    def _on_owner(self, owner: Object) -> None:
        name, size = owner.name, len(owner.to_json())
        self.status_bytes[name] += size
        self.updates[name].append(sighting(owner))
        self.largest_bytes[name] = max(self.largest_bytes[name], size)
        self.statuses[name] = owner.view(_WithStatus).status

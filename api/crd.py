"""The CustomResourceDefinitions, generated from the structs. The chart has tested copies."""

from typing import Annotated, Any

import yaml

from api.labels import API_VERSION, CRD_ANNOTATIONS, KIND
from api.report import DaemonSetJobReport
from api.spec import SPEC_RULES, Spec
from api.status import Status
from kubeclient import Column, Rule, TypedObject, crd_for, custom_resource, schema

# A controller that writes version 1 would ignore these fields. It stores a status before it acts.
_NO_OLDER_CONTROLLER = Rule(
    "!(has(self.spec.maintenance) || has(self.spec.stages) || has(self.spec.topologyKey) "
    "|| has(self.spec.windows) || has(self.spec.onSuccess) || has(self.spec.gang)) "
    "|| !has(self.status.record) || self.status.record.version > 1 "
    "|| self.status.observedGeneration == oldSelf.status.observedGeneration",
    "this controller is too old for maintenance, stages, topologyKey, windows, onSuccess and gang",
    field_path=".status.record",
)


@custom_resource(
    API_VERSION,
    kind=KIND,
    plural="daemonsetjobs",
    short_names=["dsj"],
    annotations=CRD_ANNOTATIONS,
    rules=[_NO_OLDER_CONTROLLER],
    columns=[
        Column("Phase", ".status.phase"),
        Column("Desired", ".status.desired"),
        Column("Active", ".status.active"),
        Column("Succeeded", ".status.succeeded"),
        Column("Failed", ".status.failed"),
        Column("Pending", ".status.pending", priority=1),
        Column("Skipped", ".status.skipped", priority=1),
        Column("Run", ".status.run", priority=1),
        Column("Schedule", ".spec.schedule", priority=1),
        Column("Stage", ".status.stage", priority=1),
        Column("Waiting", ".status.waiting.reason", priority=1),
        Column("Duration", ".status.runningDuration"),
        Column("Age", ".metadata.creationTimestamp"),
    ],
)
class _Stored(TypedObject):
    """Runs one Job on every matching node."""

    spec: Annotated[Spec, schema(defaults=False, required=["jobTemplate"], rules=SPEC_RULES)]
    # Without the default, kstatus takes an object that no controller has seen for finished.
    status: Annotated[Status, schema(defaults=False, default={"observedGeneration": -1})] = Status()


def definitions() -> list[dict[str, Any]]:
    """Returns the CRD of the DaemonSetJob, and then that of the report."""
    return [crd_for(_Stored), crd_for(DaemonSetJobReport)]


def crd_yaml() -> str:
    return yaml.safe_dump(crd_for(_Stored), sort_keys=False, width=100)


def report_crd_yaml() -> str:
    """Begins with `---`, so that it can follow the other."""
    crd = crd_for(DaemonSetJobReport)
    return yaml.safe_dump(crd, sort_keys=False, width=100, explicit_start=True)

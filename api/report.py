"""A DaemonSetJobReport: what a run did on each node. Docstrings here are the CRD's descriptions."""

from datetime import datetime
from typing import Annotated

from api.fields import Struct, doc
from api.labels import API_VERSION, CRD_ANNOTATIONS
from kubeclient import Column, TypedObject, custom_resource, schema

REPORT_KIND = "DaemonSetJobReport"

# With these limits a piece stays under 1 MiB, even if JSON escapes every character.
NODES_PER_PIECE = 50
LONGEST_MESSAGE = 300
LONGEST_OUTPUT = 2048
#: The names of the moved workloads take this many characters together. None needs an escape.
LONGEST_MOVED = 4000
#: Stands where the beginning of a longer output was.
CUT_MARK = "[...]"


class NodeReport(Struct, frozen=True, omit_defaults=True):
    name: Annotated[str, doc("Empty for a deleted node whose name is no longer known.")] = ""
    outcome: Annotated[
        str, doc("Succeeded, Failed or Lost. Once the run is over, Skipped, Pending or Active too.")
    ] = ""
    reason: str = ""
    message: str = ""
    exit_code: Annotated[int | None, doc("Unset if no script is known to have exited.")] = None
    attempts: int = 0
    step: Annotated[str, doc("The step of maintenance that it failed in.")] = ""
    start_time: Annotated[datetime | None, doc("That of its last attempt.")] = None
    completion_time: datetime | None = None
    output: Annotated[str, doc("The end of the container's termination message.")] = ""
    moved: Annotated[
        tuple[str, ...], doc("The workloads that its drain moved."), schema(defaults=False)
    ] = ()
    id: Annotated[str, doc("Tells two machines of one name apart.")] = ""


@custom_resource(
    API_VERSION,
    kind=REPORT_KIND,
    plural="daemonsetjobreports",
    short_names=["dsjr"],
    annotations=CRD_ANNOTATIONS,
    columns=[
        Column("Run", ".run"),
        Column("Piece", ".piece"),
        Column("Outcome", ".outcome"),
        Column("Age", ".metadata.creationTimestamp"),
    ],
)
class DaemonSetJobReport(TypedObject, omit_defaults=True):
    """One piece of the report on a run of a DaemonSetJob. Piece 0 has the run's own fields."""

    run: int
    piece: int
    outcome: Annotated[
        str,
        doc("Complete, Superseded, or why the run failed. Unset while it is under way."),
        schema(defaults=False),
    ] = ""
    start_time: datetime | None = None
    completion_time: datetime | None = None
    nodes: Annotated[
        tuple[NodeReport, ...],
        doc("After a rerun of some nodes, the others are left out."),
        schema(defaults=False),
    ] = ()

"""What is remembered of a run, apart from its nodes."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import astuple, replace

from api.reasons import Reason
from api.status import RECORD_VERSION, FailedNode, GangPhase, GangStatus, Record, Status

_NATURAL_ENDS = (Reason.COMPLETE, Reason.NODES_FAILED, Reason.NODES_SKIPPED, Reason.NODES_LOST)


def without_nodes(record: Record) -> Record:
    """Drops the nodes, which are all that differs between the format's versions."""
    return replace(record, version=RECORD_VERSION, nodes="")


class Run(Record, frozen=True):
    """Holds `status.record` without its nodes, and the status's fields that are not derived."""

    number: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    retries: int = 0
    last_tick: datetime | None = None
    #: The earliest tick that was neither run nor dropped.
    next_tick: datetime | None = None
    gang: GangStatus | None = None
    #: The failures that the status names, by node id.
    failed_nodes: Mapping[str, FailedNode] = {}

    # The rest is not stored. A new process works it out again.
    #: No pass has decided on it since it was loaded.
    is_loaded: bool = False
    #: The spec asks for a run that cannot begin yet, so the last outcome is out of date.
    held: bool = False
    #: It will start no more nodes, as when the failure budget is exceeded.
    stopped: bool = False
    #: A control-plane node that is down, and not by this run's doing.
    control_plane_down: str = ""
    #: The control-plane nodes that are in maintenance.
    control_plane_at_work: frozenset[str] = frozenset()
    #: The latest end among the nodes' results.
    last_finish: float = 0.0
    #: How the stages were occupied when the nodes were last assigned to them.
    occupancy: object = None

    @classmethod
    def stored_in(cls, status: Status, record: Record) -> "Run":
        return replace(
            cls(*astuple(without_nodes(record))),
            number=status.run,
            start_time=status.start_time,
            completion_time=status.completion_time,
            retries=status.retries,
            last_tick=status.last_schedule_time,
            next_tick=status.next_schedule_time,
            gang=status.gang,
            failed_nodes={each.id: each for each in status.failed_nodes or ()},
        )

    @property
    def record(self) -> Record:
        return Record(*astuple(self)[: len(Record.__struct_fields__)])

    @property
    def gang_phase(self) -> GangPhase | None:
        return self.gang.phase if self.gang else None

    @property
    def is_open(self) -> bool:
        return self.number > 0 and not self.outcome

    @property
    def ran_to_its_end(self) -> bool:
        return self.outcome in _NATURAL_ENDS

    @property
    def status_lost(self) -> bool:
        """Stays true however a run ends, until every node has succeeded or all are run again."""
        return self.returns_to == Reason.STATUS_LOST

    def opened(self, now: datetime) -> "Run":
        """Returns the run as one that begins, or goes on after it had ended."""
        run = replace(self, outcome="", ended_generation=0, only_from=0, returns_to="")
        return replace(run, start_time=now.replace(microsecond=0), completion_time=None)

    def without_status(self) -> "Run":
        """Returns the run as one that starts only the nodes which a later rerun names."""
        return replace(self, only_from=self.number + 1, returns_to=Reason.STATUS_LOST)

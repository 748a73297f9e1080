"""The state of a run, apart from its nodes."""

import math
from collections.abc import Sequence
from datetime import datetime

import msgspec

from api.reasons import Reason
from api.report import NodeReport
from api.status import RECORD_VERSION, GangObjects, GangPhase, GangStatus, Record, Status, Waiting
from controller.cache.facts import Trigger


def without_nodes(record: Record) -> Record:
    """Only the nodes differ between the format's versions."""
    return msgspec.structs.replace(record, version=RECORD_VERSION, nodes="")


class Run(Record, frozen=True):
    """`status.record` without its nodes, and the fields of the status that are not derived."""

    number: int = 0
    start_time: datetime | None = None
    completion_time: datetime | None = None
    retries: int = 0
    last_tick: datetime | None = None
    #: The earliest tick that was neither run nor dropped.
    next_tick: datetime | None = None
    #: The spec asks for a run that cannot begin yet, so the last outcome is out of date.
    held: bool = False
    #: It will start no more nodes, as when the failure budget is exceeded.
    stopped: bool = False
    #: A control-plane node that is down, and not by this run's doing.
    control_plane_down: str = ""
    gang: GangStatus | None = None

    @classmethod
    def stored_in(cls, status: Status, record: Record) -> "Run":
        return msgspec.structs.replace(
            cls(*msgspec.structs.astuple(without_nodes(record))),
            number=status.run,
            start_time=status.start_time,
            completion_time=status.completion_time,
            retries=status.retries,
            last_tick=status.last_schedule_time,
            next_tick=status.next_schedule_time,
            gang=status.gang,
        )

    @property
    def record(self) -> Record:
        return Record(*msgspec.structs.astuple(self)[: len(Record.__struct_fields__)])

    @property
    def trigger(self) -> Trigger:
        tick = int(self.last_tick.timestamp()) if self.last_tick else 0
        return Trigger(self.base, self.run_id, self.rerun_id, tick)

    @property
    def gang_phase(self) -> GangPhase | None:
        return self.gang.phase if self.gang else None

    @property
    def is_open(self) -> bool:
        return self.number > 0 and not self.outcome

    @property
    def ran_to_its_end(self) -> bool:
        return self.outcome in (
            Reason.COMPLETE,
            Reason.NODES_FAILED,
            Reason.NODES_SKIPPED,
            Reason.NODES_LOST,
        )

    @property
    def status_lost(self) -> bool:
        """It stays so, however a run ends, until every node has succeeded or all are run again."""
        return self.returns_to == Reason.STATUS_LOST


class Denial(msgspec.Struct, frozen=True):
    """The server's refusal of a node's Job or Pod, which asking again at once would not change."""

    node: str
    run: int
    attempt: int
    reason: str
    message: str


class Inputs(msgspec.Struct, frozen=True):
    """What only this process knows."""

    #: Why the spec is invalid.
    problems: str = ""
    #: Whether the template has had its dry run.
    checked: bool = True
    #: False from reading a status that this process did not write, until a live read.
    caught_up: bool = True
    #: When the last live read that has ended began. Infinity where the caches are new.
    read_at: float = math.inf
    #: Tells this process's starts from those of the one before it. Zero if it starts nothing.
    process: int = 0
    #: The server's last refusal of a create or a dry run, and the seconds until it is asked again.
    refusal: str = ""
    retry_in: float = 0.0
    #: When a create last succeeded.
    last_create: datetime | None = None
    #: The seconds until the status may be written for the sake of an action.
    write_in: float = 0.0
    #: Whether the object's namespace may change Nodes.
    allowed: bool = True
    #: Whether nodes may begin their maintenance in this pass, or else why the last try failed.
    has_lock: bool = False
    no_lock: Waiting | None = None
    #: When this process began to sync the object.
    started: float = 0.0
    #: False while finished Jobs must stay, because their reports cannot be written.
    may_clean_up: bool = True
    # For a gang: what keeps an attempt from beginning, what ends one, and what is cleaned up.
    gang_obstacle: str = ""
    denials: tuple[Denial, ...] = ()
    removed_objects: frozenset[GangObjects] = frozenset()


class Event(msgspec.Struct, frozen=True):
    reason: str
    message: str
    warning: bool = False


class RunReport(msgspec.Struct, frozen=True):
    number: int
    outcome: str
    start_time: datetime | None
    completion_time: datetime | None
    results: Sequence[NodeReport]
    #: Of a run that is over, the nodes that have no result.
    unfinished: Sequence[NodeReport]

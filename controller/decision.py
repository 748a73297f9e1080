"""What goes into a pass, what its rules hand back, and what comes out of it."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

import msgspec

from api.reasons import Reason
from api.report import NodeReport
from api.spec import Spec
from api.status import GangObjects, Status, Waiting
from controller.cache.facts import JobFacts
from controller.nodes.actions import NodeAction, Resume, Start
from controller.store.records import NodeRecord
from controller.store.run import Run


class Rejection(NamedTuple):
    """Says that the server rejects a node's Job or Pod, and would do so again at once."""

    node: str
    run: int
    attempt: int
    reason: Reason
    message: str


class Feedback(msgspec.Struct, frozen=True):
    """Holds this process's settings, and what its requests have shown that no watch does."""

    #: Tells this process's starts from those of the one before it. Zero if it starts nothing.
    process: int = 0
    #: When this process began to sync the object.
    started: float = 0.0
    #: Whether the object's namespace may change Nodes, and whether it is deleted if invalid.
    allowed: bool = True
    remove_invalid: bool = False

    #: Why the spec is invalid, and whether its template has had its dry run.
    problems: str = ""
    checked: bool = True
    #: The stored status, without `record.nodes`.
    stored: Status = Status()
    #: The seconds until the status may be written for the sake of an action.
    write_in: float = 0.0

    #: False from reading a status that this process did not write, until a live read.
    caught_up: bool = True
    #: When the last live read that has ended began. Infinity where the caches are new.
    read_at: float = math.inf
    #: For a restored status, the Jobs that Events tell of since. None if the Events cannot tell.
    later_jobs: Sequence[str] | None = ()

    #: The last error of a create or a dry run, and the seconds until the server is asked again.
    error: str = ""
    retry_in: float = 0.0
    rejected_job: Rejection | None = None
    #: When a create last succeeded.
    last_create: datetime | None = None

    #: Whether nodes may begin their maintenance in this pass, or else why the last try failed.
    has_lock: bool = False
    no_lock: Waiting | None = None

    #: The attempt of a gang that the CRD and the rights were checked for, and what was missing.
    gang_checked: object = None
    gang_lacks: str = ""
    rejected_pod: Rejection | None = None
    removed_objects: frozenset[GangObjects] = frozenset()

    #: False while finished Jobs must stay, because their reports cannot be written.
    may_clean_up: bool = True
    #: The number and the completion time of the run that the reports last heard of.
    reported: tuple[int, datetime | None] | None = None

    def lets_start(self, spec: Spec) -> bool:
        """Says whether this spec lets anything begin, be it a run or a Job."""
        return self.checked and not (self.problems or spec.suspend or spec.abort)


class Event(NamedTuple):
    reason: str
    message: str
    warning: bool = False
    #: It is also sent to `--notify-url`.
    notifies: bool = False


class Change(NamedTuple):
    """Holds what a rule has decided. `Draft.apply` applies it."""

    run: Run
    events: Sequence[Event] = ()
    #: New records, by node name.
    records: Mapping[str, NodeRecord] = {}
    #: New records that replace results, by node id. Every node is then evaluated again.
    reset: Mapping[str, NodeRecord] | None = None


class Hold(NamedTuple):
    """Holds a gate's answer: how many nodes may start, and why no more."""

    reason: Reason
    #: How many of the nodes next in line may start all the same.
    room: float = 0
    #: When to look again. None if only an event can change the answer.
    until: float | None = None
    #: Only a hold with a message is shown in `status.waiting`.
    message: str = ""


class RunReport(NamedTuple):
    number: int
    outcome: str
    start_time: datetime | None
    completion_time: datetime | None
    results: Sequence[NodeReport]
    #: The nodes that have no result, if the run has just ended.
    unfinished: Sequence[NodeReport]


class Decision(msgspec.Struct, frozen=True):
    """Lists the writes of one pass. The reports go first, then the status, then the rest."""

    run: Run
    status: Status
    events: Sequence[Event]
    #: The news of any run that the pass has superseded, and then of the present one.
    reports: Sequence[RunReport]
    #: When the decision will differ even if nothing happens.
    wake: float | None

    starts: Sequence[Start]
    resumes: Sequence[Resume]
    deletes: Sequence[JobFacts]
    adopts: Sequence[JobFacts]
    on_nodes: Sequence[NodeAction]
    #: The objects of a gang's attempts that are over.
    removes: Sequence[GangObjects]
    #: The DaemonSetJob itself is to be deleted.
    deletes_owner: bool

    needs_live_read: bool
    #: The first and the last of the nodes that would begin their maintenance, given the lock.
    await_lock: Sequence[str]
    #: The gate that keeps a ready node waiting.
    held_by: Reason | None

    @property
    def acts(self) -> bool:
        on_jobs = self.starts or self.resumes or self.deletes
        return bool(on_jobs or self.on_nodes or self.removes or self.deletes_owner)

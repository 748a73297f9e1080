"""What the planner is given, and what it answers."""

from collections.abc import Collection, Sequence
from datetime import datetime

import msgspec

from api.types import DaemonSetJob, Status
from controller.cache.facts import JobFacts, NodeFacts, PodFacts
from controller.planner.eligibility import Survey


class Snapshot(msgspec.Struct, frozen=True):
    owner: DaemonSetJob
    survey: Survey
    #: The owner's Jobs. One whose delete was sent counts as deleted.
    jobs: Sequence[JobFacts] = ()
    #: Their live and failed Pods, including those of Jobs that are gone.
    pods: Sequence[PodFacts] = ()
    #: The nodes with a Job or a live Pod that the caches do not show yet.
    in_flight: Collection[str] = ()
    #: Whether `in_flight` is complete, by uncached reads. Else it has only the expected creates.
    verified: bool = False
    #: When this process last saw a create succeed.
    last_create: datetime | None = None
    #: Why the spec is invalid.
    invalid: str = ""
    #: Whether the template has passed its dry run.
    checked: bool = True
    #: The server's last refusal of a create or a dry run, if nothing has succeeded since.
    refusal: str = ""


class Start(msgspec.Struct, frozen=True):
    node: NodeFacts
    run: int
    attempt: int


class Notice(msgspec.Struct, frozen=True):
    """An Event."""

    warning: bool
    reason: str
    message: str


class Plan(msgspec.Struct, frozen=True):
    """`status` must be stored before any of the rest is done."""

    status: Status
    starts: Sequence[Start]
    deletes: Sequence[JobFacts]
    notices: Sequence[Notice]
    #: The owner's own TTL has passed.
    expired: bool
    #: When the plan will differ even if nothing changes.
    wake: datetime | None
    #: The record names a Job that the caches do not account for. This plan is safe, but neither
    #: starts a Job nor completes the run. One made from a `verified` snapshot will.
    in_doubt: bool

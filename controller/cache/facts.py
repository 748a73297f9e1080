"""The little that the controller keeps of Nodes, Jobs and Pods. Times are epoch seconds.

Facts hold no resourceVersion, so an update that changes nothing here compares equal.
"""

from collections.abc import Collection, Mapping
from enum import StrEnum
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from api.claim import Claim
from api.steps import Step

_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


class PodPhase(StrEnum):
    PENDING = "Pending"
    RUNNING = "Running"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    UNKNOWN = "Unknown"


class Taint(msgspec.Struct, frozen=True, gc=False):
    key: str = ""
    value: str = ""
    effect: str = ""


class NodeFacts(msgspec.Struct, frozen=True, gc=False):
    name: str
    uid: str
    #: The short form of the UID that the status stores.
    id: str
    created: float = 0.0
    labels: Mapping[str, str] = {}
    taints: tuple[Taint, ...] = ()
    unreachable_since: float | None = None
    #: None while it is not `Ready`.
    ready_since: float | None = 0.0
    boot_id: str = ""
    unschedulable: bool = False
    claim: Claim | None = None
    address: str = ""

    @property
    def ready(self) -> bool:
        return self.ready_since is not None

    def is_claimed_by(self, owner_key: str) -> bool:
        return self.claim is not None and self.claim.owner == owner_key

    @property
    def is_in_maintenance(self) -> bool:
        """Says whether some DaemonSetJob is taking it through the steps."""
        return self.claim is not None and not self.claim.reason

    @property
    def is_control_plane(self) -> bool:
        return any(label in self.labels for label in _CONTROL_PLANE_LABELS)


class Trigger(msgspec.Struct, frozen=True, gc=False):
    """Says what a Job was started for. It stands in for the status if that is lost."""

    base: int
    run_id: str = ""
    rerun_id: str = ""
    tick: int = 0


class SuccessRule(msgspec.Struct, frozen=True, gc=False, rename="camel"):
    """Holds a rule of a Job's `successPolicy`. The server has checked its form."""

    #: Such as "0,2-4".
    succeeded_indexes: str = ""
    succeeded_count: int = 0

    def is_met_by(self, indexes: Collection[int]) -> bool:
        if not self.succeeded_indexes:
            return len(indexes) >= self.succeeded_count
        ends = (each.split("-") for each in self.succeeded_indexes.split(","))
        spans = [range(int(each[0]), int(each[-1]) + 1) for each in ends]
        found = sum(1 for index in indexes for span in spans if index in span)
        return found >= (self.succeeded_count or sum(map(len, spans)))


class _Child(msgspec.Struct, frozen=True, gc=False, kw_only=True):
    name: str
    uid: str
    node: str
    created: float
    namespace: str = ""
    #: The value of the owner's label.
    label: str = ""
    #: When its deletion was asked for, and when it left the server.
    deleted: float | None = None
    gone: float | None = None
    #: A relist found it gone, so it may have done anything since this state.
    missed: bool = False


class JobFacts(_Child, frozen=True, kw_only=True):
    #: The controlling owner; both empty for an orphan.
    owner_uid: str = ""
    owner_key: str = ""
    #: Kept for orphans alone, which a selector must match.
    labels: Mapping[str, str] | None = None
    #: These three are empty on a Job of the Go controller, and the last on one of version 1.
    node_id: str = ""
    revision: str = ""
    trigger: Trigger | None = None
    run: int = 1
    attempt: int = 1
    step: Step | None = None
    #: Of a step: it is suspended until the status has recorded it.
    unrecorded: bool = False
    #: In a gang: one more than its rank, and how many members there are.
    member: int = 0
    gang_size: int = 0
    completions: int = 1
    success_rules: tuple[SuccessRule, ...] = ()
    had_pod: bool = False
    #: While it is between two Pods: the longest that the Job controller waits to make the next.
    pod_backoff: int = 0
    finished: float | None = None
    succeeded: bool = False
    reason: str = ""
    message: str = ""
    #: When a create returned it, for as long as the watch has not shown it.
    expected: float | None = None

    @property
    def running(self) -> bool:
        return self.finished is None and self.deleted is None

    def after(self, old: Self) -> Self:
        """Keeps an earlier result or deletion, since no later event takes one back.

        But a Job that comes back was not deleted. It left the watch while it lacked our label.
        """
        deleted = self.deleted if old.gone and not self.gone else old.deleted or self.deleted
        if old.finished is not None and self.finished is None:
            return replace(old, deleted=deleted, gone=self.gone)
        return replace(self, deleted=deleted, unrecorded=self.unrecorded and old.unrecorded)


class Disruption(NamedTuple):
    """Says what cut a Pod short."""

    reason: str
    message: str
    exit_code: int = 0


class PodFacts(_Child, frozen=True, kw_only=True):
    job_uid: str = ""
    #: Only in an Indexed Job.
    index: int | None = None
    phase: str = PodPhase.PENDING
    #: Whether the kubelet has reported on it, and so was alive after it was made.
    accepted: bool = False
    #: Whether any container has run, init containers included.
    began: bool = False
    #: Since when a pending Pod has had no container running.
    idle_since: float | None = None
    #: When it ended by itself. A script may exit with 0 on SIGTERM, so a deleted Pod never does.
    finished: float | None = None
    #: The start of a successful script that the kubelet may have stopped, as for a failed probe.
    #: Only an Event would say so. None once the Events have been read.
    unchecked_since: float | None = None
    #: Why it cannot start, or why it failed.
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    #: The end of its termination message. It may be secret, so only reports get it.
    output: str = ""
    disruption: Disruption | None = None

    @property
    def live(self) -> bool:
        ended = self.phase in (PodPhase.SUCCEEDED, PodPhase.FAILED) and self.deleted is None
        return not ended and self.gone is None

    def after(self, old: Self) -> Self:
        """Keeps what only an earlier event could tell: how it ended, and an orphan's Job."""
        if old.finished is not None:
            return replace(old, deleted=self.deleted, gone=self.gone)
        pod = replace(self, began=self.began or old.began, job_uid=self.job_uid or old.job_uid)
        if old.disruption:
            pod = replace(pod, disruption=old.disruption, finished=None, unchecked_since=None)
        return pod


class StepProgress(msgspec.Struct, frozen=True, gc=False):
    """Says what one round of evictions, or one look at the workloads, has found."""

    #: The run, the step, its start and the count of cordons that it belongs to.
    of: tuple[int, ...]
    at: float
    #: What the step still waits for.
    remaining: str = ""
    #: Waiting will not help.
    is_blocked: bool = False


class Observed(msgspec.Struct, frozen=True, gc=False):
    """Holds one DaemonSetJob's Jobs and Pods under one node name, even those that are gone."""

    #: None once the Node is deleted.
    node: NodeFacts | None
    #: Oldest first.
    jobs: tuple[JobFacts, ...] = ()
    pods: tuple[PodFacts, ...] = ()
    #: There may be a Job or a Pod here that the watches have not shown.
    needs_live_read: bool = False
    progress: StepProgress | None = None
    #: What a Pod on the node keeps its maintenance waiting for, in words.
    blocked_by: str = ""
    #: The run and the attempt of a Job that only its Events tell of.
    traced: tuple[int, int] | None = None

    def pods_of(self, job: JobFacts) -> list[PodFacts]:
        return [pod for pod in self.pods if pod.job_uid == job.uid]

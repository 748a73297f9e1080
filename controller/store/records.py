"""What is remembered of one node."""

import base64
import hashlib
from enum import Enum

import msgspec
from msgspec.structs import replace

from api.reasons import Reason
from api.steps import Step

ID_LENGTH = 11


class NodePhase(Enum):
    """Says how far a node is in its step. The values are stored."""

    #: Has no Job yet. So is a node without a record.
    PENDING = "W"
    #: The create of this attempt may have been sent. Stored before it is.
    STARTING = "A"
    #: The Job was seen.
    RUNNING = "J"
    #: The node stopped matching before its Pod began, so the controller deletes the Job.
    TERMINATING = "T"
    #: This attempt failed, and another is due.
    RETRYING = "R"
    SUCCEEDED = "S"
    FAILED = "F"
    #: Deleted while its Pod ran. It is counted and forgotten, so this is never stored.
    LOST = "L"


#: The phases in which a Job may be at work.
UNDER_WAY = (NodePhase.STARTING, NodePhase.RUNNING, NodePhase.TERMINATING)
FINISHED = (NodePhase.SUCCEEDED, NodePhase.FAILED)

#: By name, the code that a record stores for a failure. Every step has one for its command's.
REASON_CODES: dict[str, int] = {
    "": 0,
    **{step.failure_reason: 100 + step.code for step in Step},
    **{reason: reason.code for reason in Reason if reason.code},
}
_REASONS = {code: reason for reason, code in REASON_CODES.items()}


class NodeRecord(msgspec.Struct, frozen=True, gc=False):
    """Holds one node's word in `status.record`, as docs/reference/stored-formats.md gives it."""

    phase: NodePhase = NodePhase.PENDING
    attempts: int = 0
    seconds: int = 0
    #: Of a pending node, the first run whose Jobs count. Else the run of the start or the failure.
    run: int = 0
    #: Why the node failed or, while it is retried, why its previous attempt did.
    reason: str = ""
    exit_code: int = 0
    stuck: bool = False
    retry_at: int = 0
    waiting_since: int = 0
    out_of_service: bool = False
    #: Attempts that gave no result, and so use no retry.
    vanished: int = 0
    terminated: int = 0
    #: The process that stored a start, and whether one has had to repeat another's.
    process: int = 0
    repeated: bool = False
    #: From 1. Zero until the node is given one, and without `stages`.
    stage: int = 0
    #: The step of maintenance that it is in or that it ended in, and when that began.
    step: Step | None = None
    since: int = 0
    #: How often it has begun in this run and gone back, before it was claimed.
    withdrawn: int = 0
    not_needed: bool = False
    #: It has succeeded, and `onSuccess` is not seen on the Node yet.
    awaits_on_success: bool = False
    #: The claim's count of cordons when it was last drained.
    drained: int = 0
    #: While it is drained again, the step that waits for that. Of a pending node that was left out
    #: of service, the step to go on from, if not that of its claim.
    resumes_at: Step | None = None
    #: In a gang, one more than its rank.
    member: int = 0
    #: Why it failed in an earlier run. That stands until it has a new result.
    earlier_failure: str = ""
    #: It failed before `Run` in an earlier run, so the other nodes go first.
    goes_last: bool = False
    #: It was in service before this `Run`, and no script of it is known to have begun.
    untouched: bool = False

    @property
    def in_step(self) -> bool:
        return self.step is not None and self.phase not in FINISHED

    def attempt_of(self, step: Step | None) -> int:
        """Returns the number of the latest Job of this step. Only `Run` is retried."""
        return self.attempts if step in (None, Step.RUN) else self.withdrawn + 1

    def at_step(self, step: Step, phase: NodePhase, since: int) -> "NodeRecord":
        cleared = {"resumes_at": None, "retry_at": 0, "waiting_since": 0}
        return replace(self, phase=phase, step=step, since=since, **cleared)

    def before_steps(self) -> "NodeRecord":
        """Returns what a record keeps when its node begins its steps, or goes back to waiting."""
        return self._only("attempts", "run", "stage", "withdrawn", "earlier_failure", "goes_last")

    def as_result(self, seconds: int) -> "NodeRecord":
        """Returns what a record keeps when its plain run ends, after an attempt of this length."""
        kept = self._only("attempts", "stage", "member", "out_of_service", "waiting_since")
        return replace(kept, seconds=seconds)

    def _only(self, *fields: str) -> "NodeRecord":
        return NodeRecord(**{field: getattr(self, field) for field in fields})


def node_id(uid: str) -> str:
    digest = hashlib.sha256(uid.encode()).digest()
    return base64.urlsafe_b64encode(digest[:9]).decode()[:ID_LENGTH]


def reason_of(code: int) -> str:
    return _REASONS.get(code, Reason.JOB_FAILED)


def storable(reason: str) -> str:
    """Returns the reason of a failure if it has a code, and otherwise `JobFailed`."""
    return reason if REASON_CODES.get(reason) else Reason.JOB_FAILED

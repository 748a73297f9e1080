"""What is remembered of one node."""

import base64
import hashlib
from enum import Enum

import msgspec

ID_LENGTH = 11


class NodePhase(Enum):
    """The values are stored. docs/architecture.md draws the transitions."""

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

#: Stored by position: append only. Any other reason is stored as `JobFailed`.
REASONS = (
    "",
    "JobFailed",
    "Error",
    "OOMKilled",
    "Evicted",
    "DeadlineExceeded",
    "Aborted",
    "NodeUnreachable",
    "BlockedByOldPod",
    "PodNotStarted",
    "PodNotCreated",
    "Unschedulable",
    "ImagePullBackOff",
    "ErrImagePull",
    "InvalidImageName",
    "ErrImageNeverPull",
    "CreateContainerConfigError",
    "CreateContainerError",
    "StartError",
    "ContainerCannotRun",
    "BackoffLimitExceeded",
    "PodFailurePolicy",
    "OutOfcpu",
    "OutOfmemory",
    "OutOfpods",
    "JobVanished",
    "Preempted",
    "PodDeleted",
    "NodeRebooted",
    "Terminated",
    "NodeAffinity",
    "SysctlForbidden",
    "UnexpectedAdmissionError",
)


class NodeRecord(msgspec.Struct, frozen=True, gc=False):
    """docs/stored-formats.md describes each field."""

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


def node_id(uid: str) -> str:
    digest = hashlib.sha256(uid.encode()).digest()
    return base64.urlsafe_b64encode(digest[:9]).decode()[:ID_LENGTH]


def reason_at(position: int) -> str:
    return REASONS[position if 0 <= position < len(REASONS) else 1]


def storable(reason: str) -> str:
    return reason if reason in REASONS[1:] else REASONS[1]

"""`status.record.nodes`: one short entry a node. docs/stored-formats.md gives the format."""

import base64
import hashlib
from functools import lru_cache

import msgspec

from api.types import UnreadableStatus

#: Has no Job yet in this run. So is a node without an entry.
OWED = "W"
#: Owed, but an earlier run sent a Job here and never saw it finish.
REPLACING = "D"
#: The create of this attempt may have been sent. Written before it is.
STARTED = "A"
#: This attempt failed, and another is due.
RETRYING = "R"
SUCCEEDED = "S"
FAILED = "F"
_STATES = (OWED, REPLACING, STARTED, RETRYING, SUCCEEDED, FAILED)

# Stored by position: append only. Any other reason is stored as the second.
_REASONS = (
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
)
_ID_LENGTH = 11


class Entry(msgspec.Struct, frozen=True, gc=False):
    state: str
    attempts: int = 0
    seconds: int = 0
    #: Of an owed node, the first run whose Jobs count. Else the run of the start or the failure.
    run: int = 0
    #: Why the node failed or, while it is retried, why its previous attempt did.
    reason: str = ""
    exit_code: int = 0
    #: 1 if the node failed by the stuck timeout, which frees its slot.
    stuck: int = 0
    retry_at: int = 0
    #: When the node's present wait began.
    since: int = 0
    #: 1 if the node was failed with a Job under way, until the server confirms that it is gone.
    cut: int = 0

    @property
    def open_ended(self) -> bool:
        """Whether a Job was sent here whose end has not been seen."""
        return self.state in (STARTED, REPLACING) or bool(self.cut)


_NUMBERS = len(Entry.__struct_fields__) - 1


def node_id(uid: str) -> str:
    digest = hashlib.sha256(uid.encode()).digest()
    return base64.urlsafe_b64encode(digest[:9]).decode()[:_ID_LENGTH]


def storable(reason: str) -> str:
    return reason if reason in _REASONS[1:] else _REASONS[1]


def decode(text: str) -> dict[str, Entry]:
    return {word[:_ID_LENGTH]: _parse(word[_ID_LENGTH:]) for word in text.split()}


def encode(entries: dict[str, Entry]) -> str:
    return " ".join([key + _format(entry) for key, entry in entries.items()])


# Most nodes share their entry with many others.
@lru_cache(maxsize=4096)
def _parse(text: str) -> Entry:
    try:
        numbers = [int(field or 0) for field in text[1:].split(",")]
        attempts, seconds, run, reason, *rest = numbers + [0] * (_NUMBERS - len(numbers))
        if text[0] not in _STATES or len(numbers) > _NUMBERS:
            raise ValueError(text)
    except (IndexError, ValueError):
        raise UnreadableStatus(f"status.record.nodes has a damaged entry: {text!r}") from None
    name = _REASONS[reason if 0 <= reason < len(_REASONS) else 1]
    return Entry(text[0], attempts, seconds, run, name, *rest)


@lru_cache(maxsize=4096)
def _format(entry: Entry) -> str:
    state, *fields = msgspec.structs.astuple(entry)
    fields[3] = _REASONS.index(entry.reason)
    return f"{state}{','.join(str(field or '') for field in fields).rstrip(',')}"

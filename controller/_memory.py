"""What this process knows of each DaemonSetJob. Losing it costs time, and never a result."""

from dataclasses import dataclass, field
from datetime import datetime

from controller._rest import Rest


@dataclass
class Memory:
    """Only the worker that holds the object's key touches it."""

    uid: str
    rest: Rest = field(default_factory=Rest)
    #: The version that our last status write replaced. A cache that shows it is behind.
    superseded: str = ""
    #: The template that the server last judged, by fingerprint, and what it found wrong.
    judged: tuple[str, str] = ("", "")
    refusal: str = ""
    last_create: datetime | None = None

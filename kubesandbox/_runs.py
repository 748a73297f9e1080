"""What a test tells a simulated Pod to do, and the record of what it did."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class Outcome:
    """How a Pod behaves. Its containers all behave alike, and init containers succeed at once.

    Sidecars run until the Pod ends. With `seconds=0` a Pod goes from Pending straight to its end.
    One that is deleted while it runs ends Failed with code 143, and only a grace period of 0 cuts
    `termination_seconds` short. `logs` are served with `follow`, `tailLines` and `limitBytes`. With
    `FallbackToLogsOnError`, their end is a failure's termination message.
    """

    exit_code: int = 0
    seconds: float | None = 0.0
    """How long it runs. None: until `SimulatedNodes.finish`."""
    logs: str = ""
    waiting: str | None = None
    """A reason such as ImagePullBackOff, for which it stays Pending until `finish`."""
    termination_seconds: float | None = 0.0
    """How long it runs on after it is deleted, whatever its grace period. None: until `finish`."""
    refusal: tuple[str, str] | None = None
    """The reason and the message with which the node refuses it. It fails and never starts."""

    def __post_init__(self) -> None:
        if not 0 <= self.exit_code <= 255:
            raise ValueError(f"exit_code must be from 0 to 255, got {self.exit_code}")
        for name in ("seconds", "termination_seconds"):
            if (value := getattr(self, name)) is not None and not value >= 0:
                raise ValueError(f"{name} must be None or at least 0, got {value}")


@dataclass(frozen=True)
class PodRun:
    """One Pod that a node started.

    The times are taken before the API server is told, so whatever reacts to a Pod's end starts
    after `finished_at`.
    """

    node: str
    namespace: str
    name: str
    uid: str
    started_at: datetime
    finished_at: datetime | None = None
    exit_code: int | None = None


def most_at_once(runs: Iterable[PodRun]) -> int:
    # At one instant, ends come before starts, except the end of a run that took no time.
    steps = []
    for run in runs:
        steps.append((run.started_at, 1, +1))
        if run.finished_at is not None:
            steps.append((run.finished_at, 2 if run.finished_at == run.started_at else 0, -1))
    running = most = 0
    for _, _, step in sorted(steps):
        running += step
        most = max(most, running)
    return most

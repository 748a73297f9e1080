"""One Pod's life on a simulated node, as a state machine without I/O."""

from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal, NamedTuple

from ._runs import Outcome, PodRun

_SIGTERM = 143
_SIGKILL = 137
_FIRST_RESTART_SECONDS = 0.25
_LAST_RESTART_SECONDS = 300.0


class Moment(NamedTuple):
    seconds: float  # Monotonic.
    time: datetime


class State(NamedTuple):
    """All that a Pod's status depends on. It is reported when it changes, and only then."""

    stage: Literal["waiting", "running", "crashed", "ended"]
    reason: str = ""
    exit_code: int = 0
    restarts: int = 0
    started_at: datetime | None = None
    changed_at: datetime | None = None
    last_exit_code: int = 0  # Of the run before the latest restart.
    refusal: tuple[str, str] | None = None


@dataclass
class SimulatedPod:
    node: str
    namespace: str
    name: str
    uid: str
    restart_policy: str
    outcome: Outcome
    state: State = field(init=False)
    run: PodRun | None = None
    log: str = ""
    # Its node was removed or its object is gone, so its end is reported only if it is deleted.
    abandoned: bool = False
    reported: State | None = None
    _since: float = 0.0
    _deleted_at: float | None = None

    def __post_init__(self) -> None:
        self.state = State("waiting", self.outcome.waiting or "ContainerCreating")
        if self.outcome.refusal:
            self.state = State("ended", refusal=self.outcome.refusal)

    @property
    def ended(self) -> bool:
        return self.state.stage == "ended"

    def release(self, exit_code: int | None) -> None:
        """Lifts whatever holds the Pod, for the next `advance`."""
        code = self.outcome.exit_code if exit_code is None else exit_code
        self.outcome = Outcome(code, logs=self.outcome.logs)

    def abandon(self, now: Moment) -> None:
        if not self.ended:
            self.abandoned = True
            self.end(now, _SIGKILL)

    def advance(self, now: Moment, *, deleted: bool, forced: bool) -> float | None:
        """Moves on as far as `now` allows, and returns the seconds until the next change."""
        if self.ended:
            return None
        if deleted:
            return self._terminate(now, forced)
        if self.state.stage == "waiting":
            if self.outcome.waiting:
                return None
            self._start(now)

        code, restarts = self.outcome.exit_code, self.state.restarts
        # Only a server has the policy Always, and a healthy server does not exit.
        if self.outcome.seconds is None or (self.restart_policy == "Always" and code == 0):
            if self.state.stage == "crashed":
                self.state = self.state._replace(stage="running", changed_at=now.time)
            return None
        backoff = _backoff(restarts) if self.state.stage == "crashed" else 0.0
        if (left := self._since + backoff + self.outcome.seconds - now.seconds) > 0:
            return left
        if code == 0 or self.restart_policy == "Never":
            self.end(now, code)
            return None
        self._since = now.seconds
        self.state = self.state._replace(
            stage="crashed", last_exit_code=code, restarts=restarts + 1, changed_at=now.time
        )
        return _backoff(restarts + 1) + self.outcome.seconds

    def end(self, now: Moment, exit_code: int) -> None:
        self.state = self.state._replace(stage="ended", exit_code=exit_code, changed_at=now.time)
        if self.run is not None:
            self.run = replace(self.run, finished_at=now.time, exit_code=exit_code)

    def _start(self, now: Moment) -> None:
        self._since = now.seconds
        self.state = State("running", started_at=now.time, changed_at=now.time)
        self.run = PodRun(self.node, self.namespace, self.name, self.uid, now.time)
        self.log = self.outcome.logs + self.log

    def _terminate(self, now: Moment, forced: bool) -> float | None:
        if forced or self.state.stage == "waiting":
            self.end(now, _SIGKILL)
            return None
        if self._deleted_at is None:
            self._deleted_at = now.seconds
        if self.outcome.termination_seconds is None:
            return None
        if (left := self._deleted_at + self.outcome.termination_seconds - now.seconds) > 0:
            return left
        self.end(now, _SIGTERM)
        return None


def _backoff(restarts: int) -> float:
    return min(_FIRST_RESTART_SECONDS * 2.0 ** min(restarts - 1, 20), _LAST_RESTART_SECONDS)

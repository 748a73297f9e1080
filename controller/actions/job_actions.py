"""Carries out the actions on one DaemonSetJob's Jobs, and tells the cache what they did."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from datetime import datetime
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from api.defaults import with_defaults
from api.reasons import Reason
from controller.actions.job_builder import JobBuilder
from controller.actions.job_control import JobControl
from controller.actions.stored_object import StoredObject
from controller.cache.cluster import Children, Cluster
from controller.cache.facts import JobFacts
from controller.nodes.actions import Resume, Start
from controller.planner.rollout import Rollout
from controller.planner.run import Denial
from kubeclient import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Forbidden,
    Invalid,
    KubeError,
    TransportError,
)
from kuberuntime import slow_start
from workqueue import Clock

T = TypeVar("T")

_CONCURRENT_WRITES = 16
# While Jobs run and no event comes, one of them is read this often, in case the watch is dead.
_PROBE_SECONDS = 10.0
_POLL_SECONDS = 0.05


class _LiveRead(NamedTuple):
    began: float
    has_ended: Callable[[], bool]
    finish: Callable[[], None]


class JobActions:
    """The methods that write return their errors. `executor` replaces their threads in tests."""

    def __init__(
        self,
        control: JobControl,
        cluster: Cluster,
        stored: StoredObject,
        clock: Clock,
        executor: Executor | None,
    ) -> None:
        self._control, self._cluster, self._stored = control, cluster, stored
        self._clock, self._executor = clock, executor
        self.last_create: datetime | None = None
        self.denial: Denial | None = None
        #: When the last live read that has ended began.
        self.read_at = 0.0
        self._live_read: _LiveRead | None = None
        self._probe_at, self._probes = 0.0, 0

    def create(self, rollout: Rollout, starts: Sequence[Start]) -> list[Exception]:
        """Stops after the first batch with an error."""
        owner = rollout.owner
        if starts[0].step:  # No other node starts while one is in maintenance with other settings.
            owner = with_defaults(replace(owner, spec=rollout.pinned))
        builder, self.denial = JobBuilder(owner, rollout.run.trigger), None

        def create(start: Start) -> None:
            place = start.node, start.run, start.attempt
            if start.member and (gang := rollout.run.gang):
                body = builder.build_member(*place, start.member - 1, gang.size)
            else:
                step = start.step
                body = builder.build_step(*place, step) if step else builder.build(*place)
            try:
                self._cluster.expect(self._control.create(rollout.owner, body))
            except Exception as error:
                if not _was_refused(error):
                    rollout.children.require_live_read(start.node.name)
                elif _may_be_about_the_node(error):
                    rollout.children.note_refusal(start.node.name)
                if isinstance(error, BadRequest | Forbidden | Invalid | AlreadyExists):
                    self.denial = Denial(
                        start.node.name, *place[1:], Reason.CREATE_REFUSED, str(error)
                    )
                raise
            if not start.step:
                self.last_create = self._clock.now()

        return self._in_batches(starts, create)

    def resume(self, rollout: Rollout, resumes: Sequence[Resume]) -> list[Exception]:
        """A template that is itself suspended is left to whoever resumes it, such as a queue."""
        stays_suspended = bool(rollout.pinned.job_template["spec"].get("suspend"))

        def resume(action: Resume) -> None:
            self._control.resume(action.job, stays_suspended=stays_suspended)
            self._cluster.amend(action.job, unrecorded=False)

        return self._in_batches(resumes, resume)

    def adopt(self, children: Children, jobs: Sequence[JobFacts]) -> list[Exception]:
        def adopt(job: JobFacts) -> None:
            if self._control.adopt(self._stored.obj, children.selector, job):
                self._cluster.amend(job, owner_uid=children.owner.uid, owner_key=children.owner.key)

        return self._in_batches(jobs, adopt)

    def delete(self, jobs: Sequence[JobFacts]) -> list[Exception]:
        """Goes on past errors."""

        def delete(job: JobFacts) -> Exception | None:
            try:
                if not self._stored.is_outdated():
                    self._control.delete(job)
                    self._cluster.amend(job, deleted=self._clock.now().timestamp())
            except KubeError as error:
                return error
            return None

        threads = ThreadPoolExecutor(_CONCURRENT_WRITES, "delete-jobs")
        with nullcontext(self._executor) if self._executor else threads as pool:
            return [error for error in pool.map(delete, jobs) if error]

    def finish_live_read(self) -> None:
        if self._live_read and self._live_read.has_ended():
            self._live_read.finish()
            self.read_at, self._live_read = self._live_read.began, None

    @property
    def is_reading(self) -> bool:
        return self._live_read is not None

    def live_read(self, children: Children) -> float:
        """Begins one unless one is under way. Returns the seconds until it is worth a look."""
        now = self._clock.now().timestamp()
        if self._live_read is None:
            finish = self._cluster.begin_live_read(children)
            has_ended = self._control.begin_live_read(children.owner, nodes=children.follows_nodes)
            self._live_read = _LiveRead(now, has_ended, finish)
        return min(max(_POLL_SECONDS, (now - self._live_read.began) / 8), _PROBE_SECONDS)

    def probe(self, rollout: Rollout, *, had_events: bool) -> float:
        """Compares one running Job with the server's. Returns the seconds until the next time."""
        now = self._clock.monotonic()
        if not had_events and now < self._probe_at:
            return self._probe_at - now
        self._probe_at, self._probes = now + _PROBE_SECONDS, self._probes + 1
        states = [] if had_events or self._live_read else list(rollout.summary.under_way.values())
        if not states or not (job := states[self._probes % len(states)].job):
            return _PROBE_SECONDS
        try:
            if self._control.read(job).after(job) == job:
                return _PROBE_SECONDS
        except KubeError:
            pass  # It is gone, or the connection is dead.
        rollout.children.require_live_read(job.node)
        return 0

    def _in_batches(self, items: Sequence[T], action: Callable[[T], None]) -> list[Exception]:
        attempts, _ = slow_start(
            items,
            lambda item: None if self._stored.is_outdated() else action(item),
            executor=self._executor,
            max_workers=_CONCURRENT_WRITES,
        )
        return [each.error for each in attempts if each.error]


def _may_be_about_the_node(error: Exception) -> bool:
    """A quota or a rate limit would refuse any node, and each new start costs a status write."""
    return isinstance(error, ApiError) and error.code != 429 and "quota" not in error.message


def _was_refused(error: Exception) -> bool:
    """After any other error, the Job may exist."""
    if isinstance(error, TransportError):
        return not error.sent
    return isinstance(error, ApiError) and error.code < 500

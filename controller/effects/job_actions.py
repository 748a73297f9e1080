"""Carries out the actions on one DaemonSetJob's Jobs, and tells the cache what they did."""

from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import nullcontext
from typing import Any, TypeVar

from api.reasons import Reason
from controller.cache.cluster import Children, Cluster
from controller.cache.facts import JobFacts
from controller.decision import Rejection
from controller.effects.job_control import JobControl
from controller.effects.scope import Scope
from controller.nodes.actions import Resume, Start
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

T = TypeVar("T")

_CONCURRENT_WRITES = 16


class JobActions:
    """Writes Jobs on several threads, and returns the errors. Tests pass their own `executor`."""

    def __init__(
        self, control: JobControl, cluster: Cluster, scope: Scope, executor: Executor | None
    ) -> None:
        self._control, self._cluster, self._scope, self._executor = (
            control,
            cluster,
            scope,
            executor,
        )

    def create(
        self, children: Children, starts: Sequence[Start], job_of: Callable[[Start], dict[str, Any]]
    ) -> list[Exception]:
        """Stops after the first batch with an error."""
        learnt: dict[str, object] = {"rejected_job": None}

        def create(start: Start) -> None:
            name, body = start.node.name, job_of(start)
            try:
                self._cluster.expect(self._control.create(children.owner, body))
            except Exception as error:
                if _may_have_made_it(error):
                    children.require_live_read(name)
                elif _may_be_about_the_node(error):
                    children.note_rejection(name)
                if isinstance(error, BadRequest | Forbidden | Invalid | AlreadyExists):
                    why = Reason.CREATE_REFUSED, str(error)
                    learnt["rejected_job"] = Rejection(name, start.run, start.attempt, *why)
                raise
            if not start.step:
                learnt["last_create"] = self._scope.clock.now()

        errors = self._in_batches(starts, create)
        self._scope.note(**learnt)
        return errors

    def resume(self, resumes: Sequence[Resume], stays_suspended: bool) -> list[Exception]:
        def resume(action: Resume) -> None:
            self._control.resume(action.job, stays_suspended=stays_suspended)
            self._cluster.amend(action.job, unrecorded=False)

        return self._in_batches(resumes, resume)

    def adopt(self, children: Children, jobs: Sequence[JobFacts]) -> list[Exception]:
        def adopt(job: JobFacts) -> None:
            if self._control.adopt(self._scope.stored.obj, children.selector, job):
                self._cluster.amend(job, owner_uid=children.owner.uid, owner_key=children.owner.key)

        return self._in_batches(jobs, adopt)

    def delete(self, jobs: Sequence[JobFacts]) -> list[Exception]:
        """Goes on past errors."""

        def delete(job: JobFacts) -> Exception | None:
            try:
                if not self._scope.stored.is_outdated():
                    self._control.delete(job)
                    self._cluster.amend(job, deleted=self._scope.now)
            except KubeError as error:
                return error
            return None

        threads = ThreadPoolExecutor(_CONCURRENT_WRITES, "delete-jobs")
        with nullcontext(self._executor) if self._executor else threads as pool:
            return [error for error in pool.map(delete, jobs) if error]

    def _in_batches(self, items: Sequence[T], action: Callable[[T], None]) -> list[Exception]:
        attempts, _ = slow_start(
            items,
            lambda item: None if self._scope.stored.is_outdated() else action(item),
            executor=self._executor,
            max_workers=_CONCURRENT_WRITES,
        )
        return [each.error for each in attempts if each.error]


def _may_be_about_the_node(error: Exception) -> bool:
    """Rules out a rate limit and a quota. A quota's error is a 403 that gives no cause."""
    return isinstance(error, ApiError) and error.code != 429 and "quota" not in error.message


def _may_have_made_it(error: Exception) -> bool:
    if isinstance(error, TransportError):
        return error.sent
    return not isinstance(error, ApiError) or error.code >= 500

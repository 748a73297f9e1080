"""The sync handler."""

from collections.abc import Sequence
from datetime import timedelta
from functools import lru_cache

import structlog
from msgspec.structs import replace

from api.labels import fingerprint
from api.types import DaemonSetJob, UnreadableStatus, read
from api.validation import validate
from controller._memory import Memory
from controller._rest import rest_after
from controller.actions.dry_run import check_template
from controller.actions.job_control import Actions
from controller.cache.informers import Caches
from controller.planner.plan import plan
from controller.planner.snapshot import Plan, Snapshot
from kubeclient import Cancelled, KubeError, NotFound, Object
from kuberuntime import Controller, Manager, NotLeader, OwnerGone, TerminalError

log = structlog.get_logger("controller")


class Syncer:
    controller: Controller[Object]

    def __init__(self, manager: Manager, caches: Caches, remove_invalid: bool) -> None:
        self._manager = manager
        self._caches = caches
        self._remove_invalid = remove_invalid
        self._memories: dict[str, Memory] = {}

    def forget(self, key: str) -> None:
        self._memories.pop(key, None)
        self._caches.expectations.forget(key)

    def sync(self, obj: Object) -> timedelta | None:
        memory = self._memory_of(obj)
        if (rest := memory.rest.until(_generation(obj)) - self._manager.clock.monotonic()) > 0:
            return timedelta(seconds=rest)
        if obj.resource_version == memory.superseded:
            return None  # Our own write is on its way through the watch, and will queue the key.
        try:
            owner = read(obj)  # With its defaults.
            invalid = owner.malformed or validate(owner.spec)
            if not owner.deleting:
                self.manage_daemonset_job(obj, owner, invalid, memory)
        except UnreadableStatus as error:
            self._manager.recorder.warning(obj, "UnreadableStatus", str(error))
            raise TerminalError(str(error)) from None
        except OwnerGone:
            pass  # The watch will say so.
        return None

    def manage_daemonset_job(
        self, obj: Object, owner: DaemonSetJob, invalid: str, memory: Memory
    ) -> None:
        """Observe, plan, store, act. The plan sets `startTime` and enforces the deadline first.

        The status goes before the writes that it announces. So a result is stored before its Job
        is deleted, a start before its Job exists, and a crash between the two loses nothing.
        """
        actions = Actions(
            self._manager, self._caches, memory, obj, owner, lambda: self._is_outdated(obj, owner)
        )
        snapshot, errors = self._observe(obj, owner, invalid, memory, actions)
        planned = plan(snapshot, self._manager.clock.now())
        if planned.in_doubt:
            try:
                snapshot = actions.verify(snapshot)
                planned = plan(snapshot, self._manager.clock.now())
            except KubeError as error:
                errors += self._report(obj, "FailedCreate", [error])
        memory.rest = rest_after(snapshot, planned, self._manager.clock)
        self._set_timer(owner, snapshot, planned)
        try:
            if planned.status != owner.status:
                actions.store(planned.status)
                self._announce(obj, planned)
            elif planned.starts or planned.deletes:
                actions.confirm_owner()
            if planned.expired or self._should_remove(snapshot, planned):
                log.info("deleting the DaemonSetJob", invalid=snapshot.invalid or None)
                actions.delete_owner()
                return
        except NotFound:
            return
        errors += self._report(obj, "FailedDelete", actions.delete_jobs(planned.deletes))
        if planned.starts:
            refused = self._report(obj, "FailedCreate", actions.create_jobs(planned.starts))
            memory.refusal = str(refused[0]) if refused else ""
            errors += refused
        if errors:
            raise errors[0]

    def _observe(
        self, obj: Object, owner: DaemonSetJob, invalid: str, memory: Memory, actions: Actions
    ) -> tuple[Snapshot, list[Exception]]:
        """A failure here blocks starts and is retried. The deadline and abort still work."""
        adopted, errors = [], []
        if not invalid:
            try:
                invalid = self._check(owner, memory, actions)
                adopted = actions.adopt_orphans()
            except KubeError as error:
                errors = self._report(obj, "FailedCreate", [error])
        snapshot = replace(
            self._caches.snapshot(owner, adopted),
            last_create=memory.last_create,
            invalid=invalid,
            checked=not errors,
            refusal=str(errors[0]) if errors else memory.refusal,
        )
        return snapshot, errors

    def _check(self, owner: DaemonSetJob, memory: Memory, actions: Actions) -> str:
        template, record = fingerprint(owner.spec.job_template), owner.status.record
        if record and record.checked == template:
            return ""
        if memory.judged[0] != template:
            memory.judged = template, check_template(actions.jobs, owner, self._manager.stopping)
        return memory.judged[1]

    def _should_remove(self, snapshot: Snapshot, planned: Plan) -> bool:
        record = planned.status.record
        never_ran = record is not None and record.last_start is None
        return self._remove_invalid and bool(snapshot.invalid) and never_ran

    def _set_timer(self, owner: DaemonSetJob, snapshot: Snapshot, planned: Plan) -> None:
        """Not left to the return value: the deadline must fire during a long backoff too."""
        delays = []
        if planned.wake:
            delays.append((planned.wake - self._manager.clock.now()).total_seconds())
        if planned.starts or planned.deletes or snapshot.in_flight or planned.status.terminating:
            delays.append(self._caches.expectations.ttl)
        if delays:
            self.controller.enqueue(owner.key, after=max(0, min(delays)))

    def _announce(self, obj: Object, planned: Plan) -> None:
        recorder = self._manager.recorder
        for notice in planned.notices:
            log.info(notice.message, reason=notice.reason)
            record = recorder.warning if notice.warning else recorder.normal
            record(obj, notice.reason, notice.message)

    def _report(self, obj: Object, reason: str, errors: Sequence[Exception]) -> list[Exception]:
        """Makes one Event of a pass's errors. Those of a shutdown are no news."""
        for error in errors:
            if isinstance(error, Cancelled | NotLeader) or not isinstance(error, KubeError):
                raise error
        if errors:
            more = f" (and {len(errors) - 1} more)" if len(errors) > 1 else ""
            self._manager.recorder.warning(obj, reason, f"{errors[0]}{more}")
        return list(errors)

    def _is_outdated(self, obj: Object, owner: DaemonSetJob) -> bool:
        """Lets an abort, a deletion or a shutdown cut into a long pass."""
        latest = self.controller.informer.get(owner.key)
        if self._manager.stopping.cancelled or latest is None or latest.uid != owner.uid:
            return True
        return latest is not obj and _generation(latest) != owner.generation

    def _memory_of(self, obj: Object) -> Memory:
        memory = self._memories.get(obj.key)
        if memory is None or memory.uid != obj.uid:
            self.forget(obj.key)
            memory = self._memories[obj.key] = Memory(obj.uid)
        return memory


@lru_cache(maxsize=8)
def _generation(obj: Object) -> int:
    """Asked at each event and before each write, and reading it scans the whole record."""
    return obj.generation

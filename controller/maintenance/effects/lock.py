"""The cluster-wide lock of `maintenance`: a Lease that never expires, with a queue.

The holder stores a start, then writes the Lease, and only then cordons. Whoever takes the lock over
reads the Lease, finds no start and no claim, and then writes it. So of two such writes one fails.
Nobody gives the lock back. A holder that sees a queue joins it, and starts nothing more.

The Lease's queue orders the controllers, and `LockWaiters` the DaemonSetJobs of each.
"""

from collections.abc import Callable
from datetime import datetime, timedelta
from typing import Any

import msgspec

from api.claim import Claim
from api.types import UnreadableStatus, read
from controller import store
from controller.cache.cluster import Cluster
from controller.maintenance.effects.control import LOCK_NAMESPACE, NodeControl
from controller.maintenance.effects.lock_waiters import LAPSE_SECONDS, LockWaiters
from kubeclient import AlreadyExists, Object
from kuberuntime import retry_on_conflict
from workqueue import Clock

_PREFIX = "daemonsetjob-lock-"
_QUEUE = "workflow.k8s.io/waiting"
_RENEW_SECONDS = LAPSE_SECONDS // 3
# A new holder gets this long to store its start. Otherwise its node would begin in vain.
_GRACE = timedelta(seconds=2)


class Lock:
    """Takes the lock for the DaemonSetJob with the key `owner`."""

    def __init__(
        self,
        control: NodeControl,
        cluster: Cluster,
        waiters: LockWaiters,
        clock: Clock,
        owner: str,
        wake: Callable[[], None],
    ) -> None:
        self._control, self._cluster, self._waiters = control, cluster, waiters
        self._clock, self._owner, self._wake = clock, owner, wake
        #: The lock for which it waits behind another of this process, with no place in the Lease.
        self._behind_for = ""

    def keep_place(self, name: str) -> str:
        """Returns why it need not ask for the lock yet, or "". It makes no request."""
        if not self._is_behind(name) or self._is_stuck(name, self._cached_claims()):
            return ""
        return _why_behind(name, ahead) if (ahead := self._join(name)) else ""

    def may_be_free(self, name: str) -> bool:
        """Says, with no request, whether it is worth asking soon."""
        return not (self._is_behind(name) or self._in_use(name, self._cached_claims()))

    def acquire(self, name: str) -> str:
        """Returns why nodes may not begin now, or "" if they may."""
        if self._waiters.lock_of(self._owner) != name:
            self.leave_queue()
        try:
            return retry_on_conflict(lambda: self._acquire(name))
        except AlreadyExists:
            return self._acquire(name)

    def confirm(self, name: str) -> bool:
        """Says whether the lock is still ours. Call it between storing a start and cordoning."""

        def renew() -> bool:
            lease = self._read(name)
            if lease is None or _holder(lease) != self._owner:
                return False
            self._write(name, lease, self._owner, self._queue(lease))
            return True

        return retry_on_conflict(renew)

    def leave_queue(self) -> None:
        def withdraw() -> None:
            queue = self._queue(lease := self._read(name))
            if queue.pop(self._owner, None):
                self._write(name, lease, _holder(lease), queue)

        self._behind_for = ""
        if name := self._waiters.leave(self._owner):
            retry_on_conflict(withdraw)

    def _acquire(self, name: str) -> str:
        me, lease = self._owner, self._read(name)
        holder, queue, claims = _holder(lease), self._queue(lease), self._cached_claims()
        ahead, is_stuck = self._join(name), self._is_stuck(name, claims)
        # A place in the Lease may be from before a restart. Everyone would wait for it to lapse.
        self._behind_for = name if ahead and not (is_stuck or me in queue) else ""
        if self._behind_for:
            return _why_behind(name, ahead)
        first = me if is_stuck else next(iter(queue), me)
        has_asked_again = holder in queue or self._waiters.lock_of(holder) == name
        if first != me:
            why = f"It is the turn of {first}"
        elif holder == me:
            why = ""
        elif not has_asked_again and self._is_just_taken(lease):
            why = f"{holder} has just taken it"
        else:
            why = self._in_use(name, claims) or self._at_work(holder)
            why = why or self._in_use(name, self._control.claims())
        now = int(self._clock.now().timestamp())
        if why and now - queue.get(me, 0) >= _RENEW_SECONDS:
            self._write(name, lease, holder, queue | {me: now})
        elif not why and (me in queue or holder != me):
            queue.pop(me, None)
            self._write(name, lease, me, queue)
        if why:
            return f"The lock {name} is not free. {why}"
        self._waiters.leave(me)
        return ""

    def _join(self, name: str) -> str:
        return self._waiters.join(name, self._owner, self._clock.monotonic(), self._wake)

    def _is_behind(self, name: str) -> bool:
        return self._behind_for == name and not self._waiters.is_first(name, self._owner)

    def _is_stuck(self, name: str, claims: dict[str, Claim]) -> bool:
        """Says whether a node of ours is left out of service, so that no other can have a turn."""
        return any((c.owner, c.lock) == (self._owner, name) and c.reason for c in claims.values())

    def _cached_claims(self) -> dict[str, Claim]:
        return {node.name: node.claim for node in self._cluster.claimed_nodes() if node.claim}

    def _is_just_taken(self, lease: Object | None) -> bool:
        taken = lease and lease["spec"].get("acquireTime")
        return bool(taken) and abs(self._clock.now() - datetime.fromisoformat(str(taken))) < _GRACE

    def _in_use(self, name: str, claims: dict[str, Claim]) -> str:
        others = (
            f"{claim.owner} has claimed {node}" + (f" ({claim.reason})" if claim.reason else "")
            for node, claim in sorted(claims.items())
            if claim.lock == name and claim.owner != self._owner
        )
        return next(others, "")

    def _at_work(self, holder: str) -> str:
        obj = self._control.read_owner(holder) if holder else None
        try:
            record = obj and read(obj).status.record
            has_start = record and any(each.in_step for each in store.decode(record).values())
        except UnreadableStatus:
            has_start = True
        return f"{holder} has begun a node" if has_start else ""

    def _queue(self, lease: Object | None) -> dict[str, int]:
        """Returns the keys in their order, each with the time that it last asked."""
        try:
            queue = msgspec.json.decode(
                lease.annotations[_QUEUE] if lease else "{}", type=dict[str, int]
            )
        except (KeyError, msgspec.DecodeError):
            return {}
        oldest = self._clock.now().timestamp() - LAPSE_SECONDS
        return {key: asked for key, asked in queue.items() if asked > oldest}

    def _read(self, name: str) -> Object | None:
        return self._control.read_lease(_PREFIX + name)

    def _write(self, name: str, lease: Object | None, holder: str, queue: dict[str, int]) -> None:
        body: dict[str, Any] = lease.to_dict() if lease else {"metadata": {"name": _PREFIX + name}}
        body["metadata"].setdefault("annotations", {})[_QUEUE] = msgspec.json.encode(queue).decode()
        # The server would drop a write that changes nothing, and the version must move.
        now = f"{self._clock.now():%Y-%m-%dT%H:%M:%S.%fZ}"
        taken = {"holderIdentity": holder, "acquireTime": now} if holder != _holder(lease) else {}
        body["spec"] = body.get("spec", {}) | taken | {"renewTime": now}
        self._control.write_lease(body)


def _why_behind(name: str, ahead: str) -> str:
    """Leaves the holder out, or each turn would cost every waiter a status write."""
    lease = f"{LOCK_NAMESPACE}/{_PREFIX}{name}"
    return f"It waits for the lock {name}, behind {ahead}. The Lease {lease} names the holder"


def _holder(lease: Object | None) -> str:
    return (lease and lease["spec"].get("holderIdentity")) or ""

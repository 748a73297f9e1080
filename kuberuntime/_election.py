"""Leader election on a Lease, in the format that client-go uses.

No timestamp in the Lease is ever compared with a clock, so skew between hosts does not matter. A
standby counts the Lease's duration from when it saw the Lease change. A leader counts the shorter
renew deadline from just before it sent its last successful write. So the leader gives up first.
"""

import math
import socket
import threading
import uuid
from dataclasses import dataclass, field
from typing import Any

from kubeclient import (
    AlreadyExists,
    Cancellation,
    Cancelled,
    Client,
    Conflict,
    KubeError,
    NotFound,
    Object,
    Resource,
    field_equals,
)
from kuberuntime._errors import LeadershipLost, NotLeader
from kuberuntime._log import log, log_routine
from kuberuntime._retry import retry_on_conflict
from kuberuntime._threads import join_all, spawn
from workqueue import Clock

_RELEASE_SECONDS = 10.0
_WATCH_SECONDS = 60


@dataclass(frozen=True)
class LeaderElection:
    """Which Lease to hold, and the timing in seconds. The defaults are client-go's.

    Needs `get`, `watch`, `create` and `update` on the Lease. Without `watch`, a standby notices
    a release only at its next retry.

    A standby takes a Lease that it has seen unchanged for `lease_duration`. A leader that has not
    renewed for `renew_deadline` has lost. `retry_period` is the time between renewals, and between
    a standby's tries. `identity` must differ between processes.
    """

    namespace: str
    name: str
    identity: str = field(default_factory=lambda: f"{socket.gethostname()}_{uuid.uuid4()}")
    lease_duration: float = 15.0
    renew_deadline: float = 10.0
    retry_period: float = 2.0

    def __post_init__(self) -> None:
        if not (self.namespace and self.name and self.identity):
            raise ValueError("leader election needs a namespace, a name and an identity")
        if not 0 < self.retry_period < self.renew_deadline < self.lease_duration < 2**31:
            raise ValueError(
                "leader election needs 0 < retry_period < renew_deadline < lease_duration, got "
                f"{self.retry_period}, {self.renew_deadline} and {self.lease_duration}"
            )


class Elector:
    """Campaigns for one term. Once that is lost, it is lost for good."""

    def __init__(self, client: Client, config: LeaderElection, clock: Clock) -> None:
        self.config = config
        self.elected = threading.Event()
        self.threads: list[threading.Thread] = []
        self._client = client
        self._clock = clock
        self._key = f"{config.namespace}/{config.name}"
        self._log = log.bind(lease=self._key, identity=config.identity)
        self._cancel = Cancellation()
        self._cancel_watch = Cancellation()
        self._wake = threading.Event()

        self._lock = threading.Lock()
        self._valid_until: float | None = None  # None before the term and after a release
        self._lost: str | None = None

        # Used by the campaign thread, and by `release` once that has ended.
        self._seen: dict[str, Any] = {}
        self._seen_expires = -math.inf
        self._may_hold = False  # a write was sent, whether or not its answer came back
        self._last_error: str | None = None

    def check(self) -> None:
        """Raises unless the Lease is certainly held at this instant.

        It reads the clock itself: in a process that was frozen, a worker may run before the
        campaign thread has noticed anything.
        """
        with self._lock:
            self._notice_deadline()
            if self._lost is not None:
                raise LeadershipLost(f"lost the Lease {self._key}: {self._lost}")
            if self._valid_until is None:
                raise NotLeader(f"this process does not hold the Lease {self._key}")

    @property
    def is_leader(self) -> bool:
        try:
            self.check()
        except NotLeader:
            return False
        return True

    def start(self) -> None:
        self._log.info("campaigning for the Lease")
        self.threads = [
            spawn(f"lease-{self.config.name}", self._campaign),
            spawn(f"lease-watch-{self.config.name}", self._watch),
        ]

    def stop(self, *, release: bool) -> None:
        """Ends the campaign. With `release`, frees the Lease so that a standby need not wait."""
        self._cancel.cancel()
        self._cancel_watch.cancel()
        self._wake.set()
        stuck = join_all(self.threads)
        with self._lock:
            self._valid_until = None
        if release and self._may_hold and self._lost is None and not stuck:
            cancel = Cancellation()
            releasing = spawn(f"lease-release-{self.config.name}", lambda: self._release(cancel))
            releasing.join(_RELEASE_SECONDS)
            cancel.cancel()
            join_all([releasing])

    def _notice_deadline(self) -> None:
        """Call it under the lock."""
        if self._valid_until is not None and self._clock.monotonic() >= self._valid_until:
            cause = f" ({self._last_error})" if self._last_error else ""
            self._lost = self._lost or f"not renewed within {self.config.renew_deadline:g} s{cause}"

    def _campaign(self) -> None:
        while True:
            self._wake.clear()
            if self._cancel.cancelled or (self.elected.is_set() and not self.is_leader):
                return
            next_try = self._clock.monotonic() + self.config.retry_period
            try:
                if not self._acquire_or_renew():
                    next_try = min(next_try, self._seen_expires)
                self._last_error = None
            except Cancelled:
                return
            except (Conflict, AlreadyExists):
                log_routine("another candidate wrote the Lease first", lease=self._key)
                continue
            except KubeError as error:
                if str(error) != self._last_error:
                    self._log.warning("cannot acquire or renew the Lease", error=str(error))
                self._last_error = str(error)
            self._clock.wait_until(self._wake, next_try)

    def _acquire_or_renew(self) -> bool:
        """One try. False means that another's Lease must expire first."""
        config = self.config
        lease = self._read(self._cancel)
        if lease is not None:
            self._observe(lease.get("spec") or {})
        # A deleted Lease changes nothing: its holder is still at work, and will make it again.
        holder = self._seen.get("holderIdentity")
        if holder != config.identity:
            if self.elected.is_set():
                with self._lock:
                    self._lost = self._lost or f"it is now held by {holder or 'nobody'}"
                return True
            if holder and self._clock.monotonic() < self._seen_expires:
                return False

        now = self._timestamp()
        spec = {
            **self._seen,
            "holderIdentity": config.identity,
            "leaseDurationSeconds": math.ceil(config.lease_duration),
            "renewTime": now,
        }
        if holder != config.identity:
            spec["acquireTime"] = now
            spec["leaseTransitions"] = spec.get("leaseTransitions", 0) + (lease is not None)
        self._may_hold = True
        sent = self._clock.monotonic()
        self._write(lease, spec, self._cancel)
        self._seen = spec
        with self._lock:
            self._notice_deadline()  # a late renewal does not revive a term
            self._valid_until = sent + config.renew_deadline
        if not self.elected.is_set():
            self._log.info("became the leader")
            self.elected.set()
            self._cancel_watch.cancel()
        return True

    def _observe(self, spec: dict[str, Any]) -> None:
        if spec == self._seen:
            return
        previous, self._seen = self._seen, spec
        duration = spec.get("leaseDurationSeconds") or self.config.lease_duration
        self._seen_expires = self._clock.monotonic() + duration
        holder = spec.get("holderIdentity")
        if holder and holder not in (previous.get("holderIdentity"), self.config.identity):
            self._log.info("another process leads", leader=holder)

    def _watch(self) -> None:
        """Wakes a standby when the Lease changes. Only a hint: the campaign reads for itself."""
        cancel = self._cancel_watch
        while not cancel.cancelled:
            retry_at = self._clock.monotonic() + self.config.retry_period
            try:
                self._watch_once(cancel)
            except KubeError as error:
                log_routine("not watching the Lease", lease=self._key, error=str(error))
            self._clock.wait_until(cancel, retry_at)

    def _watch_once(self, cancel: Cancellation) -> None:
        # A watch without a version would save this read, but servers on an old etcd refuse it.
        if (lease := self._read(cancel)) is None:
            return
        with self._leases(cancel).watch(
            self.config.namespace,
            resource_version=lease.resource_version,
            field_selector=field_equals("metadata.name", self.config.name),
            timeout_seconds=_WATCH_SECONDS,
            cancel=cancel,
        ) as changes:
            self._wake.set()  # for a change between the campaign's read and ours
            for change in changes:
                if change.type != "BOOKMARK":
                    self._wake.set()

    def _release(self, cancel: Cancellation) -> None:
        def vacate() -> None:
            lease = self._read(cancel)
            spec = {} if lease is None else lease.get("spec") or {}
            if spec.get("holderIdentity") == self.config.identity:
                spec.update(holderIdentity="", leaseDurationSeconds=1, renewTime=self._timestamp())
                self._write(lease, spec, cancel)
                self._log.info("released the Lease")

        try:
            retry_on_conflict(vacate)
        except KubeError as error:
            self._log.warning("cannot release the Lease; it will expire", error=str(error))

    def _leases(self, cancel: Cancellation) -> Resource:
        return self._client.resource("coordination.k8s.io/v1", "Lease", cancel=cancel)

    def _options(self, cancel: Cancellation) -> dict[str, Any]:
        # Short enough that one silent connection leaves time to renew over a new one.
        return {"timeout": self.config.renew_deadline / 3, "cancel": cancel}

    def _read(self, cancel: Cancellation) -> Object | None:
        try:
            return self._leases(cancel).get(
                self.config.name, self.config.namespace, **self._options(cancel)
            )
        except NotFound:
            return None

    def _write(self, lease: Object | None, spec: dict[str, Any], cancel: Cancellation) -> None:
        """Writes only if the Lease is still as it was read, or still absent."""
        if lease is not None:
            self._leases(cancel).update({**lease.to_dict(), "spec": spec}, **self._options(cancel))
            return
        body = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": self.config.name, "namespace": self.config.namespace},
            "spec": spec,
        }
        self._leases(cancel).create(body, **self._options(cancel))

    def _timestamp(self) -> str:
        return f"{self._clock.now():%Y-%m-%dT%H:%M:%S.%fZ}"

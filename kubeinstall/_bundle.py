"""`Bundle`: a set of objects that are applied, pruned and purged together."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any, get_args

from kubeclient import Cancellation, Client
from kubeinstall._decide import OnExists, Policy
from kubeinstall._hooks import HookRunner, Hooks
from kubeinstall._install import Install, Preview
from kubeinstall._inventory import Identity, InventoryStore
from kubeinstall._manifests import Manifest
from kubeinstall._model import Outcome, Progress, Status
from kubeinstall._operation import Operation
from kubeinstall._prune import Pruner, look_up
from kubeinstall._readiness import readiness
from kubeinstall._related import look_around
from kubeinstall._repair import Repairer
from kubeinstall._targets import as_manifests


class Bundle:
    """The set that `namespace` and the `owner` labels name. It keeps no state between calls.

    `progress` gets each `Outcome` as it happens, and a `Status` for each change of an awaited
    object. Up to `concurrency` objects of one kind are written at a time, and `cancel` ends a call
    from another thread. Warnings are logged with structlog.

    A `timeout` is in seconds from the start of the call and covers all its waits; None waits for
    ever. Calls raise an `InstallError`, or the client's own error if the server cannot be reached.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        owner: Mapping[str, str],
        *,
        hooks: Hooks | None = None,
        progress: Progress | None = None,
        concurrency: int = 8,
        cancel: Cancellation | None = None,
    ) -> None:
        if concurrency < 1:
            raise ValueError(f"concurrency must be at least 1, got {concurrency}")
        self._identity = Identity(namespace, owner)
        self._hooks = hooks or Hooks()
        self._operation = partial(
            Operation, client, progress=progress, cancel=cancel, concurrency=concurrency
        )

    def apply(
        self,
        manifests: Iterable[Manifest | Mapping[str, Any]],
        *,
        on_exists: OnExists = "error",
        respect_namespaces: bool = False,
        allow_destructive: bool = False,
        wait: bool = True,
        timeout: float | None = 300.0,
    ) -> list[Outcome]:
        """Makes the set hold exactly these objects, and waits until they are ready.

        `on_exists` is about an object that exists outside the set: "error" stops before any change,
        "ignore" leaves it outside, "update" takes it over, and "replace" deletes it and creates it
        again, as it also does with a member whose immutable field has changed.

        Objects move into the set's namespace unless `respect_namespaces` is true. Namespaces, CRDs,
        PersistentVolumes and their claims are deleted only with `allow_destructive`. Without
        `wait` it still waits for what the next step needs, such as CRDs and deletions.
        """
        given, policy = as_manifests(list(manifests)), _policy(on_exists, allow_destructive)
        with self._operation(timeout) as operation:
            hook = HookRunner(self._hooks, operation)
            Install(operation, self._identity, given, policy, respect_namespaces, hook).run(wait)
            return operation.outcomes

    def diff(
        self,
        manifests: Iterable[Manifest | Mapping[str, Any]],
        *,
        on_exists: OnExists = "error",
        respect_namespaces: bool = False,
        allow_destructive: bool = False,
    ) -> list[Outcome]:
        """Returns what `apply` would do, each with its `diff`. It is a server-side dry run."""
        given, policy = as_manifests(list(manifests)), _policy(on_exists, allow_destructive)
        with self._operation(None) as operation:
            hook = HookRunner(Hooks(), operation)
            Preview(operation, self._identity, given, policy, respect_namespaces, hook).run()
            return operation.outcomes

    def purge(
        self, *, allow_destructive: bool = False, timeout: float | None = 300.0
    ) -> list[Outcome]:
        """Deletes the set's objects, and returns when they are gone.

        Without `allow_destructive` it keeps Namespaces, CRDs, PersistentVolumes and their claims,
        and with them the inventory.
        """
        with self._operation(timeout) as operation:
            inventory = InventoryStore(operation.client, self._identity, operation.cancel)
            hook = HookRunner(self._hooks, operation)
            recorded = inventory.read()
            pruner = Pruner(
                operation, self._identity, hook, allow_destructive, recorded, staying=()
            )
            pruner.prune(inventory, Repairer(operation, self._identity, recorded, pruner))
            return operation.outcomes

    def status(self) -> list[Status]:
        """The state of each object in the inventory, now. Empty when there is no such set."""
        with self._operation(None) as operation:
            refs = InventoryStore(operation.client, self._identity, operation.cancel).read()
            statuses = []
            found = operation.each(partial(look_up, operation), refs)
            for ref, subject in zip(refs, found, strict=True):
                if subject is None:
                    statuses.append(Status(ref, "gone"))
                elif self._identity.owns(subject.object):
                    status = readiness(ref, subject.object, may_pause=True)
                    if status.state == "pending":
                        status = look_around(operation, status, subject.object).status
                    statuses.append(status)
                else:
                    statuses.append(Status(ref, "gone", "its name is taken outside the set"))
            return statuses


def _policy(on_exists: OnExists, allow_destructive: bool) -> Policy:
    if on_exists not in (choices := get_args(OnExists)):
        raise ValueError(f"on_exists must be one of {', '.join(choices)}, got {on_exists!r}")
    return Policy(on_exists, allow_destructive)

"""Which requests count as writes, and how one is recognized in another trial."""

import hashlib
import json
from collections import Counter
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from .._request_proxy import WRITE_VERBS, ProxiedRequest

_REVIEW_GROUPS = ("authentication.k8s.io", "authorization.k8s.io")


class Write(NamedTuple):
    """The `number`th write with this verb, resource and name, counted from 1.

    In `name`, `*` is the random end of a generated name and `{namespace}` is the trial's. An object
    of another namespace is `namespace/name`. Without a name, writes to all objects are counted.
    """

    verb: str
    resource: str
    name: str
    number: int

    def __str__(self) -> str:
        return " ".join(filter(None, (self.verb, self.resource, self.name, f"#{self.number}")))


class StoredWrite(NamedTuple):
    """Two ways to find one write again. The second serves when names differ between trials."""

    by_name: Write
    by_order: Write


def is_event(request: ProxiedRequest) -> bool:
    return request.plural == "events" and request.group in ("", "events.k8s.io")


def may_store(request: ProxiedRequest) -> bool:
    """Whether the request, if it succeeds, can change state that a controller acts on."""
    return (
        request.verb in WRITE_VERBS
        and not request.dry_run
        and not is_event(request)
        and request.group not in _REVIEW_GROUPS
        and request.resource != "serviceaccounts/token"
    )


def is_expiring_lease(request: ProxiedRequest, answer: Mapping[str, Any]) -> bool:
    """Leader election uses such a Lease. One with no duration is state like any other."""
    is_lease = (request.group, request.resource) == ("coordination.k8s.io", "leases")
    return is_lease and "leaseDurationSeconds" in answer.get("spec", {})


class WriteLog:
    """The writes of one trial that changed something, in the order of their answers."""

    def __init__(self, namespace: str, terminating: Collection[str] = ()) -> None:
        """What is written in the `terminating` namespaces is left over from other tests."""
        self.stored: list[StoredWrite] = []
        self._namespace = namespace
        self._terminating = terminating
        self._counts: Counter[tuple[str, ...]] = Counter()
        self._states: set[tuple[object, ...]] = set()
        self._prefixes: dict[tuple[str, str, str], str] = {}

    def add(self, request: ProxiedRequest, answer: Mapping[str, Any]) -> StoredWrite | None:
        """Returns None for a request that does not count."""
        if (
            not may_store(request)
            or not 200 <= request.code < 300
            or request.namespace in self._terminating
            or is_expiring_lease(request, answer)
            or not self._is_change(request, answer)
        ):
            return None
        verb, resource, name = request.verb, request.resource, self._stable_name(request, answer)
        self._counts.update([(verb, resource), (verb, resource, name)])
        write = StoredWrite(
            Write(verb, resource, name, self._counts[verb, resource, name]),
            Write(verb, resource, "", self._counts[verb, resource]),
        )
        self.stored.append(write)
        return write

    def next_by_order(self, request: ProxiedRequest) -> Write | None:
        """What a request that has not been sent on yet would be, if it changed something."""
        if not may_store(request) or request.namespace in self._terminating:
            return None
        verb, resource = request.verb, request.resource
        return Write(verb, resource, "", self._counts[verb, resource] + 1)

    def _is_change(self, request: ProxiedRequest, answer: Mapping[str, Any]) -> bool:
        """The server drops a write that changes nothing, and answers as it did before."""
        if request.verb == "deletecollection":
            return bool(answer.get("items", True))
        # Not the version alone: it stays the same when the last finalizer is removed.
        digest = hashlib.sha256(json.dumps(answer, sort_keys=True).encode()).digest()
        state = request.verb == "delete", request.plural, request.namespace, request.name, digest
        is_new = state not in self._states
        self._states.add(state)
        return is_new or not answer or request.verb == "create"

    def _stable_name(self, request: ProxiedRequest, answer: Mapping[str, Any]) -> str:
        key = request.plural, request.namespace, request.name
        # Remembered, because the answer to a delete may not hold the object.
        if prefix := answer.get("metadata", {}).get("generateName"):
            self._prefixes[key] = prefix
        name = f"{self._prefixes[key]}*" if key in self._prefixes else request.name
        if request.namespace not in ("", self._namespace):
            name = f"{request.namespace}/{name}"
        return name.replace(self._namespace, "{namespace}")

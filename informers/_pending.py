"""Tells when a cache has come to show a write."""

import re
import threading
from collections.abc import Callable
from typing import Any

from informers._reflector import precedes
from informers._runner import Runner
from informers._source import Query
from informers._store import Entry, Terminating
from kubeclient import Object, Selector, Write

_FIELD_TERM = re.compile(r"([^=!,]+)(!=|==|=)((?:\\.|[^,\\])*)")


class PendingWrite:
    """One write, for one cache. It keeps no part of the object.

    Ask about a writer's writes in their order, and stop at the first that is not shown: a cache
    that lacks an object has shown its deletion only if it has shown its creation.
    """

    __slots__ = ("_caught_up", "_key", "_namespace", "_runner", "_test", "_version")

    def __init__(
        self,
        runner: Runner[Any],
        query: Query,
        write: Write,
        result: Object | None,
    ) -> None:
        self._runner, self._namespace = runner, write.namespace
        name = write.name or (result.name if result else "")
        self._key = f"{write.namespace}/{name}" if write.namespace else name
        self._caught_up: threading.Event | None = None
        #: The version that the watch must reach, if it is known that it will.
        self._version = ""
        self._test = self._test_for(query, write, result) if result else None

    def is_shown(self) -> bool:
        """Whether readers now get nothing that is older than the write."""
        if self._caught_up is not None and self._caught_up.is_set():
            return True
        if not self._runner.cache.synced.is_set():  # While it fails, a read raises.
            return self._runner.reflectors.failure is not None
        if self._test is None:
            return False
        # In this order: the version moves on only after the entries have.
        reached = self._runner.reflectors.of(self._namespace).version
        return self._test(self._runner.cache.store.entry(self._key), reached)

    def expect(self) -> None:
        """Says that someone waits for it. A watch that then stands still is reopened.

        If the answer did not say what has changed, only the server can, so this asks it.
        """
        if self._test is None:
            self.catch_up()
        elif self._version:
            self._runner.expect(self._namespace, self._version)

    def catch_up(self) -> None:
        """Has the server asked, once, in place of waiting for the watch alone."""
        if self._caught_up is None:
            self._caught_up = threading.Event()
            self._runner.reflectors.catch_up(self._caught_up.set)

    def _test_for(
        self, query: Query, write: Write, result: Object
    ) -> Callable[[Entry[Any] | None, str], bool] | None:
        if write.subresource == "eviction":
            uid = known.uid if (known := self._runner.cache.store.entry(self._key)) else ""
            return lambda entry, _: not entry or entry.uid != uid or isinstance(entry, Terminating)
        if uid := _removed_uid(write, result):
            return lambda entry, _: not entry or entry.uid != uid
        if not (version := result.resource_version):
            return None
        # A watch never shows an object that its selectors leave out, but drops one that leaves.
        is_selected = result.kind == write.kind and is_selected_by(query, result)
        self._version = version if is_selected else ""

        def has_reached(entry: Entry[Any] | None, reached: str) -> bool:
            seen = (reached, entry.version) if entry else (reached,)
            is_past = any(each == version or precedes(version, each) for each in seen)
            return is_past or not (entry or is_selected)

        return has_reached


def _removed_uid(write: Write, result: Object) -> str:
    """The uid of the object, if the write has taken it off the server. No version says when."""
    if write.verb == "delete" and result.kind == "Status":
        return str(result.get("details", {}).get("uid", ""))
    if not result.deletion_timestamp:
        return result.uid if write.verb == "delete" else ""
    metadata = result["metadata"]
    is_held = metadata.get("finalizers") or metadata.get("deletionGracePeriodSeconds")
    if write.kind == "Namespace":
        is_held = is_held or result.get("spec", {}).get("finalizers")
    return "" if is_held else result.uid


def is_selected_by(query: Query, obj: Object) -> bool:
    if query.label_selector and not Selector.parse(query.label_selector).matches(obj.labels):
        return False
    for path, operator, wanted in _FIELD_TERM.findall(query.field_selector or ""):
        value: Any = obj
        for name in path.strip().split("."):
            value = value.get(name) if isinstance(value, Object | dict) else None
        text = value if isinstance(value, str) else str(value).lower()
        texts = ("", "false", "0") if value is None else (text,)
        if (re.sub(r"\\(.)", r"\1", wanted) in texts) == (operator == "!="):
            return False
    return True

"""The finalizer behind `control(..., finalize=)`."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from informers import Informer, InformerFactory
from kubeclient import Client, NotFound, Object, Resource, Selector, SelectorError
from kuberuntime._controller import Watches
from kuberuntime._finalizers import finalizers_of, set_finalizer

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME = re.compile(rf"{_LABEL}(\.{_LABEL})*/[A-Za-z0-9]([-\w.]{{0,61}}[A-Za-z0-9])?", re.ASCII)


def default_name(manager: str, controller: str) -> str:
    """It is stored on users' objects, so this formula must never change."""
    parts = (re.sub("[^a-z0-9]+", "-", each.lower()).strip("-") for each in (controller, manager))
    return f"{'.'.join(parts)}/finalize"


class Finalizer:
    def __init__(
        self,
        name: str,
        function: Callable[[Any], object],
        client: Client,
        informer: Informer[Any],
        factory: InformerFactory,
        selector: Selector,
    ) -> None:
        if not _NAME.fullmatch(name):
            raise ValueError(f"finalizer must be a name like 'example.com/cleanup', got {name!r}")
        self.name, self.function = name, function
        self._client, self._informer, self._selector = client, informer, selector
        #: For each object of the kind: its key if it has left the selector and is still ours to
        #: finalize, or else "". The selected cache would miss one that left while nobody watched.
        self.unselected: Informer[str] | None = None
        if str(selector):
            self.unselected = factory.informer(
                informer.api_version,
                informer.kind,
                namespace=informer.namespaces,
                metadata_only=True,
                transform=lambda obj: obj.key if self._has_left(obj) else "",
            )

    def inputs(self, has_predicate: bool) -> Iterator[tuple[Informer[Any], Watches]]:
        """What must queue a key for the finalizer's sake, whatever the author's predicate says."""
        if has_predicate and (objects := self._informer.untyped):

            def matters(old: Object, new: Object) -> bool:
                return self.is_on(new) if self.is_due(new) else not self.is_stored(new)

            yield objects, Watches(objects, lambda obj: [obj.key], predicate=matters)
        if self.unselected:
            yield self.unselected, Watches(self.unselected, lambda key: [key] if key else [])

    def is_on(self, obj: Object) -> bool:
        return self.name in finalizers_of(obj)

    def is_due(self, obj: Object) -> bool:
        return bool(obj.deletion_timestamp) or not self._selector.matches(obj.labels)

    def may_have_left(self, key: str) -> bool:
        return bool(self.unselected and self.unselected.get(key))

    def read_unselected(self, key: str) -> Object | None:
        namespace, _, name = key.rpartition("/")
        try:
            obj = self._resource().get(name, namespace)
        except NotFound:
            return None
        return obj if self._has_left(obj) else None

    def is_stored(self, obj: Object) -> bool:
        """For a selected object: whether it has the finalizer, with a selector that matches it."""
        return self.is_on(obj) and (not str(self._selector) or self._is_held_by_a_selector(obj))

    def add(self, obj: Object) -> Object | None:
        """Returns the object as it then is, or None if it is gone."""
        return set_finalizer(
            self._resource(), obj, self.name, present=True, note=str(self._selector)
        )

    def remove(self, obj: Object) -> None:
        set_finalizer(self._resource(), obj, self.name, present=False, note="")

    def _has_left(self, obj: Object) -> bool:
        """A manager of the same name may have another selector, and the object may be its own."""
        if self._selector.matches(obj.labels) or not self.is_on(obj):
            return False
        return bool(obj.deletion_timestamp) or not self._is_held_by_a_selector(obj)

    def _is_held_by_a_selector(self, obj: Object) -> bool:
        """The annotation of the finalizer's name has the selector of the manager that added it."""
        try:
            return Selector.parse(obj.annotations[self.name]).matches(obj.labels)
        except (KeyError, SelectorError):
            return False

    def _resource(self) -> Resource:
        return self._client.resource(self._informer.api_version, self._informer.kind)

"""The verbs that read, for one kind."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Generic, TypeVar

from kubeclient._cancel import Cancellation
from kubeclient._errors import Gone
from kubeclient._http.session import Request
from kubeclient._http.transport import Transport, segment, target
from kubeclient._objects.decode import decode_object, decode_page
from kubeclient._objects.object import Object, ObjectList, ObjectReader
from kubeclient._objects.selector import Selector, field_equals
from kubeclient._verbs.discovery import Served, group_path
from kubeclient._verbs.wait import Waiter
from kubeclient._verbs.watch import Watch

_JSON = "application/json"
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"

ObjectT = TypeVar("ObjectT")
ListT = TypeVar("ListT")
WatchT = TypeVar("WatchT", covariant=True)
SubresourceT = TypeVar("SubresourceT", bound=str)


class Reader(ABC, Generic[ObjectT, ListT, WatchT, SubresourceT]):
    """The half of `Verbs` that changes nothing."""

    def __init__(self, transport: Transport, api_version: str, served: Served) -> None:
        self._transport = transport
        self._served = served
        self._root = group_path(api_version)
        self.api_version = api_version
        self.kind = served.kind
        self.plural = served.name
        self.namespaced = served.namespaced
        self.verbs = served.verbs
        self.subresources = frozenset(served.subresources)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.api_version} {self.kind}>"

    @property
    @abstractmethod
    def untyped(self) -> "Reader[Object, ObjectList, Watch, str]": ...

    @abstractmethod
    def _as_object(self, obj: Object) -> ObjectT: ...

    @abstractmethod
    def _as_list(self, objects: ObjectList) -> ListT: ...

    @abstractmethod
    def _as_watch(self, watch: Watch, resource_version: str) -> WatchT: ...

    def get(
        self,
        name: str,
        namespace: str | None = None,
        *,
        subresource: SubresourceT | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> ObjectT:
        """Reads one object from the server, or raises `NotFound`."""
        path = self._path(namespace, name, subresource)
        request = Request("GET", path, "get", self._transport.timeout_for(timeout))
        return self._as_object(decode_object(self._transport.send(request, cancel)))

    def pages(
        self,
        namespace: str | None = None,
        *,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool | str = True,
        page_size: int = 500,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Iterator[ListT]:
        """One consistent list, a page at a time. Raises `Gone` if it is read too slowly."""
        reader = self._reader(metadata_only, managed_fields)
        query = {"labelSelector": label_selector, "fieldSelector": field_selector}
        token = None
        while token != "":
            request = Request(
                "GET",
                target(
                    self._collection(namespace), query | {"limit": page_size, "continue": token}
                ),
                "list",
                self._transport.timeout_for(timeout),
                accept=_METADATA.format("List") if metadata_only else _JSON,
            )
            objects, token = decode_page(self._transport.send(request, cancel), reader)
            yield self._as_list(objects)

    def list(
        self,
        namespace: str | None = None,
        *,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool | str = True,
        page_size: int = 500,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> ListT:
        """One consistent list. If a continue token expires it starts over, unpaged."""

        def collect(limit: int) -> ObjectList:
            whole = ObjectList()
            for page in self.untyped.pages(
                namespace,
                label_selector=label_selector,
                field_selector=field_selector,
                metadata_only=metadata_only,
                managed_fields=managed_fields,
                page_size=limit,
                timeout=timeout,
                cancel=cancel,
            ):
                whole += page
                whole.resource_version = page.resource_version
            return whole

        try:
            return self._as_list(collect(page_size))
        except Gone:
            return self._as_list(collect(0))

    def watch(
        self,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool | str = True,
        send_initial_events: bool = False,
        timeout_seconds: int = 300,
        idle_timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> WatchT:
        """Opens one stream, with bookmarks. Informers are the ones that reconnect.

        Silence for `idle_timeout` seconds breaks it: by default, a little past `timeout_seconds`.
        """
        query = {
            "watch": True,
            "allowWatchBookmarks": True,
            "resourceVersion": resource_version,
            "labelSelector": label_selector,
            "fieldSelector": field_selector,
            "sendInitialEvents": send_initial_events,
            "resourceVersionMatch": "NotOlderThan" if send_initial_events else None,
            "timeoutSeconds": timeout_seconds,
        }
        idle_timeout = idle_timeout or timeout_seconds + self._transport.timeout
        request = Request(
            "GET",
            target(self._collection(namespace), query),
            "watch",
            # The headers come at once, so a dead pooled connection need not cost the idle timeout.
            min(idle_timeout, self._transport.timeout),
            accept=_METADATA.format("") if metadata_only else _JSON,
            streamed=True,
        )
        reader = self._reader(metadata_only, managed_fields)
        watch = Watch(self._transport.open(request, idle_timeout, cancel), reader)
        return self._as_watch(watch, resource_version or "")

    def wait_for(
        self,
        name: str,
        condition: str | Callable[[ObjectT], object],
        namespace: str | None = None,
        *,
        timeout: float | None = 300.0,
        cancel: Cancellation | None = None,
    ) -> ObjectT:
        """Returns the object once the condition of that type is True, or the function's result is.

        The object need not exist yet. Raises `NotFound` if it is deleted, or `TimedOut`.
        """
        read = self._as_object
        test = condition if isinstance(condition, str) else lambda obj: condition(read(obj))
        return read(self._waiter(name, namespace).until(test, timeout, cancel))

    def wait_for_deletion(
        self,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        timeout: float | None = 300.0,
        cancel: Cancellation | None = None,
    ) -> None:
        """Returns once the object is gone, or another has its name. Raises `TimedOut`."""
        self._waiter(name, namespace).until_deleted(uid, timeout, cancel)

    def _waiter(self, name: str, namespace: str | None) -> Waiter:
        segment(name)  # A list would find nothing by a bad name, and never say why.
        home, only = self._home(namespace), field_equals("metadata.name", name)
        return Waiter(
            f"{self.kind} {home}/{name}" if self.namespaced else f"{self.kind} {name}",
            partial(self.untyped.list, home, field_selector=only),
            partial(self.untyped.watch, home, field_selector=only),
        )

    def _reader(self, metadata_only: bool, managed_fields: bool | str) -> ObjectReader:
        if metadata_only:
            self._transport.session.read_in_part.add((self.api_version, self.kind))
        return ObjectReader(self.api_version, self.kind, managed_fields, metadata_only)

    def _home(self, namespace: str | None) -> str:
        return namespace or self._transport.session.namespace

    def _collection(self, namespace: str | None) -> str:
        if self.namespaced and namespace:
            return f"{self._root}/namespaces/{segment(namespace, 'namespace')}/{self.plural}"
        return f"{self._root}/{self.plural}"

    def _path(self, namespace: str | None, name: str, subresource: str | None = None) -> str:
        path = f"{self._collection(self._home(namespace))}/{segment(name)}"
        return f"{path}/{segment(subresource, 'subresource')}" if subresource else path

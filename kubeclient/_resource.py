"""The verbs, for one kind."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

from kubeclient._cancel import Cancellation
from kubeclient._decode import decode_object, decode_page
from kubeclient._discovery import Served, group_path
from kubeclient._errors import Gone, NotFound
from kubeclient._object import Object, ObjectList, ObjectReader, encode
from kubeclient._selector import Selector
from kubeclient._session import Request
from kubeclient._transport import Transport, segment, target
from kubeclient._watch import Watch
from kubeclient._writes import APPLY, Writer, is_bare, refuse_partial, write_options

Body = Mapping[str, Any]
FieldValidation = Literal["Ignore", "Warn", "Strict"]

_JSON = "application/json"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}
_METADATA = "application/json;as=PartialObjectMetadata{};g=meta.k8s.io;v=v1,application/json"


class Resource:
    """For one object, no `namespace` means the body's, or else the client's.

    For `list`, `pages` and `watch` it means all namespaces.
    """

    def __init__(self, transport: Transport, api_version: str, served: Served) -> None:
        self._transport = transport
        self._write = Writer(transport, served.kind).send
        self._root = group_path(api_version)
        self.api_version = api_version
        self.kind = served.kind
        self.plural = served.name
        self.namespaced = served.namespaced
        self.verbs = served.verbs

    def __repr__(self) -> str:
        return f"<Resource {self.api_version} {self.kind}>"

    def get(
        self,
        name: str,
        namespace: str | None = None,
        *,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        request = Request("GET", self._path(namespace, name), "get", self._timeout(timeout))
        return decode_object(self._transport.send(request, cancel))

    def pages(
        self,
        namespace: str | None = None,
        *,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool = True,
        page_size: int = 500,
        cancel: Cancellation | None = None,
    ) -> Iterator[ObjectList]:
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
                self._transport.timeout,
                accept=_METADATA.format("List") if metadata_only else _JSON,
            )
            objects, token = decode_page(self._transport.send(request, cancel), reader)
            yield objects

    def list(
        self,
        namespace: str | None = None,
        *,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool = True,
        page_size: int = 500,
        cancel: Cancellation | None = None,
    ) -> ObjectList:
        """One consistent list. If a continue token expires it starts over, unpaged."""

        def collect(limit: int) -> ObjectList:
            whole = ObjectList()
            for page in self.pages(
                namespace,
                label_selector=label_selector,
                field_selector=field_selector,
                metadata_only=metadata_only,
                managed_fields=managed_fields,
                page_size=limit,
                cancel=cancel,
            ):
                whole += page
                whole.resource_version = page.resource_version
            return whole

        try:
            return collect(page_size)
        except Gone:
            return collect(0)

    def watch(
        self,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        metadata_only: bool = False,
        managed_fields: bool = True,
        send_initial_events: bool = False,
        timeout_seconds: int = 300,
        idle_timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Watch:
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
        return Watch(self._transport.open(request, idle_timeout, cancel), reader)

    def create(
        self,
        body: Body,
        namespace: str | None = None,
        *,
        dry_run: bool = False,
        field_validation: FieldValidation | None = None,
        field_manager: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        path = self._collection(self._home(namespace or _metadata(body).get("namespace")))
        query = write_options(dry_run, field_manager, field_validation)
        name = _name(body) or _metadata(body).get("generateName") or ""
        return self._write("create", name, path, query, self._typed(body), _JSON, timeout, cancel)

    def update(
        self,
        body: Body,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
        dry_run: bool = False,
        field_validation: FieldValidation | None = None,
        field_manager: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        """Replaces the object. A `metadata.resourceVersion` in the body is a precondition.

        The result of a metadata-only read raises `BadRequest`, since it would erase the rest.
        """
        path = self._path_of(body, namespace, subresource)
        self._check_whole(body, namespace, subresource, timeout, cancel)
        query = write_options(dry_run, field_manager, field_validation)
        return self._write(
            "update", _name(body), path, query, self._typed(body), _JSON, timeout, cancel
        )

    def apply(
        self,
        body: Body,
        namespace: str | None = None,
        *,
        field_manager: str,
        force: bool = False,
        subresource: str | None = None,
        dry_run: bool = False,
        field_validation: FieldValidation | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        """Server-side apply."""
        path = self._path_of(body, namespace, subresource)
        # Metadata alone is a sound thing to apply, unless it is what the server gave.
        if _metadata(body).get("creationTimestamp"):
            self._check_whole(body, namespace, subresource, timeout, cancel)
        query = {**write_options(dry_run, field_manager, field_validation), "force": force}
        return self._write(
            "apply", _name(body), path, query, self._typed(body), APPLY, timeout, cancel
        )

    def patch(
        self,
        name: str,
        patch: Body | Sequence[Body],
        namespace: str | None = None,
        *,
        strategy: Literal["merge", "json", "strategic"] = "merge",
        subresource: str | None = None,
        dry_run: bool = False,
        field_validation: FieldValidation | None = None,
        field_manager: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        path = self._path(namespace, name, subresource)
        query = write_options(dry_run, field_manager, field_validation)
        if (media := _PATCH_TYPES.get(strategy)) is None:
            raise ValueError(f"strategy must be one of {', '.join(_PATCH_TYPES)}, got {strategy!r}")
        return self._write("patch", name, path, query, patch, media, timeout, cancel)

    def patch_status(
        self,
        name: str,
        status: Body,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        """Merges `status` in, where None removes a field. A stale version raises `Conflict`."""
        patch: dict[str, Any] = {"status": status}
        if resource_version:
            patch["metadata"] = {"resourceVersion": resource_version}
        return self.patch(
            name, patch, namespace, subresource="status", timeout=timeout, cancel=cancel
        )

    def delete(
        self,
        name: str,
        namespace: str | None = None,
        *,
        uid: str | None = None,
        resource_version: str | None = None,
        propagation: Literal["Foreground", "Background", "Orphan"] = "Background",
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> None:
        """Dependents go too, as with kubectl. A failed precondition raises `Conflict`."""
        options = {
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            "propagationPolicy": propagation,
            "gracePeriodSeconds": grace_period_seconds,
            "dryRun": ["All"] if dry_run else None,
        }
        path = self._path(namespace, name)
        request = Request("DELETE", path, "delete", self._timeout(timeout), encode(options))
        self._transport.send(request, cancel)

    def _reader(self, metadata_only: bool, managed_fields: bool) -> ObjectReader:
        if metadata_only:
            self._transport.session.read_in_part.add((self.api_version, self.kind))
        return ObjectReader(self.api_version, self.kind, managed_fields)

    def _check_whole(
        self,
        body: Body,
        namespace: str | None,
        subresource: str | None,
        timeout: float | None,
        cancel: Cancellation | None,
    ) -> None:
        """As a dict, a partial object looks like an empty one. Only the stored one can tell."""
        read_in_part = (self.api_version, self.kind) in self._transport.session.read_in_part
        if read_in_part and is_bare(body, subresource):
            namespace = namespace or _metadata(body).get("namespace")
            with contextlib.suppress(NotFound):
                stored = self.get(_name(body), namespace, timeout=timeout, cancel=cancel)
                refuse_partial(body, stored)

    def _timeout(self, timeout: float | None) -> float:
        return self._transport.timeout if timeout is None else timeout

    def _typed(self, body: Body) -> Body:
        if "kind" in body and "apiVersion" in body:
            return body
        return {"apiVersion": self.api_version, "kind": self.kind, **body}

    def _home(self, namespace: str | None) -> str:
        return namespace or self._transport.session.namespace

    def _collection(self, namespace: str | None) -> str:
        if self.namespaced and namespace:
            return f"{self._root}/namespaces/{segment(namespace, 'namespace')}/{self.plural}"
        return f"{self._root}/{self.plural}"

    def _path(self, namespace: str | None, name: str, subresource: str | None = None) -> str:
        path = f"{self._collection(self._home(namespace))}/{segment(name)}"
        return f"{path}/{segment(subresource, 'subresource')}" if subresource else path

    def _path_of(self, body: Body, namespace: str | None, subresource: str | None) -> str:
        namespace = namespace or _metadata(body).get("namespace")
        return self._path(namespace, _name(body), subresource)


def _name(body: Body) -> str:
    return _metadata(body).get("name") or ""


def _metadata(body: Body) -> Body:
    return body.get("metadata") or {}

"""The verbs, for one kind."""

import contextlib
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

import msgspec

from kubeclient._cancel import Cancellation
from kubeclient._errors import NotFound, TransportError
from kubeclient._http.session import Request
from kubeclient._http.transport import Query, Transport, target
from kubeclient._objects.decode import decode_object
from kubeclient._objects.models import Model, as_mapping
from kubeclient._objects.object import Object, encode
from kubeclient._objects.partial import may_be_partial, refuse_partial
from kubeclient._objects.selector import Selector
from kubeclient._typed.typed_object import TypedObject
from kubeclient._verbs.discovery import Served
from kubeclient._verbs.reader import Reader
from kubeclient._verbs.writes import APPLY, JSON, Write, observed, send_object, write_options

if TYPE_CHECKING:
    from kubeclient._verbs.aio import AsyncResource

Body = Mapping[str, Any]
Propagation = Literal["Foreground", "Background", "Orphan"]
FieldValidation = Literal["Ignore", "Warn", "Strict"]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Resource(Reader):
    """For one object, no `namespace` means the body's, or else the client's.

    For `list`, `pages` and `watch` it means all namespaces. A body is a mapping or one of the
    official client's models, and needs no `apiVersion` or `kind`.
    """

    def __init__(self, transport: Transport, api_version: str, served: Served) -> None:
        super().__init__(transport, api_version, served)
        self._subresources = served.subresources
        self.subresources = frozenset(served.subresources)

    @cached_property
    def aio(self) -> "AsyncResource":
        """The same verbs, as awaitables."""
        from kubeclient._verbs.aio import AsyncResource

        return AsyncResource(self, self._transport.session.submit)

    def __repr__(self) -> str:
        return f"<Resource {self.api_version} {self.kind}>"

    def create(
        self,
        body: Body | Model,
        namespace: str | None = None,
        *,
        subresource: str | None = None,
        dry_run: bool = False,
        field_validation: FieldValidation | None = None,
        field_manager: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        """With a `subresource`, such as "eviction", the body's name is that of the object."""
        query = write_options(dry_run, field_manager, field_validation)
        write = self._write_of("create", _mapping(body), namespace, subresource)
        return self._send(write, query, JSON, timeout, cancel)

    def update(
        self,
        body: Body | Model,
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
        write = self._write_of("update", _mapping(body), namespace, subresource)
        self._check_whole(write, timeout, cancel)
        query = write_options(dry_run, field_manager, field_validation)
        return self._send(write, query, JSON, timeout, cancel)

    def apply(
        self,
        body: Body | Model,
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
        write = self._write_of("apply", _mapping(body), namespace, subresource)
        # Metadata alone is a sound thing to apply, unless it is what the server gave.
        if _metadata(write.body).get("creationTimestamp"):
            self._check_whole(write, timeout, cancel)
        query = {**write_options(dry_run, field_manager, field_validation), "force": force}
        return self._send(write, query, APPLY, timeout, cancel)

    def patch(
        self,
        name: str,
        patch: Body | Sequence[Body] | Model,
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
        _refuse_typed(patch)
        is_for_status = isinstance(patch, dict) and patch.keys() - {"metadata"} == {"status"}
        if is_for_status and not subresource and "status" in self.subresources:
            raise ValueError(
                f"the server would ignore this status of a {self.kind}; use patch_status"
            )
        query = write_options(dry_run, field_manager, field_validation)
        if (media := _PATCH_TYPES.get(strategy)) is None:
            raise ValueError(f"strategy must be one of {', '.join(_PATCH_TYPES)}, got {strategy!r}")
        write = self._write("patch", namespace, name, subresource, patch)
        return self._send(write, query, media, timeout, cancel)

    def patch_status(
        self,
        name: str,
        status: Body | Model,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> Object:
        """Merges `status` in, where None removes a field. A stale version raises `Conflict`."""
        if isinstance(status, msgspec.Struct) and not status.__struct_config__.omit_defaults:
            raise TypeError(
                f"the defaults of this {type(status).__name__} would erase what is stored; use the "
                "resource of its class, or a dict with only the fields to change"
            )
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
        propagation: Propagation = "Background",
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> None:
        """Dependents go too, as with kubectl. A failed precondition raises `Conflict`."""
        options = {
            "preconditions": {"uid": uid, "resourceVersion": resource_version},
            **_delete_options(propagation, grace_period_seconds, dry_run),
        }
        path = self._path(namespace, name)
        request = Request("DELETE", path, "delete", self._timeout(timeout), encode(options))
        with observed(self._transport, self._write("delete", namespace, name), dry_run) as results:
            answer = self._transport.send(request, cancel)
            with contextlib.suppress(TransportError):  # The object is deleted, whatever it says.
                results.append(decode_object(answer))

    def delete_collection(
        self,
        namespace: str | None = None,
        *,
        label_selector: str | Selector | None = None,
        field_selector: str | None = None,
        everything: bool = False,
        propagation: Propagation = "Background",
        grace_period_seconds: int | None = None,
        dry_run: bool = False,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> None:
        """Deletes what the selectors match in one namespace, by default the client's.

        An empty selector matches everything, so that needs `everything=True`.
        """
        selectors = {"labelSelector": label_selector, "fieldSelector": field_selector}
        # The server skips the empty terms of a field selector.
        if not everything and not any(
            str(text or "").strip(", \t\r\n") for text in selectors.values()
        ):
            raise ValueError(f"give a selector, or everything=True to delete all {self.plural}")
        path = target(self._collection(self._home(namespace)), selectors)
        options = encode(_delete_options(propagation, grace_period_seconds, dry_run))
        request = Request("DELETE", path, "deletecollection", self._timeout(timeout), options)
        with observed(self._transport, self._write("deletecollection", namespace), dry_run):
            self._transport.send(request, cancel)

    def _write(
        self,
        verb: str,
        namespace: str | None,
        name: str = "",
        subresource: str | None = None,
        body: object = None,
    ) -> Write:
        home = self._home(namespace) if self.namespaced else ""
        return Write(verb, self.api_version, self.kind, home, name, subresource or "", body)

    def _write_of(
        self, verb: str, body: Body, namespace: str | None, subresource: str | None
    ) -> Write:
        namespace = namespace or _metadata(body).get("namespace")
        whole = self._with_kind(body, subresource)
        return self._write(verb, namespace, _name(body), subresource, whole)

    def _send(
        self,
        write: Write,
        query: Query,
        media: str,
        timeout: float | None,
        cancel: Cancellation | None,
    ) -> Object:
        if write.verb == "create" and not write.subresource:
            path = self._collection(write.namespace)
        else:
            path = self._path(write.namespace, write.name, write.subresource)
        seconds = self._timeout(timeout)
        return send_object(self._transport, write, path, query, media, seconds, cancel)

    def _check_whole(
        self, write: Write, timeout: float | None, cancel: Cancellation | None
    ) -> None:
        """As a dict, a partial object looks like any other. Only the stored one can tell."""
        body, subresource = write.body, bool(write.subresource)
        read_in_part = (self.api_version, self.kind) in self._transport.session.read_in_part
        if read_in_part and may_be_partial(body, _metadata(body), subresource):
            with contextlib.suppress(NotFound):
                stored = self.get(write.name, write.namespace, timeout=timeout, cancel=cancel)
                subject = f"{self.kind} {stored.key}"
                refuse_partial(body, _metadata(body), stored, subject, subresource)

    def _with_kind(self, body: Body, subresource: str | None) -> Body:
        if "kind" in body and "apiVersion" in body:
            return body
        api_version, kind = self._subresources.get(subresource or "", (self.api_version, self.kind))
        return {"apiVersion": api_version, "kind": kind, **body}


def _name(body: Body) -> str:
    return _metadata(body).get("name") or ""


def _metadata(body: Body) -> Body:
    return _mapping(body.get("metadata") or {})


def _mapping(body: Body | Model) -> Body:
    if isinstance(body, dict | Mapping):
        return body
    _refuse_typed(body)
    return as_mapping(body)


def _refuse_typed(body: object) -> None:
    """Encoded as it is, it would lose the fields that its class does not declare."""
    if isinstance(body, TypedObject):
        name = type(body).__name__
        raise TypeError(f"write a {name} through client.resource({name})")


def _delete_options(propagation: Propagation, grace_period: int | None, dry_run: bool) -> Body:
    return {
        "propagationPolicy": propagation,
        "gracePeriodSeconds": grace_period,
        "dryRun": ["All"] if dry_run else None,
    }

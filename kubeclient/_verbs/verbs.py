"""The verbs that write, which with those of `Reader` make up all of a kind's verbs."""

import contextlib
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Literal, TypeVar, Unpack

import msgspec

from kubeclient._cancel import Cancellation
from kubeclient._errors import NotFound, TransportError
from kubeclient._http.session import Request
from kubeclient._http.transport import target
from kubeclient._objects.decode import decode_object
from kubeclient._objects.models import Model, as_mapping
from kubeclient._objects.object import Object, encode
from kubeclient._objects.partial import may_be_partial, refuse_partial
from kubeclient._objects.selector import Selector
from kubeclient._typed.typed_object import TypedObject
from kubeclient._verbs.options import ApplyOptions, RequestOptions, WriteOptions
from kubeclient._verbs.reader import ListT, ObjectT, Reader, SubresourceT, WatchT
from kubeclient._verbs.writes import APPLY, JSON, Write, observed, send_object

BodyT = TypeVar("BodyT")
Body = Mapping[str, Any]
Propagation = Literal["Foreground", "Background", "Orphan"]
Strategy = Literal["merge", "json", "strategic"]

_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "json": "application/json-patch+json",
    "strategic": "application/strategic-merge-patch+json",
}


class Verbs(
    Reader[ObjectT, ListT, WatchT, SubresourceT],
    Generic[ObjectT, ListT, WatchT, BodyT, SubresourceT],
):
    """Every verb, once. A subclass says what form the bodies and the results have."""

    @abstractmethod
    def _as_body(self, body: BodyT) -> Body: ...

    def create(
        self,
        body: BodyT,
        namespace: str | None = None,
        *,
        subresource: SubresourceT | None = None,
        **options: Unpack[WriteOptions],
    ) -> ObjectT:
        """Creates an object. For a `subresource`, such as "eviction", the body names its object."""
        write = self._write_of("create", body, namespace, subresource)
        return self._send(write, JSON, options)

    def update(
        self,
        body: BodyT,
        namespace: str | None = None,
        *,
        subresource: SubresourceT | None = None,
        **options: Unpack[WriteOptions],
    ) -> ObjectT:
        """Replaces the object. A `metadata.resourceVersion` in the body is a precondition.

        The result of a metadata-only read raises `BadRequest`, since it would erase the rest.
        """
        write = self._write_of("update", body, namespace, subresource)
        self._check_whole(write, options)
        return self._send(write, JSON, options)

    def apply(
        self,
        body: BodyT,
        namespace: str | None = None,
        *,
        field_manager: str,
        force: bool = False,
        subresource: SubresourceT | None = None,
        **options: Unpack[ApplyOptions],
    ) -> ObjectT:
        """Server-side apply. `force` takes over the fields that another manager owns."""
        write = self._write_of("apply", body, namespace, subresource)
        # Metadata alone is a sound thing to apply, unless it is what the server gave.
        if _metadata(write.body).get("creationTimestamp"):
            self._check_whole(write, options)
        return self._send(write, APPLY, {**options, "field_manager": field_manager}, force)

    def patch(
        self,
        name: str,
        patch: BodyT | Body | Sequence[Body],
        namespace: str | None = None,
        *,
        strategy: Strategy = "merge",
        subresource: SubresourceT | None = None,
        **options: Unpack[WriteOptions],
    ) -> ObjectT:
        """Changes part of the object. With the strategy "json", `patch` is a list of operations."""
        _refuse_typed(patch)
        is_for_status = isinstance(patch, dict) and patch.keys() - {"metadata"} == {"status"}
        if is_for_status and not subresource and "status" in self.subresources:
            raise ValueError(
                f"the server would ignore this status of a {self.kind}; use patch_status"
            )
        if (media := _PATCH_TYPES.get(strategy)) is None:
            raise ValueError(f"strategy must be one of {', '.join(_PATCH_TYPES)}, got {strategy!r}")
        return self._send(self._write("patch", namespace, name, subresource, patch), media, options)

    def patch_status(
        self,
        name: str,
        status: Body | Model | msgspec.Struct,
        namespace: str | None = None,
        *,
        resource_version: str | None = None,
        **options: Unpack[RequestOptions],
    ) -> ObjectT:
        """Merges `status` in, where None removes a field. A stale version raises `Conflict`."""
        if isinstance(status, msgspec.Struct) and not status.__struct_config__.omit_defaults:
            raise TypeError(
                f"the defaults of this {type(status).__name__} would erase what is stored; use the "
                "resource of its class, or a dict with only the fields to change"
            )
        patch: dict[str, Any] = {"status": status}
        if resource_version:
            patch["metadata"] = {"resourceVersion": resource_version}
        write = self._write("patch", namespace, name, "status", patch)
        return self._send(write, _PATCH_TYPES["merge"], options)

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
        path, seconds = self._path(namespace, name), self._transport.timeout_for(timeout)
        request = Request("DELETE", path, "delete", seconds, encode(options))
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
        seconds = self._transport.timeout_for(timeout)
        request = Request("DELETE", path, "deletecollection", seconds, options)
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
        self, verb: str, given: BodyT, namespace: str | None, subresource: str | None
    ) -> Write:
        body = self._as_body(given)
        if not ("kind" in body and "apiVersion" in body):
            own = self.api_version, self.kind
            api_version, kind = self._served.subresources.get(subresource or "", own)
            body = {"apiVersion": api_version, "kind": kind, **body}
        metadata = _metadata(body)
        namespace = namespace or metadata.get("namespace")
        return self._write(verb, namespace, metadata.get("name") or "", subresource, body)

    def _send(
        self, write: Write, media: str, options: Mapping[str, Any], force: bool = False
    ) -> ObjectT:
        if write.verb == "create" and not write.subresource:
            path = self._collection(write.namespace)
        else:
            path = self._path(write.namespace, write.name, write.subresource)
        return self._as_object(send_object(self._transport, write, path, media, force, **options))

    def _stored(self, name: str, namespace: str | None, options: RequestOptions) -> Object:
        """The read that a write needs first."""
        timeout, cancel = options.get("timeout"), options.get("cancel")
        return self.untyped.get(name, namespace, timeout=timeout, cancel=cancel)

    def _check_whole(self, write: Write, options: RequestOptions) -> None:
        """As a dict, a partial object looks like any other. Only the stored one can tell."""
        body, subresource = write.body, bool(write.subresource)
        read_in_part = (self.api_version, self.kind) in self._transport.session.read_in_part
        if read_in_part and may_be_partial(body, _metadata(body), subresource):
            with contextlib.suppress(NotFound):
                stored = self._stored(write.name, write.namespace, options)
                subject = f"{self.kind} {stored.key}"
                refuse_partial(body, _metadata(body), stored, subject, subresource)


def as_body(body: Body | Model) -> Body:
    if isinstance(body, dict | Mapping):
        return body
    _refuse_typed(body)
    return as_mapping(body)


def _metadata(body: Body) -> Body:
    return as_body(body.get("metadata") or {})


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

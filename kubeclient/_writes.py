"""Sends an object, and speaks up where that would lose data or the object is too large."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

from kubeclient._cancel import Cancellation
from kubeclient._decode import decode_object
from kubeclient._errors import ApiError, BadRequest, KubeError, TransportError
from kubeclient._object import Object, encode
from kubeclient._session import Request
from kubeclient._transport import Query, Transport, target

APPLY = "application/apply-patch+yaml"
# The server reads an apply as YAML, which refuses these characters or takes them for line breaks.
_NOT_YAML = re.compile("[\x7f-\x9f\u2028\u2029\ufffe\uffff]")
_METHODS = {"create": "POST", "update": "PUT", "apply": "PATCH", "patch": "PATCH"}
_MIB = 1024 * 1024
_REQUEST_LIMIT = 3 * _MIB
# etcd's own refusal, and that of the API server's connection to it. Both arrive as a 500.
_TOO_LARGE_FOR_ETCD = ("etcdserver: request is too large", "trying to send message larger than max")
_ENVELOPE = {"apiVersion", "api_version", "kind", "metadata"}


class Writer:
    """For one kind."""

    def __init__(self, transport: Transport, kind: str) -> None:
        self._transport = transport
        self._kind = kind

    def send(
        self,
        verb: str,
        name: str,
        path: str,
        query: Query,
        body: object,
        media: str,
        timeout: float | None,
        cancel: Cancellation | None,
    ) -> Object:
        data = encode(body)
        if media == APPLY:
            data = _NOT_YAML.sub(lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
        timeout = self._transport.timeout if timeout is None else timeout
        request = Request(_METHODS[verb], target(path, query), verb, timeout, data, media)
        try:
            result = decode_object(self._transport.send(request, cancel))
        except KubeError as error:
            if explained := _too_large(error, f"{self._kind} {name!r}", len(data)):
                raise explained from None
            raise
        # An Object that is sent back and changes nothing was most likely edited in vain.
        version = body.resource_version if isinstance(body, Object) else ""
        if version and version == result.resource_version and not query["dryRun"]:
            warnings.warn(
                f"a {self._kind} was written back unchanged. An Object is read-only, and "
                'obj["spec"] is a copy: edit body = obj.to_dict() and send that, or use patch()',
                stacklevel=3,
            )
        return result


def write_options(dry_run: bool, manager: str | None, validation: str | None) -> Query:
    return {
        "dryRun": "All" if dry_run else None,
        "fieldManager": manager,
        "fieldValidation": validation,
    }


def is_bare(body: Mapping[str, Any], subresource: str | None) -> bool:
    """Whether it holds only metadata. The server ignores a status outside a subresource."""
    envelope = _ENVELOPE if subresource else _ENVELOPE | {"status"}
    return all(name in envelope or body[name] is None for name in body)


def refuse_partial(body: Mapping[str, Any], stored: Object) -> None:
    if missing := [name for name in stored if name not in _ENVELOPE and body.get(name) is None]:
        raise BadRequest(
            f"the body for {stored.kind} {stored.key} has only metadata, as after a metadata_only "
            f"read, and lacks the stored {', '.join(missing)}; use patch(), or get() the whole "
            "object. To empty a field, give it an empty value",
            code=400,
            reason="BadRequest",
        )


def _too_large(error: KubeError, subject: str, size: int) -> KubeError | None:
    """The same error, with the object's name and the limit, if its size may be the cause."""
    sized = f"{subject} is too large at {size / _MIB:.1f} MiB"
    if isinstance(error, TransportError) and error.sent and size > _REQUEST_LIMIT:
        return TransportError(f"{sized}, since the API server takes 3 MiB by default: {error}")
    if isinstance(error, ApiError):
        if any(text in error.message for text in _TOO_LARGE_FOR_ETCD):
            sized = f"{subject} is too large for etcd, which takes 1.5 MiB by default"
        elif error.code != 413:
            return None
        return type(error)(f"{sized}: {error.message}", code=error.code, reason=error.reason)
    return None

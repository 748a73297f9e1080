"""Sends an object, and speaks up where that would lose data or the object is too large."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from kubeclient._cancel import Cancellation
from kubeclient._errors import ApiError, Cancelled, KubeError, ServerError, TransportError
from kubeclient._http.session import Request
from kubeclient._http.transport import Transport, target
from kubeclient._objects.decode import decode_object
from kubeclient._objects.object import Object, encode
from kubeclient._verbs.options import FieldValidation

APPLY = "application/apply-patch+yaml"
JSON = "application/json"
# The server reads an apply as YAML, which refuses these characters or takes them for line breaks.
_NOT_YAML = "[\x7f-\x9f\u2028\u2029\ufffe\uffff]"
_METHODS = {"create": "POST", "update": "PUT", "apply": "PATCH", "patch": "PATCH"}
_MIB = 1024 * 1024
_REQUEST_LIMIT = 3 * _MIB
# etcd's own refusal, and that of the API server's connection to it. Both arrive as a 500.
_TOO_LARGE_FOR_ETCD = ("etcdserver: request is too large", "trying to send message larger than max")


class Write(NamedTuple):
    """A request that changes an object, as `Client.add_write_observer` tells of it."""

    #: create, update, apply, patch, delete or deletecollection.
    verb: str
    api_version: str
    kind: str
    #: Empty for a cluster-scoped kind.
    namespace: str
    #: Empty for `generateName`, and for a collection.
    name: str
    subresource: str
    body: Any


def send_object(
    transport: Transport,
    write: Write,
    path: str,
    media: str,
    force: bool,
    *,
    dry_run: bool = False,
    field_validation: FieldValidation | None = None,
    field_manager: str | None = None,
    timeout: float | None = None,
    cancel: Cancellation | None = None,
) -> Object:
    """Names each of the `WriteOptions`, so that a misspelt one raises before anything is sent."""
    body, data = write.body, encode(write.body)
    if media == APPLY:
        data = re.sub(_NOT_YAML, lambda found: f"\\u{ord(found[0]):04x}", data.decode()).encode()
    query = {
        "dryRun": "All" if dry_run else None,
        "fieldManager": field_manager,
        "fieldValidation": field_validation,
        "force": force,
    }
    seconds = transport.timeout_for(timeout)
    request = Request(_METHODS[write.verb], target(path, query), write.verb, seconds, data, media)
    try:
        with observed(transport, write, dry_run) as results:
            results.append(result := decode_object(transport.send(request, cancel)))
    except KubeError as error:
        subject = f"{write.kind} {write.name!r}" if write.name else f"the new {write.kind}"
        if explained := _too_large(error, subject, len(data)):
            raise explained from None
        raise
    # An Object that is sent back and changes nothing was most likely edited in vain.
    version = body.resource_version if isinstance(body, Object) else ""
    if version and version == result.resource_version and not dry_run:
        warnings.warn(
            f"a {write.kind} was written back unchanged. An Object is read-only, and "
            'obj["spec"] is a copy: edit body = obj.to_dict() and send that, or use patch()',
            stacklevel=4,
        )
    return result


@contextmanager
def observed(transport: Transport, write: Write, dry_run: bool) -> Iterator[list[Object]]:
    """Tells the write observers. The block adds the server's answer to the list, if it has one."""
    observers = () if dry_run else transport.session.write_observers.all
    endings = [ending for observer in observers if (ending := observer(write))]
    results: list[Object] = []
    try:
        yield results
    except KubeError as error:
        if not (isinstance(error, Cancelled | ServerError) or getattr(error, "sent", False)):
            endings.clear()
        raise
    finally:
        for ending in endings:
            ending(results[0] if results else None)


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

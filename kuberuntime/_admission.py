"""From the JSON of an AdmissionReview, through the user's handler, to the JSON of the answer."""

import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Literal

import msgspec
from msgspec import UNSET
from structlog.contextvars import bound_contextvars

from kubeclient import DecodeError, Object, TypedObject
from kuberuntime._errors import Denied
from kuberuntime._finalizers import finalizers_of
from kuberuntime._log import log
from kuberuntime._webhooks import Webhook


@dataclass(frozen=True, kw_only=True)
class AdmissionRequest:
    """What a webhook's handler can know of the request, besides its objects."""

    operation: str
    """CREATE, UPDATE or DELETE."""
    username: str
    groups: tuple[str, ...]
    dry_run: bool
    """Nothing will be stored, so the handler must change nothing either."""
    warnings: list[str] = field(default_factory=list)

    def warn(self, text: str) -> None:
        """Shows `text` to the sender, whether the request is allowed or denied."""
        # The API server drops a warning that has a line break.
        self.warnings.append(" ".join(text.split()))


_current: ContextVar[AdmissionRequest] = ContextVar("admission_request")


def admission_request() -> AdmissionRequest:
    """The request that the calling webhook handler is deciding."""
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("admission_request() works only in a webhook's handler") from None


class Malformed(Exception):
    """The body is no review for this webhook. The text quotes nothing of its objects."""


class _Kind(msgspec.Struct, frozen=True):
    version: str
    kind: str
    group: str = ""


class _User(msgspec.Struct, frozen=True):
    username: str = ""
    groups: tuple[str, ...] | None = None


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    kind: _Kind
    operation: Literal["CREATE", "UPDATE", "DELETE"]
    user_info: _User = _User()
    dry_run: bool | None = None
    object: dict[str, Any] | None = None
    old_object: dict[str, Any] | None = None


class _Review(msgspec.Struct, rename="camel"):
    api_version: Literal["admission.k8s.io/v1"]
    kind: Literal["AdmissionReview"]
    request: _Request


def review(
    webhook: Webhook, body: bytes, finish: Callable[[object], Any], failed: Callable[[], None]
) -> bytes:
    """Raises only Malformed: whatever goes wrong in the handler is a denial.

    `finish` awaits what the handler returns, if need be. `failed` hears of an unexpected error.
    """
    sent, obj, old = _read(webhook, body)
    request = AdmissionRequest(
        operation=sent.operation,
        username=sent.user_info.username,
        groups=sent.user_info.groups or (),
        dry_run=bool(sent.dry_run),
    )
    token = _current.set(request)
    try:
        with bound_contextvars(webhook=webhook.path, key=obj.key):
            if sent.operation == "UPDATE" and old and _only_removes_finalizers(old, obj):
                response: dict[str, Any] = {"allowed": True}
            elif webhook.verb == "mutate":
                response = _mutate(webhook, obj, finish)
            else:
                response = _validate(webhook, obj, old, finish)
    except Denied as denial:
        response = _denial(denial.code, str(denial))
    except BaseException as error:
        failed()
        trace = _describe(webhook, error)
        log.error("webhook failed", webhook=webhook.path, key=obj.key, exception=trace)
        # Not the text of another's error, which may quote what the sender has no right to read.
        cause = f"the webhook failed with {type(error).__name__}; see its log"
        response = _denial(500, str(error) if isinstance(error, _Misuse) else cause)
    finally:
        _current.reset(token)
    response |= {"uid": sent.uid, "warnings": [_utf8(text) for text in request.warnings]}
    return msgspec.json.encode(
        {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
    )


def _read(webhook: Webhook, body: bytes) -> tuple[_Request, Object, Object | None]:
    try:
        sent = msgspec.json.decode(body, type=_Review).request
        obj, old = (
            None if each is None else Object.from_dict(each)
            for each in (sent.object, sent.old_object)
        )
    except (msgspec.DecodeError, ValueError, RecursionError) as error:
        raise Malformed(f"the body is not an AdmissionReview: {error}") from None
    if sent.kind != _Kind(webhook.version, webhook.kind, webhook.group):
        raise Malformed(f"this path reviews only {webhook.kind} in {webhook.api_version}")
    if sent.operation not in webhook.operations:
        raise Malformed(f"this path reviews only {' and '.join(webhook.operations)}")
    if sent.operation == "DELETE":
        obj = old
    if obj is None:
        raise Malformed(f"the review of this {sent.operation} has no object")
    return sent, obj, old


def _mutate(webhook: Webhook, obj: Object, finish: Callable[[object], Any]) -> dict[str, Any]:
    from jsonpatch import make_patch  # Not at the top: most programs serve no webhook.

    shape = webhook.shape
    # A dict, because edits to an Object's parts would be lost without a word.
    result = finish(webhook.handler(obj.to_dict() if shape is None else _fit(shape, obj)))
    if isinstance(result, TypedObject):
        result = result.to_dict(base=obj)  # With the fields that the class does not declare.
    if not isinstance(result, Mapping):
        raise _Misuse(f"a mutating handler must return the object, not {type(result).__name__}")
    patch = make_patch(obj.to_dict(), Object.from_dict(result).to_dict()).patch
    if not patch:
        return {"allowed": True}
    # msgspec encodes bytes as base64, which is what the server expects.
    return {"allowed": True, "patchType": "JSONPatch", "patch": msgspec.json.encode(patch)}


def _validate(
    webhook: Webhook, obj: Object, old: Object | None, finish: Callable[[object], Any]
) -> dict[str, Any]:
    shape = webhook.shape
    arguments = (obj, old) if shape is None else (_fit(shape, obj), _fit_old(shape, old, obj))
    # Letting `return False` pass would allow exactly what its author meant to deny.
    if (result := finish(webhook.handler(*arguments))) is not None:
        raise _Misuse(
            f"a validating handler returns None or raises Denied; got {type(result).__name__}"
        )
    return {"allowed": True}


def _fit(shape: type[TypedObject], obj: Object) -> TypedObject:
    try:
        return shape.from_object(obj)
    except DecodeError as error:
        raise Denied(str(error), code=400) from None


def _fit_old(shape: type[TypedObject], old: Object | None, new: Object) -> TypedObject | None:
    """A stored object that does not fit must stay open to repair, and its other fields checked.

    So the handler gets it with the new object's values in place of those that do not fit.
    """
    if old is None:
        return None
    root = {"object": new.to_dict()}

    def fits() -> bool:
        try:
            Object.from_dict(root["object"]).view(shape)
        except msgspec.ValidationError:
            return False
        return True

    def restore(holder: Any, place: Any, value: Any) -> None:
        """Puts back as much of `value` as fits. Invariant: the root fits."""
        kept = holder.get(place, UNSET) if isinstance(holder, dict) else holder[place]
        if kept == value:
            return
        _put(holder, place, value)
        if fits():
            return
        _put(holder, place, kept)
        if isinstance(kept, dict) and isinstance(value, dict):
            for name in kept | value:
                restore(kept, name, value.get(name, UNSET))
        elif isinstance(kept, list) and isinstance(value, list):
            for index, item in enumerate(value[: len(kept)]):
                restore(kept, index, item)

    with suppress(DecodeError):
        return shape.from_object(old)
    restore(root, "object", old.to_dict())
    return shape.from_object(Object.from_dict(root["object"]))


def _put(holder: Any, place: Any, value: Any) -> None:
    if value is UNSET:
        del holder[place]
    else:
        holder[place] = value


def _only_removes_finalizers(old: Object, new: Object) -> bool:
    """Denying that could leave an object that can never be deleted."""
    if not set(finalizers_of(new)) < set(finalizers_of(old)):
        return False
    before, after = old.to_dict(), new.to_dict()
    removed = set(finalizers_of(old)) - set(finalizers_of(new))
    for metadata in (before["metadata"], after["metadata"]):
        for name in ("finalizers", "generation", "managedFields", "resourceVersion"):
            metadata.pop(name, None)
        metadata.setdefault("annotations", {})
    for name in removed - new.annotations.keys():  # `finalize=` keeps a note under the same name.
        before["metadata"]["annotations"].pop(name, None)
    return before == after


class _Misuse(TypeError):
    """A handler broke its contract. The text is ours, and so is safe to show."""


def _denial(code: int, message: str) -> dict[str, Any]:
    return {"allowed": False, "status": {"code": code, "message": _utf8(message)}}


def _utf8(text: str) -> str:
    return text.encode(errors="replace").decode()


def _describe(webhook: Webhook, error: BaseException) -> str:
    if (webhook.api_version, webhook.kind) != ("v1", "Secret") or isinstance(error, _Misuse):
        return traceback.format_exc()
    # An error's text often quotes the value that caused it.
    return "".join(traceback.format_tb(error.__traceback__)) + type(error).__name__

"""Converts objects between the versions of a custom resource, for the API server."""

import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

import msgspec

from kubeclient import DecodeError, Object, TypedObject, crd_for, kind_info
from kuberuntime._admission import Malformed
from kuberuntime._log import log

PATH = "/convert"


@dataclass(frozen=True)
class _Step:
    source: type[TypedObject]
    target: type[TypedObject]
    function: Callable[[Any], object]


class _Request(msgspec.Struct):
    uid: str
    wanted: str = msgspec.field(name="desiredAPIVersion")
    objects: list[dict[str, Any]] | None = None


class _Review(msgspec.Struct, rename="camel"):
    api_version: Literal["apiextensions.k8s.io/v1"]
    kind: Literal["ConversionReview"]
    request: _Request


class Conversions:
    """The steps between versions, for any number of kinds."""

    def __init__(self) -> None:
        self._steps: list[_Step] = []

    def __bool__(self) -> bool:
        return bool(self._steps)

    def add(
        self,
        old: type[TypedObject],
        new: type[TypedObject],
        up: Callable[[Any], object],
        down: Callable[[Any], object],
    ) -> None:
        crd_for(new, old)  # Raises unless they are two versions of one kind.
        if self.chain(old.kind, old.api_version, new.api_version) is not None:
            raise ValueError(f"{old.kind} is converted between these two versions already")
        self._steps += [_Step(old, new, up), _Step(new, old, down)]

    def classes(self) -> Iterator[type[TypedObject]]:
        """Those that were added last come first, and of a pair the newer."""
        return (step.source for step in reversed(self._steps))

    def crd_names(self) -> list[str]:
        return sorted({f"{i.plural}.{i.group}" for i in map(kind_info, self.classes())})

    def chain(self, kind: str, source: str, target: str) -> list[_Step] | None:
        """The steps from one API version to another, or None if none lead there."""
        chains: dict[str, list[_Step]] = {source: []}
        reached = [source]
        for version in reached:
            for step in self._steps:
                is_next = (step.source.kind, step.source.api_version) == (kind, version)
                if is_next and step.target.api_version not in chains:
                    chains[step.target.api_version] = [*chains[version], step]
                    reached.append(step.target.api_version)
        return chains.get(target)

    def review(
        self, body: bytes, finish: Callable[[object], Any], failed: Callable[[], None]
    ) -> bytes:
        """Raises only Malformed. If one object cannot be converted, the whole request fails."""
        try:
            sent = msgspec.json.decode(body, type=_Review).request
            objects = [Object.from_dict(each) for each in sent.objects or ()]
        except (msgspec.DecodeError, ValueError, RecursionError) as error:
            raise Malformed(f"the body is not a ConversionReview: {error}") from None
        converted: list[Object] = []
        response: dict[str, Any] = {"result": {"status": "Success"}, "convertedObjects": converted}
        for obj in objects:
            try:
                converted.append(self._convert(obj, sent.wanted, finish))
            except BaseException as error:
                failed()
                log.error("conversion failed", key=obj.key, exception=traceback.format_exc())
                why = str(error) or type(error).__name__
                message = f"cannot convert {obj.kind} {obj.key} to {sent.wanted}: {why}"
                text = message.encode(errors="replace").decode()
                response = {"result": {"status": "Failure", "message": text}}
                break
        kind = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "ConversionReview"}
        if "convertedObjects" in response:
            response["convertedObjects"] = [msgspec.Raw(each.to_json()) for each in converted]
        return msgspec.json.encode(kind | {"response": response | {"uid": sent.uid}})

    def _convert(self, obj: Object, wanted: str, finish: Callable[[object], Any]) -> Object:
        if (steps := self.chain(obj.kind, obj.api_version, wanted)) is None:
            raise LookupError(f"no manager.convert leads there from {obj.api_version}")
        for step in steps:
            given = step.source.from_object(obj)
            result = finish(step.function(given))
            if not isinstance(result, step.target):
                got = type(result).__name__
                raise TypeError(f"the function must return a {step.target.__name__}, not {got}")
            body = result.to_dict()
            body["metadata"] = _metadata(obj, given, result)
            if obj.get("status") and not _has_own_status(result):
                body["status"] = _carried_status(obj, body, step.target)
            obj = Object.from_dict(body)
        return obj


def _metadata(source: Object, given: TypedObject, result: TypedObject) -> dict[str, Any]:
    """The source's. A function may change labels and annotations, as to keep a field in one."""
    metadata: dict[str, Any] = source["metadata"]
    is_copy = result.metadata is given.metadata or bool(result.uid)
    for name in ("labels", "annotations"):
        own = getattr(result.metadata, name)
        metadata[name] = own if is_copy else getattr(given.metadata, name) | own
    return metadata


def _has_own_status(result: TypedObject) -> bool:
    for field in msgspec.structs.fields(result):
        if field.name == "status":
            factory = field.default_factory
            default = field.default if factory is msgspec.NODEFAULT else factory()
            return bool(getattr(result, field.name) != default)
    return False


def _carried_status(source: Object, body: dict[str, Any], target: type[TypedObject]) -> Any:
    """A function that leaves the status out must not erase it. It goes along if all of it fits."""
    status = source["status"]
    try:
        read = target.from_object(Object.from_dict(body | {"status": status}))
        lacking = list(_undeclared({"status": status}, read, ""))
    except DecodeError as error:
        lacking = [str(error)]
    if lacking:
        raise ValueError(
            f"the function gave no status, and {target.__name__} cannot take the old one as it "
            f"is: {', '.join(lacking)}"
        )
    return status


def _undeclared(stored: Any, read: Any, path: str) -> Iterator[str]:
    if isinstance(read, msgspec.Struct):
        names = zip(read.__struct_encode_fields__, read.__struct_fields__, strict=True)
        read = {json_name: getattr(read, name) for json_name, name in names}
    if isinstance(stored, dict) and isinstance(read, dict):
        for name, value in stored.items():
            inner = f"{path}.{name}".lstrip(".")
            yield from _undeclared(value, read[name], inner) if name in read else [inner]
    elif isinstance(stored, list) and isinstance(read, list | tuple):
        for pair in zip(stored, read, strict=False):
            yield from _undeclared(*pair, path)

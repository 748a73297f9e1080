"""Decoding of answers that may not have come from an API server at all."""

import contextlib
from collections.abc import Iterator
from typing import TypeVar

import msgspec

from kubeclient._errors import TransportError
from kubeclient._objects.object import Object, ObjectList, ObjectReader
from kubeclient._objects.split import Fields, members, split

T = TypeVar("T")


class _ListMetadata(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    token: str = msgspec.field(default="", name="continue")


class _Page(msgspec.Struct):
    metadata: _ListMetadata
    items: list[Fields] | None = None


def decode(body: bytes, shape: type[T]) -> T:
    with _from_an_api_server():
        return msgspec.json.decode(body, type=shape)


def decode_object(body: bytes) -> Object:
    with _from_an_api_server():
        return Object(split(body))


def decode_page(body: bytes, reader: ObjectReader) -> tuple[ObjectList, str]:
    """The objects of one page, and the token for the next one, which is empty after the last."""
    with _from_an_api_server():
        try:
            page = msgspec.json.decode(body, type=_Page)
        except RecursionError:
            fields = split(body)
            metadata = msgspec.json.decode(fields.get("metadata", b""), type=_ListMetadata)
            page = _Page(metadata, [split(item) for item in members(fields.get("items", b""))])
        objects = ObjectList(map(reader.read, page.items or ()), page.metadata.resource_version)
        return objects, page.metadata.token


@contextlib.contextmanager
def _from_an_api_server() -> Iterator[None]:
    try:
        yield
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TransportError(f"the answer is not a Kubernetes API server's: {error}") from None

"""Decoding of answers that may not have come from an API server at all."""

from typing import TypeVar

import msgspec

from kubeclient._errors import TransportError

T = TypeVar("T")


def decode(body: bytes, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise TransportError(f"the answer is not a Kubernetes API server's: {error}") from None

"""Cuts JSON into its members without decoding them, however deeply they nest.

The server stores objects nested thousands of levels deep, and msgspec gives up at the interpreter's
recursion limit. One such object must not take a list or a watch with it, so there is a slow way.
"""

import re

import msgspec
from msgspec import Raw

#: An object's top-level fields, each still a slice of the buffer that it arrived in.
Fields = dict[str, Raw]

_decode_fields = msgspec.json.Decoder(Fields).decode
_TOKEN = re.compile(rb'"(?:[^"\\]++|\\.)*+"|[][{},:]')


def split(data: bytes | Raw) -> Fields:
    """The fields of a JSON object."""
    try:
        return _decode_fields(data)
    except RecursionError:
        parts = members(data)
        names = (msgspec.json.decode(name, type=str) for name in parts[::2])
        return dict(zip(names, map(Raw, parts[1::2]), strict=False))


def members(data: bytes | Raw) -> list[bytes]:
    """The items of a JSON array, or an object's names and values in turn. Does not validate."""
    text = bytes(data)
    parts = []
    depth = start = 0
    for token in _TOKEN.finditer(text):
        mark = token[0]
        if depth == 1 and mark in (b",", b":", b"]", b"}"):
            parts.append(text[start : token.start()].strip())
            start = token.end()
        if mark in (b"[", b"{"):
            depth += 1
            if depth == 1:
                start = token.end()
        elif mark in (b"]", b"}"):
            depth -= 1
    return [part for part in parts if part]

"""Notices a view whose snake_case fields miss the object's camelCase ones."""

import re
import warnings
from functools import lru_cache
from typing import Any

from msgspec import inspect

from kubeclient._objects.lenient import type_nodes


def warn_of_missed_fields(shape: Any, json: bytes) -> None:
    for name, camel in _snake_case_fields(shape):
        if f'"{name}":'.encode() not in json and (found := camel.search(json)):
            warnings.warn(
                f"view() does not fill the field {name!r}, which the object spells "
                f'{found[1].decode()!r}; use that name, or a msgspec.Struct with rename="camel"',
                stacklevel=3,
            )


@lru_cache(maxsize=256)
def _snake_case_fields(shape: Any) -> list[tuple[str, re.Pattern[bytes]]]:
    """At any depth, each with a pattern for its other spelling: `podIP` for `pod_ip`."""
    fields = (node for node in type_nodes(shape) if isinstance(node, inspect.Field))
    names = {field.encode_name for field in fields if "_" in field.encode_name.strip("_")}
    return [
        (name, re.compile(f'"({re.escape(name.replace("_", ""))})":'.encode(), re.IGNORECASE))
        for name in sorted(names)
    ]

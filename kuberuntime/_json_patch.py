"""The JSON patch (RFC 6902) between two documents."""

from collections.abc import Iterator
from typing import Any


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """The operations that turn `old` into `new`. What is equal in both is not mentioned."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            member = f"{path}/{name.replace('~', '~0').replace('/', '~1')}"
            if name not in new:
                yield {"op": "remove", "path": member}
            elif name not in old:
                yield {"op": "add", "path": member, "value": new[name]}
            else:
                yield from json_patch(old[name], new[name], member)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, item in enumerate(old):
            yield from json_patch(item, new[index], f"{path}/{index}")
    # To Python, True equals 1.
    elif old != new or isinstance(old, bool) != isinstance(new, bool):
        yield {"op": "replace", "path": path, "value": new}

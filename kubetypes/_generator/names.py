"""Python's names for a schema's. Whatever the input, the result is a plain ASCII identifier."""

import keyword
import re
from collections.abc import Collection, Iterable

# An abbreviation and its plural are one word: podIPs, hostIPC, nonResourceURLs.
_WORD = re.compile(r"[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])[0-9]*|[A-Z]?[a-z]+[0-9]*|[0-9]+")
# In a class's body, a field of such a name would hide what the later annotations refer to.
_IN_ANNOTATIONS = {"bool", "bytes", "datetime", "dict", "float", "int", "list", "msgspec", "str"}


def field_names(json_names: Iterable[str], taken: Collection[str] = ()) -> dict[str, str]:
    """By JSON name. Of two that collide, the one in plain camelCase keeps the plain name."""
    names: dict[str, str] = {}
    used: set[str] = set()
    for json_name in sorted(json_names, key=lambda each: camel(_snake(each)) != each):
        name = _snake(json_name)
        if keyword.iskeyword(name) or name in _IN_ANNOTATIONS or name in taken:
            name += "_"
        names[json_name] = unique(name, used, "" if name.endswith("_") else "_")
    return names


def class_name(text: str) -> str:
    name = "".join(word[0].upper() + word[1:] for word in _WORD.findall(text))
    return name or "Field"


def camel(name: str) -> str:
    """As msgspec's `rename="camel"` does."""
    first, *rest = name.split("_")
    return first + "".join(word.title() for word in rest)


def unique(name: str, used: set[str], separator: str = "") -> str:
    """Adds a number if need be, and adds the result to `used`."""
    result, number = name, 1
    while result in used:
        number += 1
        result = f"{name}{separator}{number}"
    used.add(result)
    return result


def _snake(text: str) -> str:
    name = "_".join(_WORD.findall(text)).lower()
    return name if name[:1].isalpha() else f"field_{name}".rstrip("_")

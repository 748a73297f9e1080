"""Keeps the fields that a struct's class does not declare with that struct, wherever it goes.

A plain `msgspec.Struct` has no room for them. So a struct that was read from JSON with such fields,
at any depth, is replaced by an instance of a subclass that remembers that JSON. Most have none.
"""

import copy
from collections.abc import Callable
from functools import lru_cache
from typing import Any, ClassVar, NamedTuple

import msgspec
from msgspec import Raw, Struct, structs

from kubeclient._objects.split import Fields, split
from kubeclient._typed.strict import fits_exactly

_READ_FROM = "_read_from"
_EQUALITY, _ORDER = ("__eq__", "__ne__"), ("__lt__", "__le__", "__gt__", "__ge__")
_split_items = msgspec.json.Decoder(list[Raw]).decode

#: The uid and the resourceVersion of an object.
Version = tuple[str, str]


class ReadFrom(NamedTuple):
    version: Version
    json: bytes


class Remembers:
    """For a struct with `dict=True`, whose `__dict__` msgspec's own copies would leave behind."""

    __slots__ = ()

    def __copy__(self) -> Any:
        return self.__replace__()

    def __replace__(self: Any, **changes: Any) -> Any:
        twin = structs.replace(self, **changes)
        vars(twin).update(vars(self))
        return twin

    def __reduce__(self: Any) -> tuple[Any, ...]:
        shape = (self._declared, self._undeclared) if isinstance(self, Partial) else type(self)
        return _restore, (shape, structs.asdict(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return _restore(*copy.deepcopy(self.__reduce__()[1], memo))


class Partial(Remembers):
    """A struct that shows only a part of its JSON. It compares as one of its declared class."""

    __slots__ = ()
    _declared: ClassVar[type[Struct]]
    #: The names that its own level lacks. They are in the class, which even `replace` keeps.
    _undeclared: ClassVar[frozenset[str]]

    def __init_subclass__(cls) -> None:
        """The declared class's own hook is for its author's subclasses."""

    def __post_init__(self) -> None:
        """The declared class's own has run on these values already."""


def read_from(struct: Partial) -> ReadFrom | None:
    """None for a copy by `msgspec.structs.replace`."""
    return vars(struct).get(_READ_FROM)


def remember_undeclared(struct: Struct, parts: Fields, version: Version) -> frozenset[str]:
    """Makes the structs within it `Partial` where need be, given the JSON of its fields.

    Returns the names among `parts` that it does not declare.
    """
    for name, json_name in zip(
        struct.__struct_fields__, struct.__struct_encode_fields__, strict=True
    ):
        value, part = getattr(struct, name), parts.pop(json_name, None)
        if part is not None and (partial := _partial(value, part, version)) is not value:
            structs.force_setattr(struct, name, partial)
    return frozenset(parts) - {struct.__struct_config__.tag_field}


def _partial(value: Any, json: Raw, version: Version) -> Any:
    """`value` itself if it shows all of `json`."""
    if _is_record(value):
        # A generic struct's class does not say what its members are.
        if not getattr(value, "__parameters__", ()) and fits_exactly(type(value), json):
            return value
        undeclared = remember_undeclared(value, split(json), version)
        return _remembering(value, undeclared, json, version)
    is_map = isinstance(value, dict)
    if not (is_map or type(value) in (list, tuple)):
        return value
    members = list(value.values() if is_map else value)
    if not any(isinstance(each, Struct | dict | list | tuple) for each in members):
        return value
    try:
        parts = list(split(json).values()) if is_map else _split_items(json)
        pairs = list(zip(members, parts, strict=True))
    except (msgspec.ValidationError, ValueError):  # It is a default, or `__post_init__` made it.
        return value
    marked = [_partial(member, part, version) for member, part in pairs]
    if all(new is old for new, old in zip(marked, members, strict=True)):
        return value
    if is_map:
        return dict(zip(value, marked, strict=True))
    # Every item, so that a write can tell one that was edited from one that is new.
    return type(value)(
        _remembering(item, frozenset(), part, version)
        if _is_record(item) and not isinstance(item, Partial)
        else item
        for item, part in zip(marked, parts, strict=True)
    )


def _is_record(value: object) -> bool:
    return isinstance(value, Struct) and not value.__struct_config__.array_like


def _remembering(value: Struct, undeclared: frozenset[str], json: Raw, version: Version) -> Any:
    rest = getattr(value, "__dict__", {}) | {_READ_FROM: ReadFrom(version, bytes(json))}
    return _restore((type(value), undeclared), structs.asdict(value), rest)


def _restore(shape: Any, fields: dict[str, Any], rest: dict[str, Any]) -> Any:
    restored = (_subclass(*shape) if isinstance(shape, tuple) else shape)(**fields)
    vars(restored).update(rest)
    return restored


@lru_cache(maxsize=1024)
def _subclass(declared: type[Struct], undeclared: frozenset[str]) -> Any:
    def comparison(name: str) -> Callable[[Any, Any], Any]:
        def compare(own: Any, other: Any) -> Any:
            if getattr(other, "_declared", type(other)) is not declared:
                return NotImplemented
            return getattr(structs.astuple(own), name)(structs.astuple(other))

        return compare

    config = declared.__struct_config__
    namespace: dict[str, Any] = {"_declared": declared, "_undeclared": undeclared}
    if config.eq:
        namespace |= {
            name: comparison(name) for name in (*_EQUALITY, *(_ORDER if config.order else ()))
        }
        namespace["__hash__"] = lambda own: hash(declared(**structs.asdict(own)))
    namespace |= {"__module__": declared.__module__, "__qualname__": declared.__qualname__}
    meta: Any = type(declared)
    return meta(declared.__name__, (Partial, declared), namespace, dict=True, gc=True)

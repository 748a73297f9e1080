"""Sets `status.observedGeneration`, for a class that has it."""

from contextlib import suppress
from typing import Any, Self

import msgspec
from msgspec import inspect

from kubeclient import TypedObject


class ObservedGeneration:
    def __init__(self, status_class: Any, name: str) -> None:
        self._status_class, self._name = status_class, name

    @classmethod
    def of(cls, shape: type[TypedObject]) -> Self | None:
        fields = msgspec.structs.fields(shape)
        nodes = [inspect.type_info(field.type) for field in fields if field.name == "status"]
        for node in nodes:
            if isinstance(node, inspect.Metadata):
                nodes.append(node.type)
            elif isinstance(node, inspect.UnionType):
                nodes += node.types
            elif isinstance(node, inspect.StructType):
                for field in node.fields:
                    if field.encode_name == "observedGeneration":
                        return cls(node.cls, field.name)
        return None

    def is_behind(self, obj: Any) -> bool:
        status = self._status(obj)
        return status is not None and getattr(status, self._name) != obj.generation

    def observe(self, obj: Any) -> None:
        if self.is_behind(obj):
            # Not in place: a frozen status may be its class's default, which all objects share.
            obj.status = msgspec.structs.replace(self._status(obj), **{self._name: obj.generation})

    def _status(self, obj: Any) -> Any:
        """None if there is none yet, and one cannot be made without the author's values."""
        with suppress(TypeError):
            return obj.status or self._status_class()
        return None

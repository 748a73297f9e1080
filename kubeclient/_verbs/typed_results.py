"""Lists and watches of typed objects, in which one that does not fit stops no other."""

from collections.abc import Iterator
from typing import Generic, Literal, NamedTuple, Self, TypeVar

from kubeclient._log import logger
from kubeclient._objects.object import ObjectList
from kubeclient._typed.typed_object import DecodeError, TypedObject
from kubeclient._verbs.watch import Watch

T = TypeVar("T", bound=TypedObject)


class TypedList(list[T]):
    """The objects that fit the class. `errors` has one entry for each of the others."""

    def __init__(self, shape: type[T], objects: ObjectList) -> None:
        self.resource_version = objects.resource_version
        self.errors: list[DecodeError] = []
        for obj in objects:
            try:
                self.append(shape.from_object(obj))
            except DecodeError as error:
                logger().warning("left an object out of a list", error=str(error))
                self.errors.append(error)


class TypedWatchEvent(NamedTuple, Generic[T]):
    type: Literal["ADDED", "MODIFIED", "DELETED"]
    object: T


class TypedWatch(Generic[T]):
    """As `Watch`, without bookmarks and objects that do not fit the class, which are logged.

    Those too advance `resource_version`, from which another watch can go on.
    """

    def __init__(self, shape: type[T], watch: Watch, resource_version: str) -> None:
        self._shape = shape
        self._watch = watch
        self.resource_version = resource_version

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[TypedWatchEvent[T]]:
        for type, obj in self._watch:
            self.resource_version = obj.resource_version
            if type == "BOOKMARK":
                continue
            try:
                typed = self._shape.from_object(obj)
            except DecodeError as error:
                logger().warning("left an event out of a watch", type=type, error=str(error))
            else:
                yield TypedWatchEvent(type, typed)

    def close(self) -> None:
        self._watch.close()

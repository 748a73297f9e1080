"""Informers of a `TypedObject` class.

An instance can be edited, so none is shared. The cache holds the JSON of each object that fits
the class, and every read and every handler gets an instance of its own.
"""

from collections.abc import Callable, Iterable
from typing import Any

from msgspec import Struct

from informers._coroutines import refuse_async
from informers._delivery import Callbacks, Registration
from informers._informer import Informer
from informers._runner import Runner
from kubeclient import Object, Selector, TypedObject, check_fit

# Inside `TypedInformer`, `list` is the method.
_List = list


class Fitting(Struct, frozen=True):
    """A transform that keeps an object as it is, and fails on one that does not fit."""

    shape: type[TypedObject]

    def __call__(self, obj: Object) -> Object:
        check_fit(self.shape, obj)
        return obj


class Decoding(Struct, frozen=True):
    """`function` of an instance, as a function of an Object. Equal ones share what they make."""

    shape: type[TypedObject]
    function: Callable[[Any], Any]

    def __call__(self, obj: Object) -> Any:
        return self.function(self.shape.from_object(obj))


class TypedInformer(Informer[Any]):
    """To its users, an `Informer` of `shape`."""

    def __init__(self, name: str, runner: Runner[Object], shape: type[TypedObject]) -> None:
        super().__init__(name, runner, shape)
        self.untyped = Informer(name, runner, holds_objects=True)
        self._shape = shape

    def get(self, key: str) -> Any:
        obj = super().get(key)
        return None if obj is None else self._shape.from_object(obj)

    def list(
        self, namespace: str | None = None, selector: str | Selector | None = None
    ) -> _List[Any]:
        return [self._shape.from_object(obj) for obj in super().list(namespace, selector)]

    def by_index(self, name: str, value: str) -> _List[Any]:
        return [self._shape.from_object(obj) for obj in super().by_index(name, value)]

    def add_index(self, name: str, function: Callable[[Any], Iterable[str]]) -> None:
        refuse_async(function=function)
        super().add_index(name, Decoding(self._shape, function))

    def _listen(self, callbacks: Callbacks[Any], backlog: int) -> Registration:
        shape, on_update = self._shape, callbacks.on_update

        def decoding(callback: Callable[[Any], object] | None) -> Decoding | None:
            return None if callback is None else Decoding(shape, callback)

        def decode_both(old: Object, new: Object) -> object:
            assert on_update is not None
            latest = shape.from_object(new)
            # A resync is known by `old is new`.
            return on_update(latest if old is new else shape.from_object(old), latest)

        decoded = Callbacks(
            decoding(callbacks.on_add),
            None if on_update is None else decode_both,
            decoding(callbacks.on_delete),
            decoding(callbacks.on_list),
        )
        return super()._listen(decoded, backlog)

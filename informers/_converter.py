"""Makes a cache's entries from objects: the transform, and then compression."""

from collections.abc import Callable
from typing import Any, Generic, TypeVar

from informers._faults import FaultLog
from informers._store import NO_VALUE, Entry, Terminating, Unreadable
from kubeclient import Compressor, DecodeError, Object

T = TypeVar("T")

# A cache of no more objects is a few megabytes, which are not worth any CPU.
_SMALL_CACHE = 1000


class Converter(Generic[T]):
    """One for each informer. The reflectors of its namespaces share it."""

    def __init__(self, kind: str, transform: Callable[[Object], T], faults: FaultLog) -> None:
        #: How many objects the cache holds, and how many have come since it last said so.
        self.size = 0
        self._transform = transform
        self._faults = faults
        self._compressor = Compressor(kind)

    def convert(self, obj: Object) -> Entry[T]:
        try:
            value: Any = self._transform(obj)
        except BaseException as error:
            self._faults.record(obj.key)
            # Only our own text: another error's may quote a Secret.
            is_ours = isinstance(error, DecodeError)
            problem = str(error) if is_ours else f"the transform raised {type(error).__name__}"
            return Unreadable(NO_VALUE, obj.uid, obj.resource_version, obj.labels, problem)
        self.size += 1
        if self.size > _SMALL_CACHE and isinstance(value, Object):
            value = self._compressor.compress(value)
        entry = Terminating if obj.deletion_timestamp else Entry
        return entry(value, obj.uid, obj.resource_version, obj.labels)

"""Compresses the objects of a large cache, each with the JSON of a similar one as its dictionary.

Only the objects hold their dictionary, so it is freed with the last of them.
"""

from weakref import WeakValueDictionary

from kubeclient._objects.dictionary import Dictionary
from kubeclient._objects.object import Object

# Below this, what an object saves is little beside the rest of its place in a cache.
_SMALLEST_BYTES = 1024
# With fewer replicas, a dictionary of their own costs more than it saves.
_FEWEST_REPLICAS = 4
# How many groups are counted at a time. Replicas come together, in a list as in a rollout.
_MOST_COUNTED = 4096
# A replica shrinks to less than this share of its size.
_GOOD_RATIO = 1 / 8
# An object that does not shrink to this share is left alone, so that it holds no dictionary.
_WORST_RATIO = 2 / 3

#: A namespace, and what a name has before its last dash: `web-5d9c` for the Pod `web-5d9c-x7k2p`.
_Group = tuple[str, str]
_THE_REST: _Group = ("", "")


class Compressor:
    """Makes objects of one kind smaller. Informers use it once their cache is large.

    The replicas of a workload share a dictionary, and all other objects share another. Threads may
    share a compressor: a race costs only an extra dictionary.
    """

    def __init__(self, kind: str) -> None:
        self._kind = kind
        self._dictionaries: WeakValueDictionary[_Group, Dictionary] = WeakValueDictionary()
        self._names: dict[_Group, set[str]] = {}

    def compress(self, obj: Object) -> Object:
        """Returns an equal object that takes less memory, or else `obj`.

        A Secret is left alone, because a dictionary can outlive the object that it was made from.
        """
        json = obj.to_json()
        if len(json) < _SMALLEST_BYTES or self._kind == "Secret":
            return obj
        dictionary = self._dictionary_for(obj, json)
        data = dictionary.compress(json)
        if (waste := len(data) - len(json) * _GOOD_RATIO) > 0:
            dictionary.waste += waste
        return obj._compressed(data, dictionary) if len(data) < len(json) * _WORST_RATIO else obj

    def _dictionary_for(self, obj: Object, json: bytes) -> Dictionary:
        group = obj.namespace, obj.name.rpartition("-")[0]
        dictionary = self._dictionaries.get(group)
        if dictionary is None and not self._has_replicas(group, obj.name):
            group = _THE_REST
            dictionary = self._dictionaries.get(group)
        # One that fits badly, as a pending Pod fits running ones, goes once it has cost its size.
        if dictionary is None or dictionary.waste > len(json):
            dictionary = self._dictionaries[group] = Dictionary(json)
        return dictionary

    def _has_replicas(self, group: _Group, name: str) -> bool:
        if len(self._names) >= _MOST_COUNTED:
            self._names.clear()
        names = self._names.setdefault(group, set())
        names.add(name)
        if len(names) < _FEWEST_REPLICAS:
            return False
        self._names.pop(group, None)
        return True

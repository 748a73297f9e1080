"""`status.record.nodes`: a word for each node, its id and then its record.

Every version is read, and the latest is written. docs/reference/stored-formats.md has each.
"""

from collections.abc import Iterable, Mapping
from functools import lru_cache

from api.status import Record
from api.types import UnreadableStatus
from controller.store import v1, v2
from controller.store.records import ID_LENGTH, NodeRecord

# Most nodes share their record with many others.
_PARSERS = {1: lru_cache(4096)(v1.parse), 2: lru_cache(4096)(v2.parse)}
_spell = lru_cache(4096)(v2.spell)


def decode(record: Record) -> dict[str, NodeRecord]:
    parse, records = _PARSERS[record.version], {}
    for word in record.nodes.split():
        try:
            records[word[:ID_LENGTH]] = parse(word[ID_LENGTH:])
        except ValueError:
            raise UnreadableStatus(
                f"status.record.nodes has a damaged entry, or one of a later release: {word!r}"
            ) from None
    return records


class Encoder:
    """Follows a mapping that changes, and spells only the changed records again."""

    def __init__(self, records: Mapping[str, NodeRecord]) -> None:
        self.records = records
        self._words = {key: key + _spell(record) for key, record in records.items()}

    def encode(self, changed: Iterable[str] = ()) -> str:
        for key in changed:
            if record := self.records.get(key):
                self._words[key] = key + _spell(record)
            else:
                self._words.pop(key, None)
        return " ".join(self._words.values())

"""The JSON of one object, as an LZ4 dictionary for others."""

from lz4.block import compress, decompress

# LZ4 looks back 64 KiB, and an object's start must reach the dictionary's.
_MOST_BYTES = 60_000


class Dictionary:
    """LZ4 needs no state but these bytes, so any thread can use them, and they cost no more."""

    __slots__ = ("__weakref__", "_json", "waste")

    def __init__(self, json: bytes) -> None:
        self._json = json[:_MOST_BYTES]
        #: The bytes that a dictionary with a good fit would have saved so far.
        self.waste = 0.0

    def compress(self, json: bytes) -> bytes:
        data: bytes = compress(json, dict=self._json)
        return data

    def decompress(self, data: bytes) -> bytes:
        # The defaults come before `dict`, because a keyword would add a tenth to a read's time.
        json: bytes = decompress(data, -1, False, self._json)
        return json

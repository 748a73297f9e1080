"""A watch stream, as events."""

from collections.abc import Iterator
from typing import Literal, NamedTuple, Self

import msgspec

from kubeclient._errors import TransportError, error_from
from kubeclient._http.stream import Stream
from kubeclient._objects.object import Object, ObjectReader, encode
from kubeclient._objects.split import Fields, split


class WatchEvent(NamedTuple):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK"]
    object: Object


class _Line(msgspec.Struct, gc=False):
    type: Literal["ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"]
    object: Fields


_decoder = msgspec.json.Decoder(_Line)


def _decode_lines(text: bytes) -> list[_Line]:
    try:
        return _decoder.decode_lines(text)
    except RecursionError:
        return [_decode_deep_line(line) for line in text.split(b"\n") if line.strip()]


def _decode_deep_line(text: bytes) -> _Line:
    fields = split(text)
    line = _decoder.decode(encode(fields | {"object": {}}))
    line.object = split(fields.get("object", b""))
    return line


class Watch:
    """Iterate once. It ends when the server's timeout passes or any thread calls `close()`.

    An ERROR event raises its typed error, such as `Gone`, after the events that came before it.
    A broken or silent connection raises `TransportError`; an unfinished last line is dropped.
    """

    def __init__(self, stream: Stream, reader: ObjectReader) -> None:
        self._stream = stream
        self._reader = reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[WatchEvent]:
        for batch in self.batches():
            yield from batch

    def close(self) -> None:
        self._stream.close()

    def batches(self, gather: float = 0.0) -> Iterator[list[WatchEvent]]:
        """Yields the events of each read together. A busy stream rests `gather` s between reads."""
        read = self._reader.read
        unfinished = b""
        try:
            for block in self._stream.blocks(gather):
                whole, _, unfinished = (unfinished + block).rpartition(b"\n")
                events = []
                failure = None
                for line in _decode_lines(whole):
                    if line.type == "ERROR":
                        failure = error_from(encode(line.object))
                        break
                    events.append(WatchEvent(line.type, read(line.object)))
                if events:
                    yield events
                if failure:
                    raise failure
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise TransportError(f"the watch stream is garbled: {error}") from None
        finally:
            self.close()

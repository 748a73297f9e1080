"""Making a controller reconcile again, without changing any object."""

import json
import socket
from collections.abc import Callable
from typing import Any

from .._request_proxy import Stream, json_object


class Delivered:
    """The objects as a client knows them from the events that one JSON watch has sent it."""

    def __init__(self, bookmarks: bool) -> None:
        self._bookmarks = bookmarks
        self._objects: dict[str, dict[str, Any]] = {}
        self._latest: dict[str, Any] = {}
        self._unfinished = b""

    def add(self, data: bytes) -> bytes:
        """Returns the events that are now whole, so that others can be sent between them."""
        whole, newline, self._unfinished = (self._unfinished + data).rpartition(b"\n")
        for event in map(json_object, whole.splitlines()):
            obj = event.get("object", {})
            metadata = obj.get("metadata", {})
            if metadata.get("resourceVersion"):
                self._latest = obj
            if uid := metadata.get("uid"):
                self._objects.pop(uid, None)  # This keeps them in the order of their events.
                if event["type"] != "DELETED":
                    self._objects[uid] = obj
        return whole + newline

    def resync(self) -> bytes:
        """Returns an update for each object that changes nothing, as an informer's resync does."""
        events = [{"type": "MODIFIED", "object": obj} for obj in self._objects.values()]
        if events and self._bookmarks:
            # Otherwise the client would resume its watch from the version of a repeated event.
            mark = {field: self._latest[field] for field in ("apiVersion", "kind")}
            mark["metadata"] = {"resourceVersion": self._latest["metadata"]["resourceVersion"]}
            events.append({"type": "BOOKMARK", "object": mark})
        return b"".join(json.dumps(event).encode() + b"\n" for event in events)


class ResyncStream(Stream):
    """A watch that repeats what it has delivered when asked, even while it is held."""

    def __init__(self, is_held: Callable[[], bool], bookmarks: bool) -> None:
        super().__init__(is_held)
        self._delivered = Delivered(bookmarks)
        self._resync_due = False

    def resync(self) -> None:
        self._resync_due = True
        self.wake()

    def _deliver(self, client: socket.socket) -> bool:
        if self._resync_due:
            self._resync_due = False
            super()._send(client, self._delivered.resync())
        return super()._deliver(client)

    def _send(self, client: socket.socket, data: bytes) -> None:
        super()._send(client, self._delivered.add(data))

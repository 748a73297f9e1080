"""Runs a command in a container."""

import io
import selectors
import ssl
from collections.abc import Sequence
from subprocess import CompletedProcess
from typing import Any
from urllib.parse import urlencode

from kubernetes.stream import ws_client

from kubeclient._cancel import Cancellation
from kubeclient._errors import TransportError, error_from
from kubeclient._http.transport import Transport, target
from kubeclient._objects.decode import decode
from kubeclient._streams.websocket import websocket
from kubeclient._verbs.wait import deadline

# Small enough for any socket that is ready for writing to take at once.
_CHUNK_BYTES = 8 * 1024


class _Channels(ws_client.WSClient):  # type: ignore[misc]
    """The official client of the exec protocol, on a WebSocket that is already open."""

    def __init__(self, connection: Any) -> None:
        self.sock = connection
        self.subprotocol = ws_client.V5_CHANNEL_PROTOCOL
        self.binary = True
        self._connected = True
        self._channels: dict[int, bytes] = {}
        self._closed_channels: set[int] = set()
        self._all = ws_client._IgnoredIO()

    def _frames_immediately_available(self) -> bool:
        """One frame at a time. Gathering them would copy a large output over and over."""
        return False

    def take(self) -> dict[int, bytes]:
        self.update()
        taken, self._channels = self._channels, {}
        return taken


def run(
    transport: Transport,
    pod_path: str,
    command: Sequence[str],
    container: str | None,
    stdin: bytes | None,
    timeout: float | None,
    cancel: Cancellation | None,
) -> CompletedProcess[bytes]:
    if isinstance(command, str | bytes) or not command:
        raise ValueError('command must be a list of arguments, such as ["sh", "-c", "date"]')
    query = {"container": container, "stdin": stdin is not None, "stdout": True, "stderr": True}
    arguments = urlencode([("command", argument) for argument in command])
    address = f"{target(f'{pod_path}/exec', query)}&{arguments}"
    # Only version 5 can end the input.
    protocols = [ws_client.V5_CHANNEL_PROTOCOL] + [ws_client.V4_CHANNEL_PROTOCOL] * (stdin is None)
    with (
        deadline(timeout, cancel, lambda: f"{command[0]!r}, which may still run") as either,
        websocket(transport, address, protocols, either) as connection,
    ):
        output = _communicate(_Channels(connection), stdin)
    stdout, stderr, status = (
        b"".join(output.get(channel, ()))
        for channel in (ws_client.STDOUT_CHANNEL, ws_client.STDERR_CHANNEL, ws_client.ERROR_CHANNEL)
    )
    return CompletedProcess(list(command), _exit_code(status), stdout, stderr)


def _communicate(channels: _Channels, stdin: bytes | None) -> dict[int, list[bytes]]:
    """Reads while it writes, since a command stops taking input once its output is full."""
    sock = channels.sock.sock
    unsent = io.BytesIO(stdin or b"")
    output: dict[int, list[bytes]] = {}
    with selectors.DefaultSelector() as selector:
        writing = 0 if stdin is None else selectors.EVENT_WRITE
        selector.register(sock, selectors.EVENT_READ | writing)
        while channels.is_open() and ws_client.ERROR_CHANNEL not in output:
            decrypted = isinstance(sock, ssl.SSLSocket) and sock.pending()
            if decrypted or any(events & selectors.EVENT_READ for _, events in selector.select()):
                for channel, data in channels.take().items():
                    output.setdefault(channel, []).append(data)
            elif not _send(channels, unsent.read(_CHUNK_BYTES)):
                selector.modify(sock, selectors.EVENT_READ)
    return output


def _send(channels: _Channels, chunk: bytes) -> bool:
    """Returns whether more can follow. An empty chunk ends the input."""
    try:
        if chunk:
            channels.write_stdin(chunk)
        else:
            channels.close_channel(ws_client.STDIN_CHANNEL)
    except (ConnectionError, ssl.SSLEOFError):
        return False  # The command may have ended without reading it all. Its status will say.
    return bool(chunk)


def _exit_code(status: bytes) -> int:
    if not status:
        raise TransportError("the connection was closed before the command ended")
    if decode(status, dict[str, Any]).get("status") == "Success":
        return 0
    error = error_from(status)
    for cause in error.causes:
        if cause.reason == "ExitCode":
            return int(cause.message)
    raise error

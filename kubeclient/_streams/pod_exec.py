"""Runs a command in a container."""

import io
from collections import defaultdict
from collections.abc import Sequence
from subprocess import CompletedProcess
from typing import Any
from urllib.parse import urlencode

from kubeclient._cancel import Cancellation
from kubeclient._errors import TransportError, error_from
from kubeclient._http.transport import Transport, target
from kubeclient._objects.decode import decode
from kubeclient._streams.channels import CHUNK_BYTES, V4, V5, Channels
from kubeclient._streams.websocket import websocket
from kubeclient._verbs.wait import deadline

_STDIN, _STDOUT, _STDERR, _STATUS = range(4)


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
    query = {"container": container, "stdin": bool(stdin), "stdout": True, "stderr": True}
    arguments = urlencode([("command", argument) for argument in command])
    address = f"{target(f'{pod_path}/exec', query)}&{arguments}"
    # Only version 5 can end the input. But the API server translates that version, and reports a
    # success if it loses the node. With version 4, the status is the node's own.
    protocol = V5 if stdin else V4
    with (
        deadline(timeout, cancel, lambda: f"{command[0]!r}, which may still run") as either,
        websocket(transport, address, protocol, either) as channels,
    ):
        output = _communicate(channels, stdin)
    stdout, stderr, status = (b"".join(output[each]) for each in (_STDOUT, _STDERR, _STATUS))
    return CompletedProcess(list(command), _exit_code(status), stdout, stderr)


def _communicate(channels: Channels, stdin: bytes | None) -> defaultdict[int, list[bytes]]:
    """Reads while it writes, since a command stops taking input once its output is full."""
    unsent = io.BytesIO(stdin) if stdin else None
    output = defaultdict[int, list[bytes]](list)
    while not (output[_STATUS] or channels.ended):
        if unsent is not None and channels.writable:
            if chunk := unsent.read(CHUNK_BYTES):
                channels.send(_STDIN, chunk)
            else:
                channels.close_channel(_STDIN)
                unsent = None
        channels.wait({})
        for channel, data in channels.receive():
            if data:  # The server begins with an empty message.
                output[channel].append(data)
    return output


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

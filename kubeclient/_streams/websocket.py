"""Opens a WebSocket over the client's own connections.

So its TLS checks, proxy, credentials, impersonation, write guards and cancellation all apply.
"""

import base64
import contextlib
import os
from collections.abc import Iterator

from kubeclient._cancel import Cancellation
from kubeclient._errors import ConfigError, TransportError
from kubeclient._http.call import Call
from kubeclient._http.session import Request
from kubeclient._http.transport import Transport
from kubeclient._streams.channels import Channels


@contextlib.contextmanager
def websocket(
    transport: Transport, target: str, protocol: str, cancel: Cancellation | None
) -> Iterator[Channels]:
    """Whatever breaks in the block is put down to the connection, or to its cancellation."""
    session = transport.session
    if (session.settings.endpoint.proxy or "").startswith("https:"):
        raise ConfigError("exec and port forwarding do not work through an https proxy")
    upgrade = (
        ("Connection", "Upgrade"),
        ("Upgrade", "websocket"),
        ("Sec-WebSocket-Version", "13"),
        ("Sec-WebSocket-Key", base64.b64encode(os.urandom(16)).decode()),
        ("Sec-WebSocket-Protocol", protocol),
    )
    request = Request(
        "GET", target, "connect", transport.timeout, accept="*/*", streamed=True, upgrade=upgrade
    )
    call = Call(session.closed, cancel)
    with contextlib.ExitStack() as stack:
        stack.callback(call.end)
        response = transport.upgrade(call, request)
        stack.callback(response.close)
        stack.callback(call.let_go)
        if response.status != 101:
            raise TransportError("the server, or a proxy before it, did not open a WebSocket")
        try:
            yield Channels(call.socket, transport.timeout)
        except OSError as error:
            call.check()
            raise session.explain(error, transport.timeout, sent=True) from None
        call.check()

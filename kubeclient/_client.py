"""`Client`: the entry point."""

import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from kubeclient._cancel import Cancellation
from kubeclient._config.official import ApiClientSource
from kubeclient._config.source import ConfigSource
from kubeclient._errors import ApiError
from kubeclient._http.session import Request, Session, Source
from kubeclient._http.transport import Transport, segment, target
from kubeclient._objects.object import Object, encode
from kubeclient._typed.typed_object import TypedObject, require_kind
from kubeclient._verbs.discovery import Discovery
from kubeclient._verbs.resource import Resource
from kubeclient._verbs.typed_resource import TypedResource
from kubeclient._verbs.writes import Write

if TYPE_CHECKING:
    from subprocess import CompletedProcess

    from kubeclient._streams.port_forward import PortForward

T = TypeVar("T", bound=TypedObject)

# A followed log may rightly be quiet for long. TCP keepalive finds a dead peer much sooner.
_FOLLOW_SECONDS = 24 * 3600.0


class Client:
    """Safe to share between threads. Make one with `from_config`."""

    def __init__(self, transport: Transport, discovery: Discovery, owner: bool) -> None:
        self._transport = transport
        self._session = transport.session
        self._discovery = discovery
        self._owner = owner

    @classmethod
    def from_config(
        cls,
        kubeconfig: str | os.PathLike[str] | None = None,
        context: str | None = None,
        *,
        qps: float | None = 50.0,
        burst: int = 100,
        timeout: float = 30.0,
        user_agent: str | None = None,
        strict_x509: bool | None = None,
    ) -> Self:
        """Uses `kubeconfig`, else KUBECONFIG, else the Pod's account, else ~/.kube/config.

        `qps=None` lifts the rate limit. `strict_x509=False`, or KUBECLIENT_STRICT_X509=false,
        drops the extra certificate checks of Python 3.13 and keeps all the others.

        It sends nothing to the API server. A request fails after `timeout` seconds of silence.
        `user_agent` is by default the program's name, and the server names the default field
        manager after it.
        """
        source = ConfigSource(kubeconfig, context, _is_strict(strict_x509))
        return cls._from_source(source, qps, burst, timeout, user_agent)

    @classmethod
    def from_api_client(
        cls,
        api_client: Any,
        *,
        namespace: str = "default",
        qps: float | None = 50.0,
        burst: int = 100,
        timeout: float = 30.0,
        user_agent: str | None = None,
        strict_x509: bool | None = None,
    ) -> Self:
        """Uses the server, credentials and default headers of a `kubernetes.client.ApiClient`.

        The connections are this client's own, so closing either leaves the other working.
        """
        source = ApiClientSource(api_client, namespace, _is_strict(strict_x509))
        return cls._from_source(source, qps, burst, timeout, user_agent)

    @classmethod
    def offline(cls, namespace: str = "default") -> Self:
        """A client with no server and no kubeconfig. Each request raises `ConfigError`."""
        from kubeclient._offline import OfflineDiscovery, OfflineSession, OfflineSource

        session = OfflineSession(OfflineSource(namespace), _program())
        return cls(Transport(session, 30.0, None, 1, guarded=True), OfflineDiscovery(), owner=True)

    @classmethod
    def _from_source(
        cls, source: Source, qps: float | None, burst: int, timeout: float, user_agent: str | None
    ) -> Self:
        if not timeout > 0:
            raise ValueError(f"timeout must be above 0, got {timeout}")
        session = Session(source, user_agent or _program())
        return cls(Transport(session, timeout, qps, burst, guarded=True), Discovery(), owner=True)

    def fork(self, *, qps: float | None = None, burst: int = 100, guarded: bool = True) -> Self:
        """A client on the same connections, with a rate limit of its own.

        `guarded=False` exempts its writes from the write guards. Closing a fork does nothing.
        """
        transport = Transport(self._session, self._transport.timeout, qps, burst, guarded)
        return type(self)(transport, self._discovery, owner=False)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes every connection. Requests under way, and later ones, raise `Cancelled`."""
        if self._owner:
            self._session.close()

    def close_idle_connections(self) -> None:
        """Makes later requests use new connections. Requests under way go on.

        A request that times out unanswered does this too.
        """
        self._session.close_idle_connections()

    @property
    def namespace(self) -> str:
        """The namespace of the context or of the Pod."""
        return self._session.namespace

    @property
    def server(self) -> str:
        return self._session.settings.endpoint.server

    @overload
    def resource(
        self, api_version: str, kind: str, *, cancel: Cancellation | None = None
    ) -> Resource: ...

    @overload
    def resource(
        self, api_version: type[T], /, *, cancel: Cancellation | None = None
    ) -> TypedResource[T]: ...

    def resource(
        self, api_version: str | type[T], kind: str = "", *, cancel: Cancellation | None = None
    ) -> Resource | TypedResource[T]:
        """The verbs for a kind, named by its API version and kind or by a `TypedObject` class.

        Looks the kind up in discovery. A miss is never cached, and raises `UnknownKind`.
        """
        if isinstance(api_version, str):
            served = self._discovery.find(self._transport, api_version, kind, cancel)
            return Resource(self._transport, api_version, served)
        shape = api_version
        require_kind(shape)
        served = self._discovery.find(self._transport, shape.api_version, shape.kind, cancel)
        return TypedResource(self._transport, shape, served)

    def refresh_discovery(self) -> None:
        self._discovery.clear()

    def add_write_guard(self, check: Callable[[], None]) -> Callable[[], None]:
        """Runs `check` just before each write goes out, after any wait; it raises to forbid it.

        Returns a function that removes the guard.
        """
        return self._session.guards.add(check)

    def add_observer(self, observer: Callable[[str, int, float], None]) -> Callable[[], None]:
        """Calls `observer(verb, code, seconds)` after each attempt; the code 0 is no answer.

        Returns a function that removes the observer.
        """
        return self._session.observers.add(observer)

    def add_error_observer(self, observer: Callable[[ApiError], None]) -> Callable[[], None]:
        """Calls `observer(error)` for each refusal, even one that is caught or retried.

        Returns a function that removes the observer.
        """
        return self._session.error_observers.add(observer)

    def add_write_observer(
        self, observer: Callable[[Write], Callable[[Object | None], None] | None]
    ) -> Callable[[], None]:
        """Calls `observer(write)` before each write by a resource's verb, but for dry runs.

        It may raise to forbid the write, or return a function. Unless the server refuses, that
        gets the answer, or None if it is not known what has changed. Both run in the writer's
        context. Returns a function that removes the observer.
        """
        return self._session.write_observers.add(observer)

    def add_warning_handler(self, handler: Callable[[str], None]) -> Callable[[], None]:
        """Calls `handler(text)` for each warning from the server, in place of logging it once.

        It runs on the request's thread. Returns a function that removes the handler.
        """
        return self._session.warning_handlers.add(handler)

    def request(
        self,
        method: str,
        path: str,
        *,
        query: Mapping[str, object] | None = None,
        body: object = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> bytes:
        """For routes that have no verb here. `path` is sent as it is, and `body` as JSON."""
        request = Request(
            method.upper(),
            target(path, query),
            method.lower(),
            self._transport.timeout_for(timeout),
            None if body is None else encode(body),
            accept="application/json, */*",
        )
        return self._transport.send(request, cancel)

    def pod_logs(
        self,
        name: str,
        namespace: str | None = None,
        *,
        container: str | None = None,
        follow: bool = False,
        tail_lines: int | None = None,
        cancel: Cancellation | None = None,
    ) -> Iterator[str]:
        """Yields a container's lines, without their line breaks."""
        query = {"container": container, "follow": follow, "tailLines": tail_lines}
        request = Request(
            "GET",
            target(f"{self._pod_path(name, namespace)}/log", query),
            "get",
            _FOLLOW_SECONDS if follow else self._transport.timeout,
            accept="*/*",
            streamed=True,
        )
        unfinished = b""
        for block in self._transport.open(request, request.timeout, cancel).blocks():
            *lines, unfinished = (unfinished + block).split(b"\n")
            yield from (line.removesuffix(b"\r").decode(errors="replace") for line in lines)
        if unfinished:
            yield unfinished.decode(errors="replace")

    def pod_exec(
        self,
        name: str,
        command: Sequence[str],
        namespace: str | None = None,
        *,
        container: str | None = None,
        input: bytes | str | None = None,
        timeout: float | None = None,
        cancel: Cancellation | None = None,
    ) -> "CompletedProcess[bytes]":
        """Runs a command in a container, with no shell, and returns its exit code and output.

        A timeout, which raises `TimedOut`, or a cancellation does not stop the command. A command
        that cannot start raises `ApiError`.
        """
        from kubeclient._streams.pod_exec import run

        stdin = input.encode() if isinstance(input, str) else input
        path = self._pod_path(name, namespace)
        return run(self._transport, path, command, container, stdin, timeout, cancel)

    def pod_port_forward(
        self,
        name: str,
        port: int,
        namespace: str | None = None,
        *,
        local_port: int = 0,
        cancel: Cancellation | None = None,
    ) -> "PortForward":
        """Forwards a port of 127.0.0.1, by default a free one, to the Pod's `port`.

        Use the result as a context manager, and read its `local_port`. A connection that cannot be
        forwarded is closed, and the cause is logged and kept in its `error`. A connection cannot be
        half closed.
        """
        from kubeclient._streams.port_forward import PortForward

        if not (isinstance(port, int) and 0 < port < 65536 and 0 <= local_port < 65536):
            raise ValueError(f"ports are numbers up to 65535, got {port!r} and {local_port!r}")
        path = self._pod_path(name, namespace)
        self.request("GET", path, cancel=cancel)  # A wrong name fails now, not at a connection.
        return PortForward(self._transport, path, port, local_port, cancel)

    def _pod_path(self, name: str, namespace: str | None) -> str:
        home = segment(namespace or self.namespace, "namespace")
        return f"/api/v1/namespaces/{home}/pods/{segment(name)}"


def _is_strict(strict_x509: bool | None) -> bool:
    if strict_x509 is None:
        return os.environ.get("KUBECLIENT_STRICT_X509", "").lower() not in ("false", "0")
    return strict_x509


def _program() -> str:
    """The server names the field manager after the part before the slash."""
    name = Path(sys.argv[0]).stem if sys.argv else ""
    return f"{name if name.isascii() and name.isidentifier() else 'python'}/kubeclient"

"""What a client has in place of a server, when it must not use one."""

import math
from collections.abc import Callable
from typing import NoReturn

from kubeclient._cancel import Cancellation
from kubeclient._config.endpoint import Endpoint
from kubeclient._config.source import Settings
from kubeclient._errors import ConfigError
from kubeclient._http.call import Call
from kubeclient._http.session import Request, Session
from kubeclient._http.transport import Transport
from kubeclient._verbs.discovery import Discovery, Served


class OfflineSource:
    def __init__(self, namespace: str) -> None:
        self._namespace = namespace

    def load(self) -> Settings:
        return Settings(
            Endpoint("https://offline.invalid", None, True), self._namespace, (), math.inf
        )


class OfflineSession(Session):
    def attempt(self, call: Call, request: Request, before_send: Callable[[], None]) -> NoReturn:
        path = request.target.partition("?")[0]
        raise ConfigError(f"there is no cluster to ask for {request.method} {path}")


class OfflineDiscovery(Discovery):
    """Knows every kind, so that code which only looks resources up can run."""

    def find(
        self, transport: Transport, api_version: str, kind: str, cancel: Cancellation | None
    ) -> Served:
        return Served(kind, kind, namespaced=True)

"""What the command line, or a test, sets for the manager that an author's function makes."""

import os
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from kuberuntime._server import parse_address
from kuberuntime._webhooks import WebhookServer
from workqueue import Clock


@dataclass(frozen=True, kw_only=True)
class Flags:
    """What is set here wins over the arguments that the function gives to `Manager`."""

    namespaces: Sequence[str] = ()
    listen: str | None = None
    #: Used if neither the flags nor the function name an address.
    default_listen: str | None = None
    leader_elect: bool = False
    webhook_listen: str | None = None
    webhook_cert_dir: str | os.PathLike[str] | None = None
    serves_webhooks: bool = True
    clock: Clock | None = None

    def __post_init__(self) -> None:
        for address in filter(None, (self.listen, self.webhook_listen)):
            parse_address(address)

    def webhook_server(self, own: WebhookServer | None) -> WebhookServer:
        own = own or WebhookServer()
        return WebhookServer(
            listen=self.webhook_listen or own.listen, cert_dir=self.webhook_cert_dir or own.cert_dir
        )


#: Set while the function runs. A manager needs its namespaces before its first `control`.
building: ContextVar[Flags | None] = ContextVar("kuberuntime_flags", default=None)

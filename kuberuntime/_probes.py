"""The HTTP server for /healthz, /readyz, /livez and /metrics."""

import traceback
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import choose_encoder

from informers import Informer
from kuberuntime._log import log
from kuberuntime._loop import EventLoop
from kuberuntime._server import TEXT, Handler, Server

# Each check's name, with what is wrong, or None.
Checks = Mapping[str, str | None]

# Long enough to sit out an API server restart and the reconnect backoff that follows it.
_STALE_SECONDS = 120.0
_MAX_CONNECTIONS = 64
_CHECK_SECONDS = 5.0


def cache_checks(informers: Iterable[Informer[Any]]) -> Checks:
    """Readiness: every cache has synced, and is still being kept current."""
    checks: dict[str, str | None] = {}
    for informer in informers:
        health = informer.health()
        cause = f": {health.last_error}" if health.last_error else ""
        problem = None
        if not health.synced:
            problem = f"not synced{cause}"
        elif not health.alive:
            problem = f"a thread died{cause}"
        elif health.failing_for > _STALE_SECONDS:
            problem = f"failing for {health.failing_for:.0f} s{cause}"
        name = f"{informer.name}_cache_sync"
        checks[name] = checks.get(name) or problem
    return checks


def user_checks(checks: Mapping[str, Callable[[], object]], loop: EventLoop) -> Checks:
    def problem(name: str) -> str | None:
        try:
            ready = loop.finish(checks[name](), timeout=_CHECK_SECONDS)
        except Exception as error:
            log.warning("readiness check failed", check=name, error=repr(error))
            # Only the type: the port has no authentication, and the text may hold a password.
            return f"raised {type(error).__name__}"
        return None if ready else "not ready"

    return {name: problem(name) for name in checks}


class ProbeServer(Server):
    def __init__(
        self,
        address: tuple[str, int],
        *,
        ready: Callable[[], Checks],
        live: Callable[[], Checks],
        registry: CollectorRegistry,
    ) -> None:
        self.probes = {"/healthz": ready, "/readyz": ready, "/livez": live}
        self.registry = registry
        super().__init__("probes", address, _Handler, _MAX_CONNECTIONS)


class _Handler(Handler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        try:
            code, content_type, body = self._answer(self.path.partition("?")[0])
        except Exception:
            log.error("cannot answer a probe or a scrape", exception=traceback.format_exc())
            code, content_type, body = 500, TEXT, b"internal error; see the log\n"
        self.reply(code, body, content_type)

    do_HEAD = do_GET

    def _answer(self, path: str) -> tuple[int, str, bytes]:
        if path == "/metrics":
            encode, content_type = choose_encoder(self.headers.get("Accept", ""))
            return 200, content_type, encode(self.server.registry)
        if (probe := self.server.probes.get(path)) is None:
            return 404, TEXT, b"not found; try /healthz, /readyz, /livez or /metrics\n"
        checks = probe()
        failed = any(checks.values())
        lines = [
            f"[-]{name} failed: {problem}" if problem else f"[+]{name} ok"
            for name, problem in checks.items()
        ]
        lines.append(f"{path[1:]} check {'failed' if failed else 'passed'}\n")
        return 503 if failed else 200, TEXT, "\n".join(lines).encode()

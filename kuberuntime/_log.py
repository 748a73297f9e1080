"""The package's logger."""

import structlog

log = structlog.get_logger("kuberuntime")


def log_routine(event: str, **context: object) -> None:
    """Logs at debug level, unless structlog is unconfigured and would print it for everyone."""
    if structlog.is_configured():
        log.debug(event, **context)

"""The package's logger."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from structlog.typing import FilteringBoundLogger


def logger() -> "FilteringBoundLogger":
    """structlog is slow to import, and most short programs never log."""
    import structlog

    log: FilteringBoundLogger = structlog.get_logger("kubeclient")
    return log

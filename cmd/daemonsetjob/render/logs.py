"""Sends the libraries' logs to standard error."""

import logging
import os
import sys

import structlog
from structlog.typing import EventDict, Processor

from daemonsetjob.render.output import clean, note


def configure_logs(level: str, *, as_json: bool) -> None:
    processors: list[Processor] = [
        structlog.contextvars.merge_contextvars,
        structlog.processors.add_log_level,
        structlog.processors.TimeStamper(fmt="iso", utc=True),
        # As plain text, since the prettier forms show local variables.
        structlog.processors.format_exc_info,
    ]
    if as_json:
        processors.append(structlog.processors.JSONRenderer())
    else:
        colors = sys.stderr.isatty() and not os.environ.get("NO_COLOR")
        plain = structlog.dev.plain_traceback
        processors += [
            _defuse,
            structlog.dev.ConsoleRenderer(colors=colors, exception_formatter=plain),
        ]
    structlog.configure(
        processors=processors,
        wrapper_class=structlog.make_filtering_bound_logger(getattr(logging, level.upper())),
        logger_factory=structlog.WriteLoggerFactory(sys.stderr),
    )


def log_warnings_by_default() -> None:
    """For commands that a person reads: a warning is one short line, and the rest is dropped."""
    if not structlog.is_configured():
        structlog.configure(
            processors=[structlog.processors.format_exc_info, _as_note],
            wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING),
        )


def _as_note(_logger: object, level: str, event: EventDict) -> EventDict:
    trace = event.pop("exception", "")
    subject = event.pop("informer", "")
    parts = [level, subject, event.pop("event", ""), event.pop("error", "")]
    details = "".join(f" {key}={value}" for key, value in event.items())
    for text in [": ".join(str(part) for part in parts if part) + details, *trace.splitlines()]:
        note(text, "yellow")
    raise structlog.DropEvent


def _defuse(_logger: object, _level: str, event: EventDict) -> EventDict:
    """Messages quote what users wrote, which must not forge a line or steer the terminal."""
    for key, value in event.items():
        if isinstance(value, str):
            lines = value.split("\n") if key == "exception" else [value]
            event[key] = "\n".join(map(clean, lines))
    return event

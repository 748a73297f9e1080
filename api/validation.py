"""What can be told of a spec without asking the API server."""

import re
from collections.abc import Iterator

import msgspec

from api.schedule import Schedule, read_zone
from api.template import read_template
from api.types import Spec, describe
from kubeclient import Selector, SelectorError

_PERCENTAGE = re.compile(r"(100|[1-9]?[0-9])%")


def validate(spec: Spec) -> str:
    """The problems, each starting with its field's path; empty if there are none."""
    return "; ".join(_problems(spec))


def scaled(limit: int | str, nodes: int, *, round_up: bool) -> int:
    """A valid number or percentage, as a number of nodes."""
    if isinstance(limit, int):
        return limit
    return (int(limit[:-1]) * nodes + (99 if round_up else 0)) // 100


def _problems(spec: Spec) -> Iterator[str]:
    try:
        ttl = read_template(spec.job_template).spec.ttl_seconds_after_finished
    except msgspec.ValidationError as error:
        ttl = None
        yield describe(error, "spec.jobTemplate")
    for field, selector in (("nodeSelector", spec.node_selector), ("selector", spec.selector)):
        try:
            Selector.from_spec(selector)
        except SelectorError as error:
            yield f"spec.{field}: {error}"
    yield from _limit_problems("maxParallel", spec.max_parallel, least=1)
    yield from _limit_problems("maxFailed", spec.max_failed, least=0)
    for field, value in (
        ("activeDeadlineSeconds", spec.active_deadline_seconds),
        ("maxRetries", spec.max_retries),
        ("stuckTimeoutSeconds", spec.stuck_timeout_seconds),
        ("startIntervalSeconds", spec.start_interval_seconds),
        ("startingDeadlineSeconds", spec.starting_deadline_seconds),
        ("ttlSecondsAfterFinished", spec.ttl_seconds_after_finished),
        ("jobTemplate.spec.ttlSecondsAfterFinished", ttl),
    ):
        if value is not None and not 0 <= value < 2**31:
            yield f"spec.{field}: must be from 0 to {2**31 - 1}"
    if spec.new_nodes not in ("Run", "Ignore"):
        yield "spec.newNodes: must be Run or Ignore"
    yield from _schedule_problems(spec)


def _limit_problems(field: str, limit: int | str | None, least: int) -> Iterator[str]:
    if limit is None:
        return
    readable = isinstance(limit, int) or _PERCENTAGE.fullmatch(limit)
    if not readable or scaled(limit, 100, round_up=True) < least:
        yield (
            f"spec.{field}: {limit!r} is neither a number from {least} "
            f"nor a percentage from {least}% to 100%"
        )


def _schedule_problems(spec: Spec) -> Iterator[str]:
    try:
        if spec.schedule:
            Schedule(spec.schedule, spec.time_zone)
        else:
            read_zone(spec.time_zone)
    except ValueError as error:
        yield str(error)
    if spec.schedule and spec.ttl_seconds_after_finished is not None:
        yield "spec.ttlSecondsAfterFinished: cannot be set together with schedule"

"""The part of the spec that nodes in maintenance keep, whatever is edited meanwhile."""

from functools import lru_cache

import msgspec

from api.types import Spec, UnreadableStatus, describe

_FIELDS = (
    "job_template",
    "selector",
    "max_retries",
    "stuck_timeout_seconds",
    "maintenance",
    "on_success",
)


def settings_of(spec: Spec) -> Spec:
    return Spec(**{field: getattr(spec, field) for field in _FIELDS})


def pin(settings: Spec) -> str:
    """As text, since a merge patch would mix two nested objects."""
    return msgspec.json.encode(settings).decode()


@lru_cache(64)
def read_pinned(text: str) -> Spec:
    try:
        return msgspec.json.decode(text, type=Spec)
    except msgspec.DecodeError as error:
        raise UnreadableStatus(describe(error, "status.record.pinned")) from None

"""The part of the spec that nodes in maintenance keep, whatever is edited meanwhile."""

from functools import lru_cache

import msgspec

from api.spec import Spec
from api.types import UnreadableStatus, describe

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
    """Returns the settings as text, since a merge patch would mix two nested objects."""
    fields = (each for each in msgspec.structs.fields(Spec) if each.name in _FIELDS)
    return msgspec.json.encode({f.encode_name: getattr(settings, f.name) for f in fields}).decode()


@lru_cache(64)
def read_pinned(text: str) -> Spec:
    try:
        return msgspec.json.decode(text, type=Spec)
    except msgspec.DecodeError as error:
        raise UnreadableStatus(describe(error, "status.record.pinned")) from None

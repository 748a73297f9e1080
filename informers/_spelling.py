"""What somebody who asked for an unknown kind may have meant."""

from collections.abc import Iterator
from contextlib import suppress
from difflib import SequenceMatcher
from typing import Any

import msgspec

from kubeclient import ApiError, Cancellation, Client, UnknownKind

_SIMILAR = 0.8


class NoSuchKind(UnknownKind):
    """It is missing from a built-in group, so no CRD can bring it."""


def _is_built_in(api_version: str) -> bool:
    """The group of a CRD must have a dot in it."""
    return "." not in api_version.rpartition("/")[0]


def explain_unknown(
    client: Client, api_version: str, kind: str, cancel: Cancellation
) -> UnknownKind:
    message = f"the server has no kind {kind!r} in {api_version!r}"
    if not _is_built_in(api_version):
        message += "; is its CRD installed?"
    guesses = [
        (max(_likeness(kind, each[field]) for field in ("kind", "name")), version, each["kind"])
        for version, each in _resources_near(client, api_version, cancel)
    ]
    if likely := [guess for guess in guesses if guess[0] >= _SIMILAR]:
        _, version, meant = max(likely, key=lambda g: (g[0], _likeness(api_version, g[1])))
        message += f" (did you mean {meant!r} in {version!r}?)"
    return NoSuchKind(message) if _is_built_in(api_version) else UnknownKind(message)


def _resources_near(
    client: Client, api_version: str, cancel: Cancellation
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Those of the built-in groups, and of any whose name is much the same."""

    def read(path: str, field: str) -> Any:
        with suppress(ApiError, msgspec.DecodeError):  # A broken group offers no suggestion.
            return msgspec.json.decode(client.request("GET", path, cancel=cancel)).get(field) or ()
        return ()

    served = [
        each["groupVersion"] for group in read("/apis", "groups") for each in group["versions"]
    ]
    for version in ("v1", *served):
        if _is_built_in(version) or _likeness(api_version, version) >= _SIMILAR:
            for each in read(f"/apis/{version}" if "/" in version else "/api/v1", "resources"):
                if "/" not in each["name"]:
                    yield version, each


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, one.lower(), other.lower()).ratio()

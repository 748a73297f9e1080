"""The bridge to the official client's generated classes."""

from functools import cache
from typing import Any, ClassVar, Protocol

from kubeclient._errors import UnknownKind


class Model(Protocol):
    """One of those classes, such as `V1Pod`."""

    openapi_types: ClassVar[dict[str, str]]


def as_mapping(model: object) -> dict[str, Any]:
    """A model as the official client would send it. Its own `to_dict()` is in snake_case."""
    if not hasattr(type(model), "openapi_types"):
        raise TypeError(f"a {type(model).__name__} cannot be sent as JSON")
    return dict(_api_client().sanitize_for_serialization(model))


@cache
def _api_client() -> Any:
    from kubernetes import client

    return client.ApiClient(client.Configuration(proxy=""))


def to_model(api_version: str, kind: str, body: dict[str, Any]) -> Any:
    from kubernetes import client

    group, _, version = api_version.rpartition("/")
    if "." not in group or group.endswith(".k8s.io"):
        # Where two groups share a kind, as with Event, the class's name starts with the group.
        for prefix in (group.partition(".")[0].capitalize() or "Core", ""):
            if model := getattr(client, f"{prefix}{version.capitalize()}{kind}", None):
                return model.from_dict(body)
    raise UnknownKind(f"the official client has no class for {api_version} {kind}; use view()")

"""The bridge to the official client's generated classes."""

from typing import Any

from kubernetes import client

from kubeclient._errors import UnknownKind


def to_model(api_version: str, kind: str, body: dict[str, Any]) -> Any:
    group, _, version = api_version.rpartition("/")
    if "." not in group or group.endswith(".k8s.io"):
        # Where two groups share a kind, as with Event, the class's name starts with the group.
        for prefix in (group.partition(".")[0].capitalize() or "Core", ""):
            if model := getattr(client, f"{prefix}{version.capitalize()}{kind}", None):
                return model.from_dict(body)
    raise UnknownKind(f"the official client has no class for {api_version} {kind}; use view()")

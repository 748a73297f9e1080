"""What a manager knows of a kind without asking the server."""

from kubeclient import KindInfo, TypedObject, kind_info
from kubetypes import class_for


def is_built_in(api_version: str) -> bool:
    """Whether the group is Kubernetes' own."""
    group = api_version.rpartition("/")[0]
    return "." not in group or group.endswith(".k8s.io")


def is_own(shape: type[TypedObject]) -> bool:
    """Whether the class defines its kind, and is not just a view of someone else's."""
    return not (kind_info(shape).external or is_built_in(shape.api_version))


def known_info(api_version: str, kind: str, shape: type[TypedObject] | None) -> KindInfo | None:
    """None for a custom kind that has no class."""
    shape = class_for(api_version, kind) or shape
    return kind_info(shape) if shape else None

"""Finds a built-in kind's class by its names."""

import re
from importlib import import_module

from kubeclient import TypedObject

_API_VERSION = re.compile(r"(?:([a-z]+)[a-z0-9.]*/)?(v[0-9]+)")


def module_name(api_version: str) -> str | None:
    """As Go's packages are named: `kubetypes.rbac.v1` for rbac.authorization.k8s.io/v1."""
    found = _API_VERSION.fullmatch(api_version)
    return f"kubetypes.{found[1] or 'core'}.{found[2]}" if found else None


def class_for(api_version: str, kind: str) -> type[TypedObject] | None:
    """The class of a built-in kind, or None for any other kind."""
    if (name := module_name(api_version)) is None:
        return None
    try:
        found = getattr(import_module(name), kind, None)
    except ModuleNotFoundError:
        return None
    is_kind = isinstance(found, type) and issubclass(found, TypedObject)
    return found if is_kind and found and found.api_version == api_version else None

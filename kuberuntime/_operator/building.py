"""Finds and calls the author's function."""

import traceback
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, TypeAlias

from kubeclient import Client, KubeError
from kuberuntime._errors import ManagerError
from kuberuntime._flags import Flags, building
from kuberuntime._manager import Manager

Build: TypeAlias = Callable[[Client], Manager]


def load(target: str) -> Build:
    """Takes MODULE:FUNCTION."""
    module, _, name = target.partition(":")
    if module.endswith(".py") or not all(p.isidentifier() for p in [*module.split("."), name]):
        raise ManagerError(
            f"expected MODULE:FUNCTION, such as apps:build for apps.py; got {target!r}"
        )
    try:
        imported = import_module(module)
    except (Exception, SystemExit) as error:
        raise ManagerError(f"cannot import {module}: {_describe(error)}") from error
    if not callable(function := getattr(imported, name, None)):
        source = getattr(imported, "__file__", None) or module
        raise ManagerError(f"there is no function {name!r} in {source}")
    build: Build = function
    return build


def build_manager(build: Build, client: Client, flags: Flags) -> Manager:
    """Calls `build(client)`, and has the manager that it makes follow `flags`."""
    name = getattr(build, "__name__", "the function")
    token = building.set(flags)
    try:
        manager: Any = build(client)
    except (Exception, SystemExit) as error:
        raise ManagerError(f"{name} failed: {_describe(error)}") from error
    finally:
        building.reset(token)
    if not isinstance(manager, Manager):
        getattr(manager, "close", lambda: None)()  # A coroutine would warn that it never ran.
        raise ManagerError(f"{name} must return a Manager, and returned {type(manager).__name__}")
    if manager.client.server != client.server:
        raise ManagerError(f"{name} must make its Manager with the client that it is given")
    return manager


def _describe(error: BaseException) -> str:
    """The error, and the last line of the author's that led to it."""
    text = str(error) if isinstance(error, KubeError) else f"{type(error).__name__}: {error}"
    frames = traceback.extract_tb(error.__traceback__)
    own = [each for each in frames if _is_authors(Path(each.filename))]
    return f"{text} ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else text


def _is_authors(path: Path) -> bool:
    libraries = {"site-packages", "importlib", "informers", "kubeclient", "kuberuntime"}
    is_standard = path.is_relative_to(Path(traceback.__file__).parent)
    return path.suffix == ".py" and not is_standard and libraries.isdisjoint(path.parts)

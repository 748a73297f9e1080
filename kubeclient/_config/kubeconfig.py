"""The kubeconfig format: finding the files, reading them and merging them, as kubectl does."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec
from msgspec import Struct, field

from kubeclient._config import in_cluster
from kubeclient._errors import ConfigError


class Extension(Struct):
    name: str = ""
    extension: Any = None


class Cluster(Struct, rename="kebab"):
    server: str = ""
    tls_server_name: str = ""
    insecure_skip_tls_verify: bool = False
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: list[Extension] = []


class Variable(Struct):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    api_version: str = ""
    command: str = ""
    args: list[str] = []
    env: list[Variable] = []
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: Literal["", "Never", "IfAvailable", "Always"] = ""


class AuthProvider(Struct):
    name: str = ""
    config: dict[str, str] = {}


class User(Struct, rename="kebab"):
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    username: str = ""
    password: str = ""
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}
    auth_provider: AuthProvider | None = None
    exec: Exec | None = None


class Context(Struct):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class Entry(Struct):
    """An item of any of the three lists. It fills the one field that its list is named after."""

    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: Context = field(default_factory=Context)


class File(Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[Entry] = []
    users: list[Entry] = []
    contexts: list[Entry] = []


class Found(NamedTuple):
    entry: Entry
    path: Path

    def resolve(self, name: str) -> Path:
        """A relative path starts at the file that holds the entry."""
        return Path(os.path.normpath(self.path.parent / name))


class Kubeconfig:
    """Several files as one. The first to set a value, or to name an entry, wins."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files = {path: _parse(path) for path in paths}

    @property
    def current_context(self) -> str:
        return next(filter(None, (file.current_context for file in self._files.values())), "")

    def find(self, kind: Literal["cluster", "user", "context"], name: str) -> Found:
        for path, file in self._files.items():
            for entry in getattr(file, f"{kind}s"):
                if entry.name == name:
                    return Found(entry, path)
        raise ConfigError(f"it has no {kind} named {name!r}")


def find_files(kubeconfig: str | os.PathLike[str] | None, context: str | None) -> list[Path]:
    """The files to merge; none for the service account."""
    if kubeconfig:
        path = Path(kubeconfig).expanduser()
        if not path.is_file():
            raise ConfigError(f"the kubeconfig {path} does not exist")
        return [path.absolute()]
    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(each).expanduser() for each in listed.split(os.pathsep) if each]
        if found := [path.absolute() for path in paths if path.is_file() and path.stat().st_size]:
            return found
        raise ConfigError(f"no kubeconfig: KUBECONFIG names {listed}, which is missing or empty")
    in_pod = os.environ.get("KUBERNETES_SERVICE_HOST") and not context
    if in_pod and in_cluster.has_token():
        return []
    default = Path.home() / ".kube" / "config"
    if not default.is_file():
        if in_pod:
            return []  # Loading then says that the token is missing.
        raise ConfigError(
            f"no kubeconfig: {default} does not exist, KUBECONFIG is not set, and this is not a Pod"
        )
    return [default]


def save_auth_provider(user: Found, changes: dict[str, str]) -> None:
    """Changes the provider's settings in the file that holds the user."""
    from kubeclient._config import yaml_file

    document = yaml_file.read(user.path)
    for entry in document.get("users") or ():
        if entry.get("name") == user.entry.name and (
            provider := entry["user"].get("auth-provider")
        ):
            provider["config"] = (provider.get("config") or {}) | changes
    yaml_file.write(user.path, document)


def _parse(path: Path) -> File:
    from kubeclient._config import yaml_file  # PyYAML is slow to import, and a Pod needs none.

    try:
        return msgspec.convert(_without_nulls(yaml_file.read(path)), File)
    except (msgspec.ValidationError, RecursionError) as error:
        raise ConfigError(f"{path.name} does not have the form of a kubeconfig: {error}") from None


def _without_nulls(value: Any) -> Any:
    """Go reads a null as if the field were absent. An extension is not ours to change."""
    if isinstance(value, dict):
        return {
            key: each if key == "extension" else _without_nulls(each)
            for key, each in value.items()
            if each is not None
        }
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value

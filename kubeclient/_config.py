"""Finds the server and the credentials, through the official package's loaders."""

import base64
import math
import os
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import yaml
from kubernetes.client import Configuration
from kubernetes.client.rest import should_bypass_proxies
from kubernetes.config import ConfigException, incluster_config, kube_config
from kubernetes.config.dateutil import parse_rfc3339
from kubernetes.config.exec_provider import ExecProvider
from urllib3.util import parse_url

from kubeclient._errors import ConfigError

# Token files and certificates rotate on disk without notice. client-go rereads them as often.
_REREAD_SECONDS = 60.0
_EXPIRY_MARGIN_SECONDS = 10.0


@dataclass(frozen=True)
class Endpoint:
    """What a connection depends on. A different one needs a new pool."""

    server: str
    ca_file: str | None
    cert_file: str | None
    key_file: str | None
    verify: bool
    server_name: str | None
    proxy: str | None = field(repr=False)
    file_versions: tuple[int, ...]


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    namespace: str
    headers: tuple[tuple[str, str], ...] = field(repr=False)
    lifetime: float


class Source:
    """One kubeconfig context, or the Pod's service account."""

    def __init__(self, kubeconfig: str | os.PathLike[str] | None, context: str | None) -> None:
        self._context = context
        self._paths = _kubeconfig_paths(kubeconfig, context)

    def load(self) -> Settings:
        try:
            return self._from_kubeconfig() if self._paths else _from_service_account()
        except yaml.MarkedYAMLError as error:
            # The error's own text can quote the line, which may hold a token.
            line = error.problem_mark.line + 1 if error.problem_mark else "?"
            problem = f"line {line} is not valid YAML"
        except ConfigException as error:
            # The official loader names an entry by printing all of it, credentials included.
            problem = str(error).partition("/{")[0]
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}"
        except (yaml.YAMLError, AttributeError, KeyError, TypeError, ValueError):
            problem = "it does not have the form of a kubeconfig"
        raise ConfigError(f"cannot use {self}: {problem}")

    def __str__(self) -> str:
        if not self._paths:
            return "the Pod's service account"
        return f"the kubeconfig {os.pathsep.join(self._paths)}"

    def _from_kubeconfig(self) -> Settings:
        merger = kube_config.KubeConfigMerger(os.pathsep.join(self._paths))
        if merger.config is None:
            raise ConfigException("it does not exist")
        # The first file to choose a context wins, as with kubectl. The merger takes the last.
        chosen = (config.get("current-context") for config in merger.config_files.values())
        self._context = self._context or next(filter(None, chosen), None)
        if not self._context:
            raise ConfigException("it has no current-context; name a context")
        context = _entry(merger.config, "context", self._context)
        cluster = _entry(merger.config, "cluster", context["cluster"])
        user = _entry(merger.config, "user", name) if (name := context.safe_get("user")) else None
        account = user.value if user is not None else {}

        lifetime = _REREAD_SECONDS
        if "tokenFile" in account:
            account.pop("token", None)  # The file is the one that rotates.
        elif "exec" in account and "token" not in account:
            lifetime = _run_plugin(user, cluster)
        configuration = Configuration()
        configuration.proxy = None
        kube_config.KubeConfigLoader(
            merger.config,
            active_context=self._context,
            config_base_path=None,
            config_persister=merger.save_changes if "auth-provider" in account else None,
        ).load_and_set(configuration)
        if "server" not in cluster:
            raise ConfigException(f"the cluster {context['cluster']!r} has no server")
        namespace = context.safe_get("namespace") or "default"
        return _settings(configuration, namespace, lifetime, _impersonation(account))


def _kubeconfig_paths(kubeconfig: str | os.PathLike[str] | None, context: str | None) -> list[str]:
    """The files to merge; none for the service account."""
    if kubeconfig:
        path = Path(kubeconfig).expanduser()
        if not path.is_file():
            raise ConfigError(f"the kubeconfig {path} does not exist")
        return [str(path)]
    if listed := os.environ.get("KUBECONFIG"):
        paths = [Path(each).expanduser() for each in listed.split(os.pathsep) if each]
        if found := [str(path) for path in paths if path.is_file() and path.stat().st_size]:
            return found
        raise ConfigError(f"no kubeconfig: KUBECONFIG names {listed}, which is missing or empty")
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not context:
        return []
    default = Path.home() / ".kube" / "config"
    if not default.is_file():
        raise ConfigError(
            f"no kubeconfig: {default} does not exist, KUBECONFIG is not set, and this is not a Pod"
        )
    return [str(default)]


def _entry(config: Any, kind: str, name: str) -> Any:
    entry = config[f"{kind}s"].get_with_name(name, safe=True)
    if entry is None:
        raise ConfigException(f"it has no {kind} named {name!r}")
    return entry[kind]


def _run_plugin(user: Any, cluster: Any) -> float:
    """Replaces the user's exec entry with its answer, and returns how long that holds.

    The official loader would swallow a failure, and go on without credentials.
    """
    plugin = user["exec"]
    command = plugin["command"]
    try:
        status = ExecProvider(plugin, str(Path(user.path).resolve().parent), cluster).run()
    except OSError as error:
        hint = plugin.safe_get("installHint") or error.strerror
        raise ConfigException(f"cannot run the credential plugin {command!r}: {hint}") from None
    except AttributeError:  # On a terminal, the official runner trips over a failure's stderr.
        raise ConfigException(f"the credential plugin {command!r} failed") from None
    except ConfigException as error:
        problem = " ".join(str(error).removeprefix("exec: ").split())
        raise ConfigException(f"the credential plugin {command!r} failed: {problem}") from None
    del user.value["exec"]
    if "clientCertificateData" in status:
        for key, answer in (
            ("client-certificate-data", "clientCertificateData"),
            ("client-key-data", "clientKeyData"),
        ):
            user.value[key] = base64.b64encode(status[answer].encode()).decode()
    elif not status.get("token"):
        raise ConfigException(f"the credential plugin {command!r} gave no token or certificate")
    if status.get("token"):
        user.value["token"] = status["token"]
    if not status.get("expirationTimestamp"):
        return math.inf
    left: float = parse_rfc3339(status["expirationTimestamp"]).timestamp() - time.time()
    return max(left - _EXPIRY_MARGIN_SECONDS, left / 2)


def _from_service_account() -> Settings:
    configuration = Configuration()
    configuration.proxy = None
    incluster_config.load_incluster_config(configuration, try_refresh_token=False)
    file = Path(incluster_config.SERVICE_TOKEN_FILENAME).with_name("namespace")
    namespace = file.read_text().strip() if file.exists() else "default"
    return _settings(configuration, namespace, _REREAD_SECONDS, [])


def _impersonation(account: dict[str, Any]) -> list[tuple[str, str]]:
    if account.get("as-user-extra"):
        raise ConfigException("as-user-extra is not supported")
    headers = [("Impersonate-User", account.get("as")), ("Impersonate-Uid", account.get("as-uid"))]
    headers += [("Impersonate-Group", group) for group in account.get("as-groups") or ()]
    return [(name, value) for name, value in headers if value]


def _settings(
    configuration: Any, namespace: str, lifetime: float, headers: list[tuple[str, str]]
) -> Settings:
    server = configuration.host
    if not (_is_address(server) and urlsplit(server).scheme in ("http", "https")):
        raise ConfigException(f"the server {server!r} is not an http or https address")
    if authorization := configuration.api_key.get("BearerToken", "").strip():
        if not (authorization.isascii() and authorization.isprintable()):
            raise ConfigException("the token holds a line break or a character outside ASCII")
        headers = [("Authorization", authorization), *headers]
    proxy = configuration.proxy or _proxy_from_environment(server)
    if proxy and not _is_address(proxy):  # Not quoted: it may hold a password.
        raise ConfigException("the address of its proxy, or of the environment's, is malformed")
    files = (configuration.ssl_ca_cert, configuration.cert_file, configuration.key_file)
    endpoint = Endpoint(
        server,
        *files,
        verify=configuration.verify_ssl,
        server_name=configuration.tls_server_name,
        proxy=proxy,
        file_versions=tuple(Path(file).stat().st_mtime_ns for file in files if file),
    )
    return Settings(endpoint, namespace, tuple(headers), lifetime)


def _is_address(text: str) -> bool:
    try:
        return bool(urlsplit(text).hostname and parse_url(text).host)
    except ValueError:
        return False


def _proxy_from_environment(server: str) -> str | None:
    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name) or ""

    # Go never sends loopback traffic through the environment's proxy.
    if should_bypass_proxies(server, f"localhost,127.0.0.0/8,::1,{variable('no_proxy')}"):
        return None
    proxy = variable(f"{urlsplit(server).scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None

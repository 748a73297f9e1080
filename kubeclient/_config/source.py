"""Turns a kubeconfig context, or the Pod's service account, into a server and credentials."""

import base64
import math
import os
import re
import time
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from kubeclient._config import in_cluster
from kubeclient._config.endpoint import Endpoint, Pem, proxy_for
from kubeclient._config.kubeconfig import Cluster, Found, Kubeconfig, User, find_files
from kubeclient._errors import ConfigError
from kubeclient._log import logger

# Token files and certificates rotate on disk without notice. client-go rereads them as often.
_REREAD_SECONDS = 60.0
_EXPIRY_MARGIN_SECONDS = 10.0
_NOT_IN_A_HEADER = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")

Headers = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Settings:
    endpoint: Endpoint
    namespace: str
    headers: Headers = field(repr=False)
    lifetime: float
    compression: bool = True


@dataclass(frozen=True, repr=False)
class _Credentials:
    authorization: str = ""
    certificate: Pem | None = None
    key: Pem | None = None
    lifetime: float = field(default_factory=lambda: _REREAD_SECONDS)


class ConfigSource:
    """One kubeconfig context, or the Pod's service account."""

    def __init__(
        self, kubeconfig: str | os.PathLike[str] | None, context: str | None, strict_x509: bool
    ) -> None:
        self._context = context
        self._paths = find_files(kubeconfig, context)
        self._strict_x509 = strict_x509
        self._warned = False

    def load(self) -> Settings:
        try:
            return self._from_kubeconfig() if self._paths else self._from_service_account()
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}"
        except (ConfigError, ValueError) as error:
            problem = str(error)
        raise ConfigError(f"cannot use {self}: {problem}")

    def __str__(self) -> str:
        if not self._paths:
            return "the Pod's service account"
        return f"the kubeconfig {os.pathsep.join(map(str, self._paths))}"

    def _from_service_account(self) -> Settings:
        server = in_cluster.server()
        headers = _headers(f"Bearer {in_cluster.token()}", User())
        endpoint = Endpoint(server, proxy_for(server), self._strict_x509, in_cluster.ca())
        return Settings(endpoint, in_cluster.namespace(), headers, _REREAD_SECONDS)

    def _from_kubeconfig(self) -> Settings:
        config = Kubeconfig(self._paths)
        self._context = self._context or config.current_context
        if not self._context:
            raise ConfigError("it is empty or has no current-context; name a context")
        context = config.find("context", self._context).entry.context
        cluster = config.find("cluster", context.cluster)
        user = config.find("user", context.user) if context.user else None
        endpoint = self._endpoint(cluster)
        credentials = _Credentials()
        if user and endpoint.secure:
            credentials = _credentials(user, cluster.entry.cluster, endpoint)
        elif user and user.entry.user != User() and not self._warned:
            self._warned = True
            logger().warning("sending no credentials over plain HTTP", server=endpoint.server)
        return Settings(
            replace(endpoint, certificate=credentials.certificate, key=credentials.key),
            context.namespace or "default",
            _headers(credentials.authorization, user.entry.user if user else User()),
            credentials.lifetime,
            compression=not cluster.entry.cluster.disable_compression,
        )

    def _endpoint(self, found: Found) -> Endpoint:
        cluster = found.entry.cluster
        if not (server := cluster.server.rstrip("/")):
            raise ConfigError(f"the cluster {found.entry.name!r} has no server")
        endpoint = Endpoint(server, proxy_for(server, cluster.proxy_url), self._strict_x509)
        if not endpoint.secure:
            return endpoint
        return replace(
            endpoint,
            ca=_pem(found, cluster.certificate_authority_data, cluster.certificate_authority),
            verify=not cluster.insecure_skip_tls_verify,
            server_name=cluster.tls_server_name or None,
        )


def _credentials(found: Found, cluster: Cluster, endpoint: Endpoint) -> _Credentials:
    """What is written in the kubeconfig wins over a provider or a plugin, loaded only if used."""
    user = found.entry.user
    certificate = _pem(found, user.client_certificate_data, user.client_certificate)
    key = certificate and _pem(found, user.client_key_data, user.client_key)
    if token := _token(found):
        return _Credentials(f"Bearer {token}", certificate, key)
    if user.username:
        account = base64.b64encode(f"{user.username}:{user.password}".encode()).decode()
        return _Credentials(f"Basic {account}", certificate, key)
    if provider := user.auth_provider:
        if provider.name != "oidc":
            plugin = (
                "the exec plugin gke-gcloud-auth-plugin"
                if provider.name == "gcp"
                else "an exec plugin"
            )
            raise ConfigError(f"the auth-provider {provider.name!r} is not supported; use {plugin}")
        from kubeclient._config.oidc import id_token

        token, expiry = id_token(found, endpoint.strict_x509)
        lifetime = min(_lifetime(expiry), _REREAD_SECONDS)
        return _Credentials(f"Bearer {token}", certificate, key, lifetime)
    if user.exec and not certificate:
        from kubeclient._config.exec_plugin import run_plugin

        status = run_plugin(user.exec, found, cluster, endpoint.ca)
        expires = status.expiration_timestamp
        return _Credentials(
            f"Bearer {status.token}" if status.token else "",
            Pem(data.encode()) if (data := status.client_certificate_data) else None,
            Pem(data.encode()) if (data := status.client_key_data) else None,
            _lifetime(expires.timestamp()) if expires else math.inf,
        )
    return _Credentials("", certificate, key)


def _token(found: Found) -> str:
    """The file is the one that rotates, so `token` only stands in for it."""
    user = found.entry.user
    if not user.token_file:
        return user.token
    path = found.resolve(user.token_file)
    try:
        token = path.read_text(encoding="utf-8").strip() or user.token
    except OSError:
        if not (token := user.token):
            raise
    if not token:
        raise ConfigError(f"the tokenFile {path} is empty")
    return token


def _pem(found: Found, data: str, file: str) -> Pem | None:
    if not data:
        pem = Pem.read(found.resolve(file)) if file else None
    else:
        try:
            pem = Pem(base64.b64decode(data))
        except ValueError:
            raise ConfigError(f"a -data field of {found.entry.name!r} is not base64") from None
    if pem and not pem.data:  # An empty CA would mean the system's.
        raise ConfigError(f"a certificate or key of {found.entry.name!r} is empty")
    return pem


def _lifetime(expiry: float) -> float:
    left = expiry - time.time()
    return max(left - _EXPIRY_MARGIN_SECONDS, left / 2)


def _headers(authorization: str, user: User) -> Headers:
    if not user.as_user and (user.as_uid or user.as_groups or user.as_user_extra):
        raise ConfigError("as-uid, as-groups and as-user-extra need a user to impersonate in `as`")
    headers = [
        ("Authorization", authorization.strip()),
        ("Impersonate-User", user.as_user),
        ("Impersonate-Uid", user.as_uid),
        *(("Impersonate-Group", group) for group in user.as_groups),
        *(
            (f"Impersonate-Extra-{quote(key, safe='')}", value)
            for key, values in user.as_user_extra.items()
            for value in values
        ),
    ]
    return checked_headers(headers)


def checked_headers(headers: list[tuple[str, str]]) -> Headers:
    for name, value in headers:
        if _NOT_IN_A_HEADER.search(value):
            raise ConfigError(f"the {name} header would hold a line break or a control character")
    # The server reads UTF-8, and http.client writes Latin-1.
    return tuple((name, value.encode().decode("latin-1")) for name, value in headers if value)

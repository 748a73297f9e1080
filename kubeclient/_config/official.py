"""Takes the server and the credentials from the official package's `ApiClient`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from kubeclient._config.endpoint import Endpoint, Pem, proxy_for
from kubeclient._config.source import Settings, checked_headers
from kubeclient._errors import ConfigError
from kubeclient._log import logger

_REREAD_SECONDS = 60.0


class ApiClientSource:
    """Asks again at each load, so a token that the official package renews is renewed here."""

    def __init__(self, api_client: Any, namespace: str, strict_x509: bool) -> None:
        if not hasattr(api_client, "default_headers"):
            raise TypeError(
                f"expected a kubernetes.client.ApiClient, got a {type(api_client).__name__}"
            )
        self._api_client = api_client
        self._namespace = namespace
        self._strict_x509 = strict_x509
        self._warned = False

    def __str__(self) -> str:
        return "the ApiClient's configuration"

    def load(self) -> Settings:
        try:
            # In this order: renewing a token may renew the certificate too.
            headers = self._headers()
            endpoint = self._endpoint()
            if not endpoint.secure and "authorization" in headers:
                del headers["authorization"]
                if not self._warned:
                    logger().warning(
                        "sending no credentials over plain HTTP", server=endpoint.server
                    )
                self._warned = True
            checked = checked_headers(list(headers.items()))
            return Settings(endpoint, self._namespace, checked, _REREAD_SECONDS)
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except Exception as error:  # The hook that renews a token is anyone's code.
            problem = str(error)
        raise ConfigError(f"cannot use {self}: {problem}")

    def _headers(self) -> dict[str, str]:
        given = {**self._api_client.default_headers, "cookie": self._api_client.cookie}
        for setting in self._api_client.configuration.auth_settings().values():
            given[setting["key"]] = setting["value"]
        return {name.lower(): value.strip() for name, value in given.items() if value}

    def _endpoint(self) -> Endpoint:
        from kubernetes.client.rest import should_bypass_proxies

        found = self._api_client.configuration
        server = found.host.rstrip("/")
        direct = not found.proxy or should_bypass_proxies(server, found.no_proxy or "")
        if found.proxy_headers and not direct:
            raise ConfigError("proxy_headers are not supported; put the account in the proxy's URL")
        proxy = proxy_for(server, "" if direct else found.proxy)
        endpoint = Endpoint(server, None if direct else proxy, self._strict_x509)
        if not endpoint.secure:
            return endpoint
        ca = _read(found.ssl_ca_cert)
        if data := found.ca_cert_data:
            text = data.encode() if isinstance(data, str) else data
            ca = Pem(ca.data + b"\n" + text if ca else text)
        if ca and not ca.data:  # An empty CA would mean the system's.
            raise ConfigError(f"{ca.path} is empty")
        return replace(
            endpoint,
            ca=ca,
            certificate=_read(found.cert_file),
            key=_read(found.key_file),
            verify=bool(found.verify_ssl),
            server_name=found.tls_server_name or None,
        )


def _read(file: str | None) -> Pem | None:
    return Pem.read(Path(file)) if file else None

"""The way to a server: whom to trust, which certificate to show, and through which proxy."""

import contextlib
import os
import ssl
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from ipaddress import ip_address, ip_network
from pathlib import Path
from typing import Any, Self
from urllib.parse import unquote, urlsplit

import urllib3
from urllib3.util import parse_url

from kubeclient._errors import ConfigError


@dataclass(frozen=True)
class Pem:
    """A certificate or a key, and its file if it has one."""

    data: bytes = field(repr=False)
    path: Path | None = None

    @classmethod
    def read(cls, path: Path) -> Self:
        return cls(path.read_bytes(), path)

    @contextlib.contextmanager
    def as_file(self) -> Iterator[Path]:
        """`ssl` takes a key only from a file. One made here is private, and gone once loaded."""
        if self.path:
            yield self.path
            return
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "pem")
            path.write_bytes(self.data)
            yield path


@dataclass(frozen=True)
class Endpoint:
    """What a connection depends on. A different one needs a new pool."""

    server: str
    proxy: str | None = field(repr=False)
    strict_x509: bool
    ca: Pem | None = None
    certificate: Pem | None = None
    key: Pem | None = None
    verify: bool = True
    server_name: str | None = None

    @property
    def secure(self) -> bool:
        return is_https(self.server)

    def pool_manager(self, **options: Any) -> urllib3.PoolManager:
        if self.secure:
            options |= {
                "ssl_context": self._tls_context(),
                "cert_reqs": "CERT_REQUIRED" if self.verify else "CERT_NONE",
                "server_hostname": self.server_name,
            }
        if self.proxy is None:
            return urllib3.PoolManager(**options)
        proxy = urlsplit(self.proxy)
        if proxy.username:
            account = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
            options["proxy_headers"] = urllib3.make_headers(
                proxy_basic_auth=account, proxy_basic_auth_encoding="utf-8"
            )
        if proxy.scheme == "https":
            # Go checks a proxy against the cluster's CA. The system's CAs count here too.
            options["proxy_ssl_context"] = self._tls_context()
            options["proxy_ssl_context"].load_default_certs()
        address = f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}"
        return urllib3.ProxyManager(address, **options)

    def _tls_context(self) -> ssl.SSLContext:
        try:
            # `ssl` wants ASCII, which the comments between certificates need not be.
            authorities = self.ca.data.decode("ascii", "backslashreplace") if self.ca else None
            context = ssl.create_default_context(cadata=authorities)
            if self.certificate:
                with (
                    self.certificate.as_file() as certificate,
                    (self.key or self.certificate).as_file() as key,
                ):
                    context.load_cert_chain(certificate, key)
        except OSError as error:
            raise ConfigError(f"cannot load the certificates for {self.server}: {error}") from None
        # Go trusts any certificate in the CA file, be it a root or not.
        context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        context.hostname_checks_common_name = False  # Go reads only the alternative names.
        if not self.strict_x509:
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        if not self.verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        return context


def is_https(url: str) -> bool:
    return urlsplit(url).scheme == "https"


def proxy_for(server: str, proxy_url: str = "") -> str | None:
    """`proxy_url`, or else the environment's proxy. Checks both addresses."""
    if not (_is_address(server) and urlsplit(server).scheme in ("http", "https")):
        raise ConfigError(f"the server {server!r} is not an http or https address")
    proxy = proxy_url or _proxy_from_environment(server)
    if proxy is None:
        return None
    if not _is_address(proxy):  # Not quoted: it may hold a password.
        raise ConfigError("the address of its proxy, or of the environment's, is malformed")
    if (scheme := urlsplit(proxy).scheme) not in ("http", "https"):
        raise ConfigError(f"a {scheme} proxy is not supported; use an http or https one")
    return proxy


def _is_address(text: str) -> bool:
    try:
        return bool(urlsplit(text).hostname and parse_url(text).host)
    except ValueError:
        return False


def _proxy_from_environment(server: str) -> str | None:
    def variable(name: str) -> str:
        return os.environ.get(name.upper()) or os.environ.get(name) or ""

    address = urlsplit(server)
    port = address.port or (443 if is_https(server) else 80)
    # Go never sends loopback traffic through the environment's proxy.
    exempt = f"localhost,127.0.0.0/8,::1,{variable('no_proxy')}".lower().split(",")
    if any(_exempts(entry.strip(), address.hostname or "", port) for entry in exempt):
        return None
    proxy = variable(f"{address.scheme}_proxy")
    return (proxy if "://" in proxy else f"http://{proxy}") if proxy else None


def _exempts(entry: str, host: str, port: int) -> bool:
    """One entry of NO_PROXY, by Go's rules. With `.` or `*.` first, it means subdomains only."""
    if entry == "*":
        return True
    if entry.count(":") == 1 or "]:" in entry:
        entry, _, only_port = entry.rpartition(":")
        if only_port not in ("", str(port)):
            return False
    with contextlib.suppress(ValueError):
        return ip_address(host) in ip_network(entry.strip("[]"), strict=False)
    if entry.startswith((".", "*.")):
        return host.endswith(entry.removeprefix("*"))
    return bool(entry) and f".{host}".endswith(f".{entry}")


def root_cause(error: BaseException) -> BaseException:
    """urllib3 wraps the operating system's error, sometimes twice."""
    wrapped = next((each for each in error.args if isinstance(each, BaseException)), None)
    inner = wrapped or error.__cause__
    return root_cause(inner) if inner else error

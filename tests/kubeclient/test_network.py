"""Proxies and TLS."""

import socket
import ssl

import pytest

from kubeclient import ConfigError, TransportError
from kubeclient._config.endpoint import proxy_for
from tests.support.scripted import ScriptedServer, answer, status, tunnel, write_kubeconfig

HOST = "cluster.test"
PROXY_VARIABLES = ["HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"]


@pytest.fixture(autouse=True)
def own_network(monkeypatch):
    """HOST is this machine, and there is no proxy unless a test sets one."""
    look_up = socket.getaddrinfo

    def resolve(host, *args, **options):
        return look_up("127.0.0.1" if host == HOST else host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve)
    for name in [*PROXY_VARIABLES, *map(str.lower, PROXY_VARIABLES), "KUBECLIENT_STRICT_X509"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def cluster(tmp_path, tls):
    with ScriptedServer(tmp_path, tls("leaf")) as cluster:
        cluster.default = answer(b"hello")
        yield cluster


@pytest.fixture
def greet(cluster, pki):
    def greet(host=HOST, user=None, settings=None, strict_x509=False):
        url = f"https://{host}:{cluster.server_port}"
        settings = {"certificate-authority": str(pki / "ca.crt"), **(settings or {})}
        path = write_kubeconfig(cluster.kubeconfig, url, user=user, cluster=settings)
        return cluster.client(path, strict_x509=strict_x509).request("GET", "/hello")

    return greet


@pytest.fixture
def proxy(server, cluster):
    server.default = tunnel(cluster)
    return server


@pytest.mark.parametrize("variable", ["HTTPS_PROXY", "https_proxy"])
def test_https_proxy_gets_its_own_credentials_and_not_the_token(
    greet, proxy, monkeypatch, variable
):
    monkeypatch.setenv(variable, proxy.url.replace("//", "//jo:p%40ss@"))
    assert greet() == b"hello"
    [seen] = proxy.requests
    assert (seen.method, seen.path.partition(":")[0]) == ("CONNECT", HOST)
    assert seen.headers["Proxy-Authorization"] == "Basic am86cEBzcw=="
    assert "Authorization" not in seen.headers


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        *((entry, False) for entry in [HOST, "other, .test", "*", "*.TEST", "test", "*.test:{}"]),
        *((entry, True) for entry in ["ster.test", f".{HOST}", f"*.{HOST}", f"{HOST}:1", ",:{}"]),
    ],
)
def test_no_proxy_is_honoured(greet, cluster, proxy, monkeypatch, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    monkeypatch.setenv("NO_PROXY", no_proxy.format(cluster.server_port))
    assert greet() == b"hello"
    assert bool(proxy.requests) == proxied


@pytest.mark.parametrize(
    ("server", "no_proxy", "proxied"),
    [
        ("https://192.0.2.1", "192.0.2.0/24", False),
        ("https://192.0.2.1", "192.0.2.1:443", False),
        ("https://192.0.2.1", "192.0.2.1:80,192.0.2.2", True),
        ("https://[2001:db8::1]", "2001:db8:0::1", False),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:6443", False),
        ("https://[2001:db8::1]:6443", "[2001:db8::1]:443", True),
    ],
)
def test_no_proxy_matches_addresses_and_default_ports(monkeypatch, server, no_proxy, proxied):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:1")
    monkeypatch.setenv("NO_PROXY", no_proxy)
    assert proxy_for(server) == ("http://127.0.0.1:1" if proxied else None)


def test_loopback_takes_a_proxy_only_from_the_kubeconfig(greet, proxy, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url)
    greet("127.0.0.1", settings={"tls-server-name": HOST})
    assert proxy.requests == []
    greet("127.0.0.1", settings={"tls-server-name": HOST, "proxy-url": proxy.url})
    assert len(proxy.requests) == 1


def test_refusing_proxy_is_named_without_its_password(greet, proxy, monkeypatch, pauses):
    monkeypatch.setenv("HTTPS_PROXY", proxy.url.replace("//", "//jo:s3cret@"))
    proxy.default = status(407)
    with pytest.raises(TransportError, match=r"through its proxy: .*407") as raised:
        greet()
    assert "s3cret" not in str(raised.value)


def test_strict_x509_failure_names_its_switch_which_drops_no_other_check(greet, pki, monkeypatch):
    default_context = ssl.create_default_context

    def as_in_python_3_13(**options):
        context = default_context(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    with pytest.raises(ConfigError, match="KUBECLIENT_STRICT_X509=false"):
        greet(strict_x509=None)

    monkeypatch.setenv("KUBECLIENT_STRICT_X509", "false")
    assert greet(strict_x509=None) == b"hello"
    with pytest.raises(ConfigError, match=r"cannot trust .* mismatch"):
        greet("127.0.0.1", strict_x509=None)
    with pytest.raises(ConfigError, match="cannot trust") as raised:
        greet(settings={"certificate-authority": str(pki / "stranger.crt")}, strict_x509=None)
    assert "STRICT" not in str(raised.value)


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_insecure_skip_tls_verify_is_honoured(greet):
    assert greet("127.0.0.1", settings={"insecure-skip-tls-verify": True}) == b"hello"

"""Unusual kubeconfigs, with kubectl as the judge."""

import json
import os
import subprocess
import sys

import pytest
import yaml
from structlog.testing import capture_logs

from tests.support.scripted import ScriptedServer, tunnel
from tests.support.side_by_side import REFUSED, bearer, who

ALICE = {"client-certificate": "alice.crt", "client-key": "alice.key"}
INSECURE = "insecure-skip-tls-verify"
USERS = {
    "token": ({"token": "t"}, bearer("t")),
    "nulls and blanks": ({"token": "t", "tokenFile": "", "exec": None, "as": None}, bearer("t")),
    "token file": ({"tokenFile": "token"}, bearer("filed")),
    "token file before token": ({"tokenFile": "token", "token": "t"}, bearer("filed")),
    "token for a missing file": ({"tokenFile": "absent", "token": "t"}, bearer("t")),
    "missing token file": ({"tokenFile": "absent"}, REFUSED),
    "empty token file": ({"tokenFile": "empty"}, REFUSED),
    "token that is a number": ({"token": 123}, REFUSED),
    "password": ({"username": "jö", "password": "p"}, {"authorization": ["Basic asO2OnA="]}),
    "no password": ({"username": "jo"}, {"authorization": ["Basic am86"]}),
    "certificate": (ALICE, {"certificate": "alice"}),
    "certificate and token": (ALICE | {"token": "t"}, bearer("t") | {"certificate": "alice"}),
    "blank data": (ALICE | {"client-certificate-data": ""}, {"certificate": "alice"}),
    "another's key": (ALICE | {"client-key": "bob.key"}, REFUSED),
    "key alone": ({"client-key": "absent", "token": "t"}, bearer("t")),
    "groups of nobody": ({"token": "t", "as-groups": ["a"]}, REFUSED),
    "name with a line break": ({"token": "t", "as": "a\nb"}, REFUSED),
    "impersonation": (
        {
            "token": "t",
            "as": "Zoë 李",
            "as-uid": "1",
            "as-groups": ["é", "b"],
            "as-user-extra": {"example.com/é": ["x", "y"]},
        },
        {
            **bearer("t"),
            "impersonate-user": ["Zoë 李"],
            "impersonate-uid": ["1"],
            "impersonate-group": ["é", "b"],
            "impersonate-extra-example.com%2f%c3%a9": ["x", "y"],
        },
    ),
}
CLUSTERS = {
    "another CA": ({"certificate-authority": "stranger.crt"}, False),
    "no CA": ({"certificate-authority": ""}, False),
    "empty CA": ({"certificate-authority": "empty"}, False),
    "CA with a comment": ({"certificate-authority": "commented.crt"}, True),
    "insecure": ({"certificate-authority": None, INSECURE: True}, True),
    "not insecure": ({"certificate-authority": None, INSECURE: False}, False),
    "quoted false": ({"certificate-authority": None, INSECURE: "false"}, False),
    "quoted true": ({"certificate-authority": None, INSECURE: "true"}, False),
    "insecure by a number": ({"certificate-authority": None, INSECURE: 1}, False),
    "blank server name": ({"tls-server-name": "", "proxy-url": ""}, True),
    "common name alone": ({"tls-server-name": "loopback"}, False),
    "wrong server name": ({"tls-server-name": "other.test"}, False),
}
SPELLINGS = {
    "JSON with tabs": lambda config: json.dumps(config, indent="\t").encode(),
    "YAML with tabs": lambda config: yaml.safe_dump(config).replace(": ", ":\t").encode(),
    "byte order mark": lambda config: yaml.safe_dump(config).encode("utf-8-sig"),
    "UTF-16": lambda config: yaml.safe_dump(config).encode("utf-16"),
    "CRLF": lambda config: yaml.safe_dump(config, line_break="\r\n").encode(),
    "two documents": lambda config: yaml.safe_dump_all([config, {"users": []}]).encode(),
    "date as a name": lambda config: yaml.safe_dump(config).replace("test", "2026-01-02").encode(),
}


@pytest.mark.parametrize(("user", "expected"), USERS.values(), ids=USERS)
def test_user_is_who_kubectl_takes_it_for(both, user, expected):
    (both.home / "token").write_text(" filed\n")
    (both.home / "empty").touch()
    both.write(user)
    assert both.agree() == expected


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize(("cluster", "trusted"), CLUSTERS.values(), ids=CLUSTERS)
def test_server_is_trusted_when_kubectl_trusts_it(both, cluster, trusted):
    (both.home / "empty").touch()
    commented = "# Főtanúsítvány\n".encode() + (both.home / "ca.crt").read_bytes()
    (both.home / "commented.crt").write_bytes(commented)
    both.write(cluster=cluster)
    assert both.agree() == (bearer("t0ken") if trusted else REFUSED)


@pytest.mark.parametrize("spell", SPELLINGS.values(), ids=SPELLINGS)
def test_file_reads_as_with_kubectl(both, spell):
    both.path.write_bytes(spell(json.loads(both.write().read_text())))
    assert both.agree() == bearer("t0ken")


def test_what_kubectl_refuses_as_redundant_has_one_meaning_here(both):
    inline = {
        "client-certificate-data": both.data("bob.crt"),
        "client-key-data": both.data("bob.key"),
    }
    both.write(ALICE | inline | {"token": "t", "username": "jo"})
    assert (both.kubectl(), both.client()) == (REFUSED, bearer("t") | {"certificate": "bob"})


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
def test_file_that_only_kubectl_refuses_still_works(both):
    def only_ours(expected):
        assert (both.kubectl(), both.client()) == (REFUSED, expected)

    both.write(cluster={INSECURE: True, "certificate-authority": "stranger.crt"})
    only_ours(bearer("t0ken"))
    pair = b"".join((both.home / f"bob.{end}").read_bytes() for end in ("crt", "key"))
    (both.home / "pair").write_bytes(pair)
    both.write({"client-certificate": "pair"})
    only_ours({"certificate": "bob"})
    config = json.loads(both.write().read_text())
    config["users"].append({"name": "test", "user": {"token": "second"}})
    both.path.write_text(json.dumps(config))
    only_ours(bearer("t0ken"))
    api = "client.authentication.k8s.io/v1"
    credential = json.dumps({"apiVersion": api, "kind": "ExecCredential", "status": {"token": "t"}})
    both.write({"exec": {"apiVersion": api, "command": "echo", "args": [credential]}})
    only_ours(bearer("t"))


def test_plain_http_gets_no_credentials(both, server):
    server.default = who
    both.write({"token": "t", "as": "jo"}, {"server": server.url})
    with capture_logs() as logs:
        assert both.agree() == {"impersonate-user": ["jo"]}
    assert [line["event"] for line in logs] == ["sending no credentials over plain HTTP"]


def test_paths_start_at_the_file_that_holds_the_entry(both, tmp_path, monkeypatch):
    config = json.loads(both.write().read_text())
    both.path.write_text(json.dumps(config | {"users": None}))
    # Beside the cluster's file, the same names are Alice's.
    for suffix in ("crt", "key"):
        (tmp_path / f"alice.{suffix}").write_bytes((both.home / f"bob.{suffix}").read_bytes())
    (tmp_path / "comment").write_text("# Nothing yet.\n")
    (tmp_path / "users").write_text(json.dumps({"users": [{"name": "test", "user": ALICE}]}))
    (tmp_path / "later").write_text(json.dumps(config))
    files = ["comment", "absent", str(both.path), "users", "later"]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(files))
    assert both.agree() == {"certificate": "bob"}


def test_accent_reads_under_an_ascii_locale(both, monkeypatch):
    config = json.loads(both.write({"token": "t", "as": "Zoë"}).read_text())
    both.path.write_bytes(json.dumps(config, ensure_ascii=False).encode())
    for name, value in {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}.items():
        monkeypatch.setenv(name, value)
    program = "import kubeclient as k; print(k.Client.from_config().request('GET', '/').decode())"
    ours = json.loads(subprocess.check_output([sys.executable, "-c", program]))
    assert ours == both.kubectl() == bearer("t") | {"impersonate-user": ["Zoë"]}


@pytest.mark.parametrize(("name", "trusted"), [("loopback", True), ("foreign", False)])
def test_https_proxy_is_checked_against_the_clusters_ca(both, tmp_path, tls, name, trusted):
    with ScriptedServer(tmp_path, tls(name)) as proxy:
        proxy.default = tunnel(both.server)
        both.write(cluster={"proxy-url": proxy.url})
        assert both.agree() == (bearer("t0ken") if trusted else REFUSED)
        assert len(proxy.requests) == 2 * trusted
        assert trusted or "certificate of the proxy" in both.error


def test_systems_cas_vouch_for_a_proxy_but_not_for_the_cluster(both, tmp_path, tls, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(both.home / "stranger.crt"))
    with ScriptedServer(tmp_path, tls("foreign")) as other:
        other.default = tunnel(both.server)
        both.write(cluster={"proxy-url": other.url})
        assert both.client() == bearer("t0ken")
        other.default = who
        both.write(cluster={"server": other.url})
        assert both.agree() == REFUSED

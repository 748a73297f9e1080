"""Runs a credential plugin, by the rules of client.authentication.k8s.io."""

import os
import shutil
import subprocess
from datetime import datetime
from typing import Any

import msgspec

from kubeclient._config.endpoint import Pem
from kubeclient._config.kubeconfig import Cluster, Exec, Found
from kubeclient._errors import ConfigError

_EXTENSION = "client.authentication.k8s.io/exec"


class Status(msgspec.Struct, rename="camel"):
    token: str | None = None
    client_certificate_data: str | None = None
    client_key_data: str | None = None
    expiration_timestamp: datetime | None = None


class _Credential(msgspec.Struct, rename="camel"):
    api_version: str = ""
    status: Status | None = None


def run_plugin(plugin: Exec, user: Found, cluster: Cluster, ca: Pem | None) -> Status:
    """It runs in our working folder and writes to our standard error, where it may prompt."""
    name = f"the credential plugin {plugin.command!r}"
    if not (plugin.command and plugin.api_version):
        raise ConfigError("a credential plugin needs a command and an apiVersion")
    interactive = plugin.interactive_mode != "Never" and os.isatty(0)
    if plugin.interactive_mode == "Always" and not interactive:
        raise ConfigError(f"{name} is interactive, and standard input is not a terminal")
    spec: dict[str, Any] = {"interactive": interactive}
    if plugin.provide_cluster_info:
        spec["cluster"] = _cluster_info(cluster, ca)
    request = {"kind": "ExecCredential", "apiVersion": plugin.api_version, "spec": spec}
    variables = {each.name: each.value for each in plugin.env}
    variables["KUBERNETES_EXEC_INFO"] = msgspec.json.encode(request).decode()
    command = str(user.resolve(plugin.command)) if os.sep in plugin.command else plugin.command
    try:
        process = subprocess.run(
            [shutil.which(command) or command, *map(_as_utf8, plugin.args)],
            env=os.environ | {key: _as_utf8(value) for key, value in variables.items()},
            stdin=None if interactive else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
        )
    except OSError as error:
        hint = " ".join(plugin.install_hint.split())
        raise ConfigError(f"cannot run {name}: {error.strerror}{hint and f'. {hint}'}") from None
    if process.returncode:
        raise ConfigError(f"{name} failed with exit code {process.returncode}")
    return _status(process.stdout, plugin.api_version, name)


def _as_utf8(text: str) -> str:
    """So that the plugin gets the kubeconfig's own bytes, whatever the locale."""
    return os.fsdecode(text.encode())


def _cluster_info(cluster: Cluster, ca: Pem | None) -> dict[str, Any]:
    info = {
        "server": cluster.server,
        "tls-server-name": cluster.tls_server_name,
        "insecure-skip-tls-verify": cluster.insecure_skip_tls_verify,
        "certificate-authority-data": ca and ca.data,
        "proxy-url": cluster.proxy_url,
        "disable-compression": cluster.disable_compression,
    }
    config = next((each.extension for each in cluster.extensions if each.name == _EXTENSION), None)
    return {key: value for key, value in info.items() if value} | {"config": config}


def _status(output: bytes, api_version: str, name: str) -> Status:
    try:
        answer = msgspec.json.decode(output, type=_Credential)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise ConfigError(f"{name} failed to print an ExecCredential: {error}") from None
    if answer.api_version != api_version:
        raise ConfigError(f"{name} answered in {answer.api_version!r}, not in {api_version!r}")
    status = answer.status or Status()
    if bool(status.client_certificate_data) != bool(status.client_key_data):
        raise ConfigError(f"{name} gave only one of a certificate and its key")
    if not (status.token or status.client_certificate_data):
        raise ConfigError(f"{name} gave no token or certificate")
    return status

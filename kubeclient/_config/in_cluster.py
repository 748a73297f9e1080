"""What the kubelet gives each Pod: the server's address, and its service account's files."""

import os
from pathlib import Path

from kubeclient._config.endpoint import Pem
from kubeclient._errors import ConfigError

FOLDER = Path("/var/run/secrets/kubernetes.io/serviceaccount")


def server() -> str:
    host, port = (os.environ.get(f"KUBERNETES_SERVICE_{part}") for part in ("HOST", "PORT"))
    if not (host and port):
        raise ConfigError("KUBERNETES_SERVICE_HOST and KUBERNETES_SERVICE_PORT must be set")
    return f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"


def has_token() -> bool:
    return (FOLDER / "token").exists()


def token() -> str:
    if not has_token():
        raise ConfigError("its token file does not exist")
    if not (text := (FOLDER / "token").read_text().strip()):
        raise ConfigError("its token file is empty")
    return text


def ca() -> Pem:
    pem = Pem.read(FOLDER / "ca.crt")
    if not pem.data:  # An empty CA would mean the system's.
        raise ConfigError(f"{pem.path} is empty")
    return pem


def namespace() -> str:
    file = FOLDER / "namespace"
    return file.read_text().strip() if file.exists() else "default"

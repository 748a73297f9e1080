"""pytest fixtures over the sandbox. Nothing is imported or started until one is used."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

import kubesandbox

if TYPE_CHECKING:
    from kubeclient import Client


def _unique(prefix: str) -> str:
    return f"{prefix}-{os.urandom(4).hex()}"


@pytest.fixture(scope="session")
def kube_sandbox_options() -> dict[str, Any]:
    """The arguments of the session's Sandbox. Override it in the topmost conftest.py."""
    return {}


@pytest.fixture(scope="session")
def kube_sandbox(kube_sandbox_options: dict[str, Any]) -> Iterator[kubesandbox.Sandbox]:
    """A real control plane, shared by the session's tests (one for each xdist worker)."""
    with kubesandbox.Sandbox(**kube_sandbox_options) as sandbox:
        yield sandbox


@pytest.fixture
def kube_client(kube_sandbox: kubesandbox.Sandbox) -> Iterator[Client]:
    """An administrator's client with no rate limit."""
    with kube_sandbox.client() as client:
        yield client


@pytest.fixture
def kube_namespace(kube_sandbox: kubesandbox.Sandbox) -> Iterator[str]:
    """The name of a fresh namespace, deleted after the test."""
    name = kube_sandbox.create_namespace(_unique("test"))
    yield name
    kube_sandbox.delete_namespace(name)


@pytest.fixture
def kube_nodes(kube_sandbox: kubesandbox.Sandbox) -> Iterator[kubesandbox.SimulatedNodes]:
    """Simulated nodes, none at first, whose prefix and `labels` no other test has."""
    prefix = _unique("node")
    labels = {"kubesandbox/group": prefix}
    with kubesandbox.SimulatedNodes(kube_sandbox, prefix=prefix, labels=labels) as nodes:
        yield nodes


@pytest.fixture
def kube_real_nodes(kube_sandbox: kubesandbox.Sandbox) -> Iterator[kubesandbox.RealNodes]:
    """Like `kube_nodes`, but they run containers. It needs `real_nodes` among the options."""
    prefix = _unique("real")
    labels = {"kubesandbox/group": prefix}
    with kubesandbox.RealNodes(kube_sandbox, prefix=prefix, labels=labels) as nodes:
        yield nodes


@pytest.fixture
def kube_proxy(kube_sandbox: kubesandbox.Sandbox) -> Iterator[kubesandbox.FaultProxy]:
    """A healthy fault proxy in front of the API server."""
    with kubesandbox.FaultProxy(kube_sandbox) as proxy:
        yield proxy

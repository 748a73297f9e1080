"""pytest fixtures over the sandbox. Nothing is imported or started until one is used."""

from __future__ import annotations

import os
from collections.abc import Generator, Iterator
from contextlib import closing
from typing import TYPE_CHECKING, Any

import pytest

import kubesandbox

if TYPE_CHECKING:
    from kubeclient import Client
    from kubesandbox._operators import Operators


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


@pytest.fixture
def kube_request_proxy(kube_sandbox: kubesandbox.Sandbox) -> Iterator[kubesandbox.RequestProxy]:
    """A proxy that records requests, and holds watches back on command."""
    with kubesandbox.RequestProxy(kube_sandbox) as proxy:
        yield proxy


@pytest.fixture
def kube_operator(kube_sandbox: kubesandbox.Sandbox, kube_namespace: str) -> Iterator[Operators]:
    """`kube_operator(build)` runs an operator with its CRDs, its webhooks and only its rights."""
    from kubesandbox._operators import Operators

    with kube_sandbox.client() as admin:
        with closing(Operators(kube_sandbox, kube_namespace, admin)) as operators:
            yield operators
        _fail_for_missing_rights(operators)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item: pytest.Item) -> Generator[None, object, object]:
    """A missing right is the failure to report, and not the timeout that it has led to."""
    try:
        return (yield)
    finally:
        if operators := getattr(item, "funcargs", {}).get("kube_operator"):
            _fail_for_missing_rights(operators)


def _fail_for_missing_rights(operators: Operators) -> None:
    if missing := operators.missing_rights():
        pytest.fail("\n".join(["The operator lacks a right.", *missing]), pytrace=False)

"""Tests on real nodes, which `make test-nodes` runs."""

import pytest

from kubesandbox import Sandbox
from tests.support.fleet import Fleet
from tests.support.simulated_pods import Pods


@pytest.fixture(scope="session")
def kube_sandbox(kube_sandbox_options):
    """Its own, since other folders' tests may be in the same session."""
    with Sandbox(**kube_sandbox_options, real_nodes=True) as sandbox:
        yield sandbox


@pytest.fixture
def fleet(kube_sandbox, kube_client, kube_namespace, kube_real_nodes):
    with Fleet(kube_sandbox, kube_client, kube_namespace, kube_real_nodes) as fleet:
        yield fleet


@pytest.fixture
def pods(kube_client, kube_namespace):
    return Pods(kube_client, kube_namespace)

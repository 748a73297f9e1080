"""Tests on real nodes, which `make test-nodes` runs."""

import pytest
import yaml

from api import crd_yaml
from tests.support.fleet import Fleet
from tests.support.simulated_pods import Pods


@pytest.fixture(scope="session")
def kube_sandbox_options():
    return {"manifests": [yaml.safe_load(crd_yaml())], "real_nodes": True}


@pytest.fixture
def fleet(kube_sandbox, kube_client, kube_namespace, kube_real_nodes):
    with Fleet(kube_sandbox, kube_client, kube_namespace, kube_real_nodes) as fleet:
        yield fleet


@pytest.fixture
def pods(kube_client, kube_namespace):
    return Pods(kube_client, kube_namespace)

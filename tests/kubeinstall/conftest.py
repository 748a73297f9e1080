from functools import partial

import pytest

from kubeinstall import Bundle
from tests.support.installing import CRD, OWNER, find, unique
from tests.support.waiting import eventually


@pytest.fixture
def new_bundle(kube_client, kube_namespace):
    return partial(Bundle, kube_client, kube_namespace, owner=OWNER)


@pytest.fixture
def bundle(new_bundle):
    return new_bundle()


@pytest.fixture
def live(kube_client, kube_namespace):
    """Reads an object of the test's namespace, or gives None."""

    def read(name, kind="ConfigMap", api_version="v1"):
        return find(kube_client, api_version, kind, name, kube_namespace)

    return read


@pytest.fixture
def config_maps(kube_client):
    return kube_client.resource("v1", "ConfigMap")


@pytest.fixture
def on(kube_nodes):
    """The node selector of one ready node."""
    kube_nodes.add(1)
    return kube_nodes.labels


@pytest.fixture
def group(kube_client):
    """An API group of the test's own. Its CRDs are gone when the test has ended."""
    name = f"{unique('test')}.example.com"
    crds = kube_client.resource(*CRD)

    def own():
        return [crd for crd in crds.list(metadata_only=True) if crd.name.endswith(name)]

    yield name
    for crd in own():
        crds.delete(crd.name)
    eventually(lambda: not own(), timeout=120)


@pytest.fixture
def new_namespace_name(kube_sandbox):
    names = []

    def new():
        names.append(unique("made"))
        return names[-1]

    yield new
    for name in names:
        kube_sandbox.delete_namespace(name)

import pytest
import yaml
from hypothesis import HealthCheck, settings

from api import crd_yaml

pytest.register_assert_rewrite("tests.support")

_ALWAYS = {"deadline": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, database=None, **_ALWAYS)
settings.register_profile("thorough", max_examples=3000, **_ALWAYS)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def kube_sandbox_options():
    return {"manifests": [yaml.safe_load(crd_yaml())]}


@pytest.fixture
def fleet(kube_sandbox, kube_client, kube_namespace, kube_nodes):
    from tests.support.fleet import Fleet

    with Fleet(kube_sandbox, kube_client, kube_namespace, kube_nodes) as fleet:
        yield fleet

import pytest
import structlog
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from api.crd import definitions

pytest.register_assert_rewrite("tests.support")

_ALWAYS = {"deadline": None, "suppress_health_check": list(HealthCheck)}
settings.register_profile("seeded", derandomize=True, database=None, **_ALWAYS)
settings.register_profile("thorough", max_examples=3000, **_ALWAYS)
settings.load_profile("seeded")
# Hypothesis also draws from the constants of whichever modules happen to be imported, which
# depends on the tests that ran before. There is no setting for that.
providers._get_local_constants = lambda: providers._local_constants


@pytest.fixture(autouse=True)
def _unconfigured_logs():
    yield
    structlog.reset_defaults()


@pytest.fixture(scope="session")
def kube_sandbox_options():
    return {"manifests": definitions()}


@pytest.fixture
def fleet(kube_sandbox, kube_client, kube_namespace, kube_nodes):
    from tests.support.fleet import Fleet

    with Fleet(kube_sandbox, kube_client, kube_namespace, kube_nodes) as fleet:
        yield fleet

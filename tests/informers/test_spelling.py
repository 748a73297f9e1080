import pytest

from informers import NotSynced
from tests.support.waiting import eventually


@pytest.mark.parametrize(
    ("api_version", "kind", "ending"),
    [
        ("v1", "Configmap", "(did you mean 'ConfigMap' in 'v1'?)"),
        ("v1", "pods", "(did you mean 'Pod' in 'v1'?)"),
        ("apps/v1", "Deploymnet", "(did you mean 'Deployment' in 'apps/v1'?)"),
        ("v1", "Deployment", "(did you mean 'Deployment' in 'apps/v1'?)"),
        ("batch/v1beta1", "CronJob", "(did you mean 'CronJob' in 'batch/v1'?)"),
        ("v1", "Widget", "no kind 'Widget' in 'v1'"),
    ],
)
def test_kind_that_no_crd_can_bring_ends_the_wait(factory, api_version, kind, ending):
    informer = factory.informer(api_version, kind)
    factory.start()
    with pytest.raises(NotSynced) as raised:
        factory.wait_for_sync()
    assert str(raised.value).endswith(ending)
    assert informer.health().no_such_kind


@pytest.mark.parametrize(
    ("api_version", "kind", "ending"),
    [
        ("coordination.k8s.io/v1", "Leese", "'Lease' in 'coordination.k8s.io/v1'?)"),
        ("cordination.k8s.io/v1", "Lease", "'Lease' in 'coordination.k8s.io/v1'?)"),
        ("absent.test/v1", "Widget", "is its CRD installed?"),
    ],
)
def test_kind_that_a_crd_could_bring_is_awaited(factory, api_version, kind, ending):
    informer = factory.informer(api_version, kind)
    factory.start()
    assert eventually(lambda: informer.health().last_error).endswith(ending)
    assert not informer.health().no_such_kind

"""Informers of a class."""

import pytest
from structlog.testing import capture_logs

from kubeclient import TypedObject
from tests.support.runtime import OURS, Calls, config_map
from tests.support.settings import Settings


@pytest.fixture
def put(maps):
    return lambda name, size: maps.resource.apply(
        config_map(name, {"size": size}), maps.namespace, field_manager="test"
    )


@pytest.fixture
def scope(maps):
    return {"namespace": maps.namespace, "label_selector": OURS}


def test_every_reader_gets_an_instance_of_its_own(factory, scope, put):
    key, updates = put("a", "1").key, Calls()
    informer = factory.informer(Settings, **scope)
    informer.add_index("size", lambda settings: [settings.data.size])
    informer.add_handler(
        on_add=lambda new: setattr(new.data, "size", "edited by a handler"),
        on_update=lambda old, new: updates((old.data.size, new.data.size)),
    )
    factory.start()
    factory.wait_for_sync(60)
    for settings in (informer.get(key), *informer.list(), *informer.by_index("size", "1")):
        assert settings.data.size == "1"
        settings.data.size = "edited by a reader"
    put("a", "2")
    assert updates.next() == ("1", "2")
    assert factory.informer(Settings, **scope) is informer


def test_resync_passes_one_instance_as_old_and_new(factory, scope, put):
    put("a", "1")
    same = Calls()
    informer = factory.informer(Settings, **scope, resync=0.01)
    informer.add_handler(on_update=lambda old, new: same(old is new))
    factory.start()
    assert same.next() is True


def test_object_that_does_not_fit_is_logged_and_hides_no_other(factory, scope, put):
    bad, good = put("bad", "huge"), put("good", "1")
    informer = factory.informer(Settings, **scope)
    with capture_logs() as logs:
        factory.start()
        factory.wait_for_sync(60)
    assert [settings.key for settings in informer.list()] == [good.key]
    assert (informer.exists(bad.key), informer.health().unreadable) == (True, 1)
    assert f"{bad.key} does not fit the class Settings" in str(logs)


def test_transform_is_given_the_instance(factory, scope, put):
    key = put("a", "41").key
    sizes = factory.informer(Settings, **scope, transform=lambda each: int(each.data.size) + 1)
    factory.start()
    factory.wait_for_sync(60)
    assert sizes.get(key) == 42


@pytest.mark.parametrize("kind", [("v1",), (TypedObject,), (dict,), (Settings, "ConfigMap")])
def test_what_names_no_kind_is_refused(factory, kind):
    with pytest.raises(TypeError, match="an api_version and a kind, or a TypedObject class"):
        factory.informer(*kind)

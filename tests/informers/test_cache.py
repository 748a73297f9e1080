import pytest
from structlog.testing import capture_logs

from kubeclient import SelectorError
from tests.support.informing import Recorder
from tests.support.waiting import eventually


def sync(factory):
    factory.start()
    factory.wait_for_sync(60)


def names(objects):
    return sorted(obj.name for obj in objects)


def test_cache_follows_creates_updates_and_deletes(factory, maps):
    maps.put("a")
    informer = maps.informer(factory)
    seen = Recorder(informer)
    sync(factory)
    assert informer.keys() == [maps.key("a")]

    maps.put("b")
    maps.put("a", "2")
    maps.delete("b")

    eventually(lambda: len(seen.events) == 4)
    assert seen.events == [
        ("add", "a", "1"),
        ("add", "b", "1"),
        ("update", "a", "2"),
        ("delete", "b", "1"),
    ]
    assert informer.get(maps.key("a"))["data"] == {"v": "2"}
    assert informer.get(maps.key("b")) is None
    assert len(informer) == 1


def test_list_filters_by_namespace_and_labels_even_after_a_transform(factory, maps):
    maps.put("a", app="web")
    maps.put("b", app="db")
    informer = factory.informer("v1", "ConfigMap", transform=lambda obj: obj.key)
    sync(factory)
    assert informer.list(maps.namespace, "app in (web,api)") == [maps.key("a")]
    assert informer.list("nowhere") == []

    maps.put("c", app="api")
    maps.delete("a")

    eventually(lambda: informer.list(maps.namespace, "app in (web,api)") == [maps.key("c")])
    assert set(informer.list()) > set(informer.list(maps.namespace))


def test_cluster_scoped_objects_are_keyed_by_name(factory, kube_namespace):
    informer = factory.informer("v1", "Namespace", field_selector=f"metadata.name={kube_namespace}")
    sync(factory)
    assert informer.keys() == [kube_namespace]


def test_object_that_leaves_the_selector_is_deleted(factory, maps):
    maps.put("a", app="web")
    seen = Recorder(maps.informer(factory, label_selector="app=web"))
    sync(factory)
    maps.put("a", app="db")
    eventually(lambda: seen.events == [("add", "a", "1"), ("delete", "a", "1")])


def test_options_decide_how_much_of_an_object_is_kept(factory, maps):
    maps.put("listed")
    plain = maps.informer(factory)
    managed = maps.informer(factory, managed_fields=True)
    metadata = maps.informer(factory, metadata_only=True)
    sync(factory)
    maps.put("watched")
    eventually(lambda: len(plain) == len(managed) == len(metadata) == 2)

    assert not any("managedFields" in obj["metadata"] for obj in plain.list())
    assert all("managedFields" in obj["metadata"] for obj in managed.list())
    assert [(obj.kind, "data" in obj) for obj in metadata.list()] == [("ConfigMap", False)] * 2


def test_indexes_added_early_or_late_follow_changes(factory, maps):
    def letters(obj):
        return list(obj["data"]["v"])

    maps.put("a", "xxy")
    informer = maps.informer(factory)
    informer.add_index("early", letters)
    sync(factory)
    informer.add_index("late", letters)
    assert names(informer.by_index("late", "x")) == ["a"]

    maps.put("b", "y")
    maps.put("a", "yz")

    for index in ("early", "late"):
        eventually(lambda index=index: names(informer.by_index(index, "z")) == ["a"])
        assert informer.by_index(index, "x") == []
        assert sorted(obj["data"]["v"] for obj in informer.by_index(index, "y")) == ["y", "yz"]


def test_index_function_that_returns_one_string_is_not_read_letter_by_letter(factory, maps):
    maps.put("a", "node-1")
    informer = maps.informer(factory)
    informer.add_index("v", lambda obj: obj["data"]["v"])
    sync(factory)
    assert names(informer.by_index("v", "node-1")) == ["a"]


def test_failing_index_function_leaves_out_only_that_object(factory, maps):
    maps.put("a", "1")
    informer = maps.informer(factory)
    informer.add_index("number", lambda obj: [str(int(obj["data"]["v"]))])
    sync(factory)

    with capture_logs() as logs:
        maps.put("a", "not a number")
        maps.put("b", "1")
        eventually(lambda: len(informer) == 2)

    assert names(informer.by_index("number", "1")) == ["b"]
    assert [log["key"] for log in logs if log["event"] == "index failed"] == [maps.key("a")]
    maps.put("a", "1")
    eventually(lambda: names(informer.by_index("number", "1")) == ["a", "b"])


def test_change_that_a_transform_hides_is_still_delivered(factory, maps):
    maps.put("a")
    informer = maps.informer(factory, transform=lambda obj: [obj.name])
    updates = []
    informer.add_handler(on_update=lambda old, new: updates.append((old == new, old is new)))
    sync(factory)
    maps.put("a", "2")
    eventually(lambda: updates == [(True, False)])


def test_mistakes_are_reported_where_they_are_made(factory):
    informer = factory.informer("v1", "Pod")
    informer.add_index("same", list)
    informer.add_index("same", list)
    with pytest.raises(ValueError, match="already an index named 'same'"):
        informer.add_index("same", tuple)
    with pytest.raises(KeyError, match="no index named 'other'"):
        informer.by_index("other", "x")
    with pytest.raises(TypeError, match="on_add"):
        informer.add_handler()
    with pytest.raises(SelectorError):
        factory.informer("v1", "Pod", label_selector="a in (")
    with pytest.raises(ValueError, match="resync"):
        factory.informer("v1", "Pod", resync=-1)

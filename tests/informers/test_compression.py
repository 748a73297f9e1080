"""A large cache holds its objects compressed, and no reader can tell."""

import gc
import pickle
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import pods
from informers import _converter
from kubeclient import Compressor, Object
from kubeclient._objects.dictionary import Dictionary
from kubetypes.core.v1 import ConfigMap
from tests.support.waiting import eventually

TEXT = Random(0).randbytes(1000).hex()


def pod(number, *, running=True):
    status = pods.status(number, restarts=0) if running else {"phase": "Pending"}
    return Object.from_dict(pods.manifest(number, in_sample=False) | {"status": status})


def dictionaries(objects):
    return {obj._dictionary for obj in objects} - {None}


def share_held(objects):
    """The bytes that they and their dictionaries take, over those of their JSON."""
    objects = list(objects)
    held = sum(len(obj._data) for obj in objects)
    held += sum(len(dictionary._json) for dictionary in dictionaries(objects))
    return held / sum(len(obj.to_json()) for obj in objects)


@settings(max_examples=settings.default.max_examples // 4)
@given(
    st.lists(
        st.tuples(st.sampled_from(["a-1", "a-2", "b", ""]), st.text(), st.sampled_from([0, 1, 40]))
    )
)
def test_compressed_object_reads_the_same(changes):
    compressor = Compressor("ConfigMap")
    for name, text, repeats in changes:
        metadata = {"name": name, "uid": "u", "resourceVersion": "1", "labels": {"a": "b"}}
        metadata["deletionTimestamp"] = "2027-01-01T00:00:00Z"
        body = {"metadata": metadata, "data": {"a": text, "b": TEXT * repeats}}
        plain = Object.from_dict(body)
        obj = compressor.compress(plain)
        assert (obj.to_json(), obj, hash(obj)) == (plain.to_json(), plain, hash(plain))
        assert (obj["data"], pickle.loads(pickle.dumps(obj))) == (body["data"], plain)
        for slot in set(Object.__slots__) - {"_data", "_dictionary"}:
            assert getattr(obj, slot) == getattr(plain, slot)


@pytest.mark.parametrize(
    ("numbers", "most"),
    [
        pytest.param(range(500), 0.2, id="replicas"),
        pytest.param(Random(0).sample(range(500), 500), 0.2, id="in any order"),
        pytest.param(range(0, 5000, pods.REPLICAS), 0.6, id="no two of one workload"),
    ],
)
def test_pods_shrink(numbers, most):
    assert share_held(map(Compressor("Pod").compress, map(pod, numbers))) < most


def test_dictionary_of_a_pending_pod_gives_way_to_a_running_one():
    compressor = Compressor("Pod")
    cache = {n: compressor.compress(pod(n, running=False)) for n in range(pods.REPLICAS)}
    cache |= {n: compressor.compress(pod(n)) for n in cache}
    assert share_held(cache.values()) < 0.22


def test_data_that_does_not_compress_takes_little_more_room():
    compressor, random = Compressor("ConfigMap"), Random(0)
    bodies = (
        {"metadata": {"name": f"a-{n}"}, "data": {"a": random.randbytes(2000)}} for n in range(100)
    )
    assert share_held(compressor.compress(Object.from_dict(body)) for body in bodies) < 1.01


def test_dictionaries_go_with_their_workloads():
    def count_all():
        return sum(isinstance(each, Dictionary) for each in gc.get_objects())

    compressor, before = Compressor("Pod"), count_all()
    for first in range(0, 500, pods.REPLICAS):
        cache = [compressor.compress(pod(n)) for n in range(first, first + pods.REPLICAS)]
    assert 0 < len(dictionaries(cache)) <= 3
    assert count_all() <= before + len(dictionaries(cache))


@pytest.fixture
def large_from_four(monkeypatch):
    monkeypatch.setattr(_converter, "_SMALL_CACHE", 3)


@pytest.mark.usefixtures("large_from_four")
def test_only_a_large_cache_compresses(factory, maps):
    maps.put("a", TEXT)
    typed = factory.informer(ConfigMap, **maps.scope)
    factory.start()
    for change in range(5):
        version = maps.put("a", f"{TEXT}{change}").resource_version
        eventually(lambda version=version: typed.version_of(maps.key("a")) == version)
    assert not dictionaries(typed.untyped.list())

    for name in "bcde":
        maps.put(name, TEXT)
    eventually(lambda: len(typed) == 5)
    assert typed.untyped.get(maps.key("e"))._dictionary
    assert typed.get(maps.key("e")).data == {"v": TEXT}


@pytest.mark.usefixtures("large_from_four")
@pytest.mark.parametrize(("kind", "is_compressed"), [("ConfigMap", True), ("Secret", False)])
def test_list_over_namespaces_is_compressed_unless_of_secrets(
    factory, kube_client, kube_sandbox, kube_namespace, kind, is_compressed
):
    namespaces = [kube_namespace, kube_sandbox.create_namespace(f"{kube_namespace}-other")]
    for namespace in namespaces:
        for name in "abc":
            body = {"metadata": {"name": name, "labels": {"mine": ""}}, "data": {"v": TEXT}}
            kube_client.resource("v1", kind).create(body, namespace)
    informer = factory.informer("v1", kind, namespace=namespaces, label_selector="mine")
    factory.start()
    factory.wait_for_sync(60)
    assert [obj["data"] for obj in informer.list()] == [{"v": TEXT}] * 6
    assert bool(dictionaries(informer.list())) == is_compressed

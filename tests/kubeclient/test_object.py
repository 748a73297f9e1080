import copy
import json
import pickle
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubeclient import Object, OwnerReference, UnknownKind
from kubeclient._objects.split import members

POD = {
    "apiVersion": "v1",
    "kind": "Pod",
    "metadata": {
        "name": "web",
        "namespace": "shop",
        "uid": "u",
        "resourceVersion": "7",
        "generation": 2,
        "labels": {"app": "web"},
        "annotations": {"note": "s3cret"},
        "deletionTimestamp": "2030-01-02T03:04:05Z",
        "ownerReferences": [
            {"apiVersion": "batch/v1", "kind": "Job", "name": "j", "uid": "o", "controller": True}
        ],
    },
    "spec": {"nodeName": "n1", "containers": [{"name": "c"}]},
}

json_values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text('a"\\[]{},: é'),
    lambda inner: st.lists(inner) | st.dictionaries(st.text('a"\\:'), inner),
    max_leaves=8,
)


def test_metadata_is_available_as_attributes():
    pod = Object.from_dict(POD)
    assert (pod.key, pod.uid, pod.resource_version, pod.generation) == ("shop/web", "u", "7", 2)
    assert (pod.labels, pod.annotations) == ({"app": "web"}, {"note": "s3cret"})
    assert pod.deletion_timestamp == datetime(2030, 1, 2, 3, 4, 5, tzinfo=UTC)
    assert pod.owner_references == (OwnerReference("batch/v1", "Job", "j", "o", True, False),)


@pytest.mark.parametrize("body", [{}, {"metadata": {"labels": None, "annotations": None}}])
def test_missing_metadata_reads_as_empty(body):
    obj = Object.from_dict(body)
    assert (obj.key, obj.labels, obj.annotations, obj.owner_references) == ("", {}, {}, ())
    assert obj.deletion_timestamp is None


def test_no_reader_can_change_an_object():
    pod = Object.from_dict(POD)
    pod["spec"]["containers"].clear()
    pod.to_dict()["metadata"].clear()
    with pytest.raises(TypeError):
        pod.labels["app"] = "other"
    with pytest.raises(AttributeError):
        pod.name = "other"
    assert pod == POD


def test_view_decodes_only_the_declared_fields():
    class Spec(msgspec.Struct, rename="camel"):
        node_name: str

    class Pod(msgspec.Struct):
        spec: Spec

    assert Object.from_dict(POD).view(Pod) == Pod(Spec("n1"))


def test_to_model_gives_the_official_class_or_says_there_is_none():
    assert Object.from_dict(POD).to_model().spec.node_name == "n1"
    with pytest.raises(UnknownKind, match="view"):
        Object.from_dict({**POD, "apiVersion": "example.com/v1"}).to_model()


def test_copies_are_equal_and_hash_alike():
    pod = Object.from_dict(POD)
    reordered = Object.from_dict(dict(reversed(POD.items())))
    assert len({pod, reordered, copy.deepcopy(pod), pickle.loads(pickle.dumps(pod))}) == 1
    assert pod != Object.from_dict({**POD, "spec": {}})


def test_repr_shows_no_contents():
    assert repr(Object.from_dict(POD)) == "<Pod shop/web at version '7'>"


def test_malformed_metadata_is_a_value_error():
    with pytest.raises(ValueError, match="metadata is malformed"):
        Object.from_dict({"metadata": {"labels": {"replicas": 3}}})


def test_object_too_deep_to_decode_keeps_its_bytes_and_its_other_fields():
    deep = b"[" * 50_000 + b"]" * 50_000
    metadata = {**POD["metadata"], "managedFields": msgspec.Raw(deep)}
    pod = Object.from_dict({**POD, "metadata": metadata, "deep": msgspec.Raw(deep)})
    assert (pod.key, pod.kind, pod.generation, pod["spec"]) == ("shop/web", "Pod", 2, POD["spec"])
    assert pod.to_json().count(deep) == 2


@given(st.dictionaries(st.text('ab"é'), json_values, max_size=4))
def test_any_top_level_fields_survive(fields):
    obj = Object.from_dict(fields)
    assert dict(obj) == obj.to_dict() == json.loads(obj.to_json()) == fields


@given(st.lists(json_values), st.sampled_from([None, 1]))
def test_slow_splitter_agrees_with_the_json_module(values, indent):
    assert [json.loads(x) for x in members(json.dumps(values, indent=indent).encode())] == values

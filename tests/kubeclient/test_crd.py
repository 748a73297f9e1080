import uuid
from datetime import timedelta
from typing import Annotated, Literal

import msgspec
import pytest

from kubeclient import Column, Invalid, ObjectMeta, Scale, TypedObject, crd_for, custom_resource
from kubeclient import schema as crd_schema
from tests.support.gadgets import Gadget, Spec, install


class Tree(msgspec.Struct):
    branches: "list[Tree]"


class Limits(msgspec.Struct):
    most: int = 3


def with_spec(annotation, *default, **options):
    shape = msgspec.defstruct("Thing", [("spec", annotation, *default)], bases=(TypedObject,))
    return custom_resource("typed.example.com/v1", plural="things", **options)(shape)


def schema_of(shape):
    return crd_for(shape)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


def create(gadgets, spec, name="g"):
    return gadgets.untyped.create({"metadata": {"name": name}, "spec": spec})


def test_server_refuses_what_the_class_forbids(gadgets):
    for spec, cause in [
        ({"replicas": -1}, "greater than or equal to 0"),
        ({"replicas": 10}, "less than or equal to 9"),
        ({"ratio": 0}, "greater than 0"),
        ({"colour": "Green"}, "Unsupported value"),
        ({"finish": "Rough"}, "Unsupported value"),
        ({"code": "A"}, "should match"),
        ({"code": "abcd"}, "Too long"),
        ({"due": "soon"}, "date-time"),
        ({"surge": True}, "spec.surge"),
        ({"tags": ["a", "a"]}, "Duplicate value"),
        ({"ports": [{"number": 1}, {"number": 1}]}, "Duplicate value"),
        ({"spares": {"left": {}}}, "spares.left.name: Required"),
        ({"replicas": 3, "maxReplicas": 2}, r"spec\.replicas: .*is above maxReplicas"),
        (None, "spec: Required"),
    ]:
        with pytest.raises(Invalid, match=cause):
            create(gadgets, spec)
    with pytest.raises(Invalid, match="that name is reserved"):
        create(gadgets, {}, "reserved")
    create(gadgets, {"serial": "1"})
    with pytest.raises(Invalid, match="cannot be changed"):
        gadgets.patch("g", {"spec": {"serial": "2"}})


def test_server_stores_the_defaults_that_are_not_kept_from_it(gadgets):
    stored = create(gadgets, {"surge": "5%", "free": {"any": {"thing": 1}}})["spec"]
    assert (stored["replicas"], stored["colour"], stored["finish"]) == (1, "Red", "Matt")
    assert (stored["surge"], stored["free"]) == ("5%", {"any": {"thing": 1}})
    assert "retries" not in stored
    assert gadgets.get("g").spec.retries == 3


def test_kubectl_scales_and_shows_the_columns(gadgets, kube_sandbox, kube_namespace):
    gadgets.create(Gadget(metadata=ObjectMeta(name="g"), spec=Spec()))
    gadgets.patch_status("g", {"conditions": [{"type": "Ready", "status": "True"}]})
    kube_sandbox.kubectl("-n", kube_namespace, "scale", "gadgets/g", "--replicas=4")
    table = kube_sandbox.kubectl("-n", kube_namespace, "get", "gdg").stdout
    assert table.split() == ["NAME", "WANTED", "READY", "g", "4", "True"]


def test_cluster_scoped_class_with_embedded_metadata_is_served(client):
    shape = with_spec(ObjectMeta, namespaced=False)
    things = install(client, shape)
    wanted = shape(metadata=ObjectMeta(name="t"), spec=ObjectMeta(labels={"a": "b"}))
    created = things.create(wanted, dry_run=True)
    assert (created.key, created.spec.labels) == ("t", {"a": "b"})


def test_docstrings_and_descriptions_are_carried_over():
    root = schema_of(Gadget)
    spec = root["properties"]["spec"]
    assert root["description"] == "A thing with parts."
    assert "description" not in spec
    assert spec["properties"]["replicas"]["description"] == "How many."


def test_defaults_can_be_replaced_or_kept_out_of_a_whole_subtree():
    annotation = Annotated[Limits, crd_schema(defaults=False, default={"most": -1})]
    assert schema_of(with_spec(annotation, None))["properties"]["spec"] == {
        "type": "object",
        "default": {"most": -1},
        "properties": {"most": {"type": "integer"}},
    }


def test_default_that_differs_each_time_is_not_stored():
    shape = with_spec(uuid.UUID, msgspec.field(default_factory=uuid.uuid4))
    assert schema_of(shape)["properties"]["spec"] == {"type": "string", "format": "uuid"}


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (Tree, r"Thing\.spec\.branches: Tree contains itself"),
        (int | bool, "the only unions"),
        (timedelta, "no type for a TimeDelta"),
        (Literal[1, "a"], "all strings or all integers"),
    ],
)
def test_type_that_no_crd_can_describe_is_named(annotation, cause):
    with pytest.raises(TypeError, match=cause):
        crd_for(with_spec(annotation))


@pytest.mark.parametrize(
    "options", [{"columns": [Column("Most", ".spec.mots")]}, {"scale": Scale()}]
)
def test_path_to_no_field_is_refused(options):
    with pytest.raises(ValueError, match="not one of most"):
        crd_for(with_spec(Limits, **options))


def test_malformed_names_are_refused():
    with pytest.raises(ValueError, match="api_version must be like"):
        custom_resource("example.com", plural="things")
    with pytest.raises(ValueError, match="plural must be"):
        custom_resource("example.com/v1", plural="Things")
    with pytest.raises(TypeError, match="Limits must be a subclass of TypedObject"):
        custom_resource("example.com/v1", plural="things")(Limits)

"""`python -m kubetypes`."""

import ast
import codecs
import json
import runpy
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from api.crd import definitions
from kubeclient import Object, kind_info
from kubeinstall import read_manifests, wait_for_crd
from kubetypes.__main__ import main
from kubetypes._generator.crds import module_for
from kubetypes._generator.names import field_names
from kubetypes._generator.schemas import GeneratorError
from tests.support.docs import ROOT

AWKWARD = Path(__file__).with_name("samples") / "awkward.yaml"
SPEC = {
    "from": "Dover",
    "seats": 4,
    "port": "web",
    "hostIp": "a",
    "host_ip": "b",
    "list": ["a", None],
    "str": "text",
    "2nd": 2,
    "a = 1; b": "c",
    "größe": "AP8=",
    "-": "2030-01-02T00:00:00+01:00",
    "__init__": [{"any": None}],
    "decks": {"upper": [{"class": "first", "unknown": 1}]},
    "cargo": {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}},
}


@pytest.fixture
def generate(capsys):
    def generate(*arguments):
        code = main(list(map(str, arguments)))
        printed = capsys.readouterr()
        assert bool(code) == bool(printed.err) != bool(printed.out)
        return printed.out or printed.err

    return generate


def crd(schema, kind="Thing", group="example.com"):
    root = {"type": "object", "properties": {"spec": schema}}
    version = {"name": "v1", "served": True, "storage": True, "schema": {"openAPIV3Schema": root}}
    names = {"kind": kind, "plural": "things"}
    spec = {"group": group, "scope": "Namespaced", "names": names, "versions": [version]}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    return head | {"metadata": {"name": "things.example.com"}, "spec": spec}


def test_classes_of_an_awkward_crd_carry_real_objects(generate, client, kube_sandbox, tmp_path):
    source = generate("-f", AWKWARD)
    (tmp_path / "ferries.py").write_text(source)
    module = runpy.run_path(str(tmp_path / "ferries.py"))
    assert module["FerryV1Beta1"].api_version == "awkward.example.com/v1beta1"
    assert kind_info(module["FerrySpec"]) == ("awkward.example.com", "ferryspecs", False, True)

    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    for manifest in read_manifests([AWKWARD])[1:]:
        wait_for_crd(client, crds.apply(manifest.body, field_manager="tests"))
    ferries = client.resource(module["Ferry"])
    stored = ferries.untyped.create({"metadata": {"name": "a"}, "name": "own", "spec": SPEC})
    ferry = ferries.get("a")
    assert ferry.to_dict() == stored.to_dict()
    assert (ferry.name, ferry.name_, ferry.spec.from_, ferry.spec.host_ip) == (
        "a",
        "own",
        "Dover",
        "a",
    )
    assert ferry.spec.field == datetime(2030, 1, 1, 23, tzinfo=UTC)
    ferry.spec.decks["upper"][0].class_ = "second"
    ferries.update(ferry)
    edited = {"decks": {"upper": [{"class": "second", "unknown": 1}]}}
    assert ferries.untyped.get("a")["spec"] == SPEC | edited

    cluster = ("--kubeconfig", kube_sandbox.kubeconfig)
    served = generate("--kind", "fy", "--kind", "ferryspecs.awkward.example.com", *cluster)
    assert sorted(served.split()) == sorted(source.split())  # The server sorts the fields.
    assert "no CRD for 'Deployment'" in generate("--kind", "Deployment", *cluster)


def test_modules_pass_strict_mypy(generate, tmp_path):
    (tmp_path / "ferries.py").write_text(generate("-f", AWKWARD))
    (tmp_path / "ours.py").write_text(module_for(definitions()))
    command = [sys.executable, "-m", "mypy", "--strict", *tmp_path.glob("*.py")]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


@pytest.mark.parametrize(
    "save",
    [
        lambda text: codecs.BOM_UTF8 + text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"---\n{text}\n---\n".encode(),
    ],
)
def test_file_as_editors_save_it_gives_the_same_module(generate, tmp_path, save):
    (tmp_path / "saved.yaml").write_bytes(save(AWKWARD.read_text()))
    assert generate("-f", tmp_path / "saved.yaml") == generate("-f", AWKWARD)


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        ({}, "it needs a `type`"),
        ({"type": "text"}, "no type 'text'"),
        ({"type": ["string", "null"]}, "not a schema"),
        ("string", "not a schema"),
        ({"$ref": "#/other"}, "cannot use `$ref`"),
        ({"type": "array"}, "needs `items`"),
        ({"type": "array", "items": [{"type": "string"}]}, "[*]: it is not a schema"),
        ({"type": "object", "properties": {'"': {"type": "string"}}}, "has a quote"),
    ],
)
def test_schema_that_cannot_be_expressed_is_named_by_its_path(generate, tmp_path, field, cause):
    body = crd({"type": "object", "properties": {"bad": field}})
    (tmp_path / "crd.json").write_text(json.dumps(body))
    message = generate("-f", tmp_path / "crd.json")
    assert message.startswith("error: cannot describe Thing.v1.spec.bad")
    assert cause in message


def test_input_that_is_no_crd_is_refused_with_its_cause(generate, tmp_path):
    path = tmp_path / "input.yaml"
    assert "No such file" in generate("-f", path)
    path.write_text("{apiVersion: v1, kind: Pod, metadata: {name: a}}")
    assert "only 'Pod'" in generate("-f", path)
    path.write_text(json.dumps(crd({}) | {"apiVersion": "apiextensions.k8s.io/v1beta1"}))
    assert "is not an apiextensions.k8s.io/v1 CRD" in generate("-f", path)
    path.write_text(json.dumps(crd({}, group="'); import os #")))
    assert "api_version must be like" in generate("-f", path)
    path.write_text(json.dumps(crd({}, kind="Thing(): pass #")))
    assert "$.spec.names.kind" in generate("-f", path)


def test_names_follow_python_and_keep_abbreviations_whole():
    expected = {
        "podIPs": "pod_ips",
        "hostIPC": "host_ipc",
        "$ref": "ref",
        "in": "in_",
        "x-y": "x_y",
    }
    assert field_names(expected) == expected


TEXT = st.text(st.sampled_from("aZ_1 \n\r\"'\\#{}é\u2028\x00\x0c") | st.characters(), max_size=8)


@given(
    st.sampled_from(["A", "None", "Any", "class", "a-b"]),
    st.lists(TEXT, max_size=3, unique=True),
    TEXT,
)
def test_no_text_of_a_crd_becomes_code(kind, names, text):
    field = {"type": "string", "description": text, "default": text, "enum": [text]}
    schema = {"type": "object", "properties": dict.fromkeys(names, field)}
    try:
        source = module_for([crd(schema, kind)])
    except GeneratorError as error:
        assert "its name is empty, or has" in str(error)  # noqa: PT017
        return
    calls = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    assert {ast.unparse(call.func) for call in calls} <= {"custom_resource", "msgspec.field"}
    module = {}
    exec(source, module)
    [shape] = (v for v in module.values() if getattr(v, "api_version", "") == "example.com/v1")
    assert shape.kind == kind
    typed = shape.from_object(Object.from_dict({"spec": dict.fromkeys(names, "value")}))
    assert shape(spec=typed.spec).to_dict()["spec"] == dict.fromkeys(names, "value")
    assert type(typed.spec).__name__ in (*module, "dict")

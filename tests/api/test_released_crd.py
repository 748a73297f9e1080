"""The generated CRD against the one that was written by hand for the release."""

import tarfile

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from api import API_VERSION, KIND, crd_yaml
from kubeclient import BadRequest, Invalid
from kubeinstall import wait_for_crd
from tests.support.docs import ROOT
from tests.support.fleet import job_template

with tarfile.open(ROOT / "tests/nodes/released/daemonsetjob-0.1.0.tgz") as chart:
    RELEASED = yaml.safe_load(chart.extractfile("daemonsetjob/crds/daemonsetjobs.yaml"))

NUMBERS = [0, 1, -1, 2**31 - 1, 2**31, 1.5, "1"]
LIMITS = [*NUMBERS, "0%", "1%", "100%", "101%", "ten"]
TEXTS = ["", "x", "x" * 253, "x" * 254, 1]
SELECTORS = [
    {},
    {"matchLabels": {"a": "b"}},
    {"matchLabels": {"a": 1}},
    {"matchLabel": {}},
    *({"matchExpressions": [{"key": "a", "operator": each}]} for each in ("Exists", "Gt")),
    {"matchExpressions": [{"operator": "In"}]},
]
VALUES = {
    "jobTemplate": [
        {},
        {"spec": {"anything": 1}},
        {"spec": []},
        *({"spec": {}, "metadata": each} for each in ({"creationTimestamp": None}, {"uid": "x"})),
    ],
    "nodeSelector": SELECTORS,
    "selector": SELECTORS,
    "metadata": [{"name": "x"}, "x"],
    "maxParallel": LIMITS,
    "maxFailed": LIMITS,
    "activeDeadlineSeconds": NUMBERS,
    "maxRetries": NUMBERS,
    "stuckTimeoutSeconds": NUMBERS,
    "startIntervalSeconds": NUMBERS,
    "startingDeadlineSeconds": NUMBERS,
    "ttlSecondsAfterFinished": NUMBERS,
    "suspend": [True, "true"],
    "abort": [False, 0],
    "newNodes": ["Run", "Ignore", "run"],
    "runId": TEXTS,
    "rerun": [
        {},
        {"id": ""},
        {"id": "1", "failedOnly": True, "nodes": ["a"]},
        {"id": "1", "nodes": 1},
    ],
    "schedule": ["", "@daily", "* * * * *", "* * * *", "@every 5m"],
    "timeZone": TEXTS,
}
FIELDS = [(field, value) for field, values in VALUES.items() for value in [None, *values]]


def schema_of(crd):
    return crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]


@pytest.fixture(scope="module")
def resources(kube_sandbox):
    """The released CRD goes under another group."""
    group = "released.example.com"
    crd = RELEASED | {"metadata": {"name": f"daemonsetjobs.{group}"}}
    crd["spec"] = crd["spec"] | {"group": group, "names": {"kind": KIND, "plural": "daemonsetjobs"}}
    with kube_sandbox.client() as client:
        crds = client.resource(crd["apiVersion"], crd["kind"])
        wait_for_crd(client, crds.create(crd))
        yield client.resource(f"{group}/v1", KIND), client.resource(API_VERSION, KIND)
        crds.delete(crd["metadata"]["name"])
        crds.wait_for_deletion(crd["metadata"]["name"], timeout=60)


def answer(resource, spec):
    body = {"metadata": {"name": "compared"}, "spec": {"jobTemplate": job_template(), **spec}}
    try:
        stored = resource.create(body, "default", dry_run=True, field_validation="Strict")
    except (BadRequest, Invalid) as refusal:
        return refusal.code, sorted(cause.field for cause in refusal.causes)
    return stored["spec"], stored.get("status")


def test_server_stores_and_refuses_the_same_value_of_each_field(resources):
    released, generated = ([answer(each, dict([field])) for field in FIELDS] for each in resources)
    assert generated == released
    assert {400, 422} < {first if isinstance(first, int) else 201 for first, _ in generated}


@settings(max_examples=40)
@given(fields=st.lists(st.sampled_from(FIELDS), min_size=2, max_size=4))
def test_and_the_same_combinations(resources, fields):
    released, generated = (answer(each, dict(fields)) for each in resources)
    assert generated == released


def assert_has_all_of(old, new, path):
    if isinstance(old, dict):
        added = new.keys() - old.keys() - {"description"}
        assert not added or path.endswith("properties"), f"{path} has gained {added}"
        for key in old.keys() - {"description"}:
            assert_has_all_of(old[key], new[key], f"{path}.{key}")
    elif path.endswith(("enum", "validations")):
        assert all(each in new for each in old), path
    else:
        assert new == old, path


def test_schema_has_only_gained_fields_and_rules():
    old, new = (schema_of(each)["properties"] for each in (RELEASED, yaml.safe_load(crd_yaml())))
    assert old["spec"]["properties"].keys() == VALUES.keys()
    assert_has_all_of(old, new, "properties")

"""The classes of the built-in kinds, against the real API server."""

import ast
import json
import subprocess
import sys
from contextlib import ExitStack
from datetime import UTC, datetime
from pathlib import Path

import msgspec
import pytest

from kubeclient import BadRequest, Invalid, Object, ObjectMeta, TypedObject, custom_resource
from kubeclient._typed.outline import MICRO_TIMES
from kubeclient._typed.overlay import as_json
from kubeinstall import read_manifests
from kubesandbox import Sandbox
from kubetypes import class_for
from kubetypes._generator.built_in import built_in_modules
from kubetypes.apps.v1 import Deployment, DeploymentSpec
from kubetypes.batch.v1 import Job, JobSpec, JobTemplateSpec
from kubetypes.coordination.v1 import Lease, LeaseSpec
from kubetypes.core import v1 as core
from tests.support.docs import ROOT
from tests.support.gadgets import install
from tests.support.runtime import deployment

GENERATED_FROM = "1.34.3"


@pytest.fixture(scope="module")
def kube_sandbox(kube_sandbox_options):
    """Its own, since these tests look at every group and every object in it."""
    with Sandbox(**kube_sandbox_options) as sandbox:
        yield sandbox


def pod_template(**container):
    containers = [core.Container(name="main", image="none", **container)]
    spec = core.PodSpec(restart_policy="Never", containers=containers)
    return core.PodTemplateSpec(metadata=ObjectMeta(labels={"a": "b"}), spec=spec)


def served_kinds(client):
    groups = json.loads(client.request("GET", "/apis"))["groups"]
    paths = ["api/v1", *(f"apis/{v['groupVersion']}" for g in groups for v in g["versions"])]
    for path in paths:
        api_version = path.partition("/")[2]
        group = api_version.rpartition("/")[0]
        if "." not in group or (group.endswith(".k8s.io") and group != "workflow.k8s.io"):
            for each in json.loads(client.request("GET", f"/{path}"))["resources"]:
                if "/" not in each["name"]:
                    yield api_version, each


def without_zeros(value):
    """What the server reads as the same: it cannot tell an empty value from none."""
    if isinstance(value, dict):
        members = {name: without_zeros(each) for name, each in value.items()}
        return {name: each for name, each in members.items() if each}
    return [without_zeros(each) for each in value] if isinstance(value, list) else value


def test_modules_are_what_the_generator_makes(kube_sandbox):
    with ExitStack() as stack:
        if kube_sandbox.kubernetes != GENERATED_FROM:
            kube_sandbox = stack.enter_context(Sandbox(GENERATED_FROM))
        client = stack.enter_context(kube_sandbox.client())
        made = built_in_modules(client)
        documents = [f"/openapi/v3/{path}" for path in ("api/v1", "apis/coordination.k8s.io/v1")]
        schemas = [json.loads(client.request("GET", each))["components"] for each in documents]
    package = ROOT / "kubetypes"
    found = {str(path.relative_to(package)) for path in package.glob("[a-z]*/*.py")}
    assert found == made.keys(), "run `make types`"
    for name, source in made.items():
        is_current = ast.dump(ast.parse(source)) == ast.dump(
            ast.parse((package / name).read_text())
        )
        assert is_current, f"{name} is out of date; run `make types`"
    assert {
        name
        for components in schemas
        for schema in components["schemas"].values()
        for name, field in schema.get("properties", {}).items()
        if str(field.get("allOf", "")).endswith(".MicroTime'}]")
    } == MICRO_TIMES


def test_real_objects_of_every_kind_make_the_round_trip(client, kube_nodes, tmp_path, request):
    text = Path(__file__).with_name("samples").joinpath("one-of-each.yaml").read_text()
    (tmp_path / "each.yaml").write_text(text.replace("NAMESPACE", client.namespace))
    for manifest in read_manifests([tmp_path / "each.yaml"]):
        resource = client.resource(manifest.api_version, manifest.kind)
        resource.create(manifest.body)
        if not resource.namespaced:
            request.addfinalizer(lambda r=resource: r.delete(client.namespace))
    kube_nodes.add(1)
    assert client.resource("v1", "Event").get("each")["eventTime"] is None

    kinds = set()
    for api_version, served in served_kinds(client):
        shape = class_for(api_version, served["kind"])
        if not shape and "beta" in api_version:  # An older server still has some.
            continue
        assert shape, served
        is_listed = "list" in served["verbs"] and served["kind"] != "ComponentStatus"
        for obj in client.resource(api_version, served["kind"]).list()[-40:] if is_listed else ():
            stored, typed = obj.to_dict(), shape.from_object(obj)
            assert typed.to_dict() == stored
            # The class itself holds every field, and not only the JSON that it was read from.
            declared = without_zeros(
                as_json(msgspec.json.decode(msgspec.json.encode(typed), type=shape))
            )
            for body in (declared, stored):
                for name in ("apiVersion", "kind", "metadata"):
                    body.pop(name, None)
                for claim in body.get("spec", {}).get("volumeClaimTemplates", ()):
                    claim.pop("apiVersion", None), claim.pop("kind", None)
            assert declared == without_zeros(stored)
            kinds.add(shape)
    assert len(kinds) >= 50


def test_object_from_a_newer_server_keeps_its_unknown_fields_and_values():
    container = {"name": "a", "imagePullPolicy": "Sometimes", "warp": {"factor": 9}}
    spec = {"containers": [container], "dnsPolicy": "Telepathy", "future": True}
    body = {"apiVersion": "v1", "kind": "Pod", "metadata": {}, "spec": spec, "status": {"new": 1}}
    pod = core.Pod.from_object(Object.from_dict(body))
    assert pod.to_dict() == body
    pod.spec.containers[0].image = container["image"] = "edited"
    pod.status.phase = body["status"]["phase"] = "Levitating"
    assert pod.to_dict() == body
    job = Job(spec=JobSpec(template=core.PodTemplateSpec(spec=pod.spec)))
    assert job.to_dict()["spec"] == {"template": {"spec": spec}}


def test_apply_owns_only_what_was_set(client):
    deployments = client.resource(Deployment)
    deployments.untyped.create(deployment("web", "nginx"))
    paused = Deployment(metadata=ObjectMeta(name="web"), spec=DeploymentSpec(paused=True))
    assert deployments.apply(paused, field_manager="pauser").spec.replicas == 0
    owned = deployments.untyped.get("web").applied_fields("pauser")
    assert owned == {"f:spec": {"f:paused": {}}}


def test_zero_that_was_set_and_an_empty_optional_part_are_sent():
    spec = DeploymentSpec(replicas=0, paused=False)
    assert Deployment(spec=spec).to_dict()["spec"] == {"replicas": 0, "paused": False}
    volume = core.Volume(name="a", empty_dir=core.EmptyDirVolumeSource())
    assert as_json(volume) == {"name": "a", "emptyDir": {}}


def test_whole_second_is_written_as_a_micro_time_and_a_time_needs_a_zone(client):
    leases, moment = client.resource(Lease), datetime(2030, 1, 2, tzinfo=UTC)
    lease = leases.create(Lease(metadata=ObjectMeta(name="a"), spec=LeaseSpec(renew_time=moment)))
    assert lease.spec.renew_time == moment
    lease.spec.acquire_time = moment.replace(tzinfo=None)
    requests = []
    client.add_observer(lambda *request: requests.append(request))
    with pytest.raises(ValueError, match=r"spec\.acquireTime: the time .* has no zone"):
        leases.update(lease)
    assert requests == []


def test_secret_keeps_its_data_out_of_its_repr():
    secret = core.Secret(metadata=ObjectMeta(name="s"), string_data={"a": "hunter2"})
    assert f"{secret} {secret!r} {list(secret.__rich_repr__())}".count("hunter2") == 0


class CronSpec(msgspec.Struct, rename="camel"):
    job_template: JobTemplateSpec
    claims: list[core.PersistentVolumeClaim] | None = None


@custom_resource("typed.example.com/v1", plural="crons")
class Cron(TypedObject):
    spec: CronSpec


def test_built_in_part_brings_its_whole_schema_into_a_crd(client):
    crons = install(client, Cron)
    limits = core.ResourceRequirements(limits={"cpu": "500m", "example.com/gpu": 1})
    template = pod_template(resources=limits, ports=[core.ContainerPort(container_port=80)])
    job = JobTemplateSpec(metadata=ObjectMeta(labels={"c": "d"}), spec=JobSpec(template=template))
    wanted = Cron(metadata=ObjectMeta(name="a"), spec=CronSpec(job, [core.PersistentVolumeClaim()]))
    created = crons.apply(wanted, field_manager="one", field_validation="Strict")
    template.spec.containers[0].ports[0].protocol = "TCP"  # A list's key needs its default.
    assert created.spec == wanted.spec

    def apply(pod, manager="one"):
        spec = {"jobTemplate": {"spec": {"template": {"spec": pod}}}}
        body = {"metadata": {"name": "a"}, "spec": spec}
        return crons.untyped.apply(body, field_manager=manager)

    apply({"containers": [{"name": "sidecar"}]}, "two")
    merged = crons.get("a").spec.job_template.spec.template.spec.containers
    assert [each.name for each in merged] == ["main", "sidecar"]

    def create(pod):
        spec = {"jobTemplate": {"spec": {"template": {"spec": pod}}}}
        crons.untyped.create({"metadata": {"name": "b"}, "spec": spec}, field_validation="Strict")

    with pytest.raises(BadRequest, match=r"unknown field .*spec\.contaners"):
        create({"contaners": 7})
    with pytest.raises(Invalid, match=r"spec\.containers: Required"):
        create({})
    with pytest.raises(Invalid, match=r"limits\.cpu"):
        create({"containers": [{"name": "a", "resources": {"limits": {"cpu": "lots"}}}]})


def test_importing_loads_only_the_groups_that_are_needed():
    program = """
import sys
def loaded(): return sorted(m for m in sys.modules if m.startswith("kubetypes.") and ".v" in m)
import informers, kubeclient
print("kubetypes" in sys.modules)
import kuberuntime
print(loaded())
import kubetypes.apps.v1
print(loaded())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], text=True).splitlines()
    assert printed == ["False", "[]", str([f"kubetypes.{g}.v1" for g in ("apps", "core", "meta")])]


@pytest.mark.parametrize(
    "names",
    [("apps/v1", "DeploymentSpec"), ("apps.example.com/v1", "Deployment"), ("os/v1", "Path")],
)
def test_no_class_is_found_for_what_is_no_built_in_kind(names):
    assert class_for(*names) is None

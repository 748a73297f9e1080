"""Several versions of a kind, through the real API server."""

import os
from contextlib import contextmanager
from types import SimpleNamespace

import msgspec
import pytest

from kubeclient import ApiError, ObjectMeta, TypedObject, crd_for, custom_resource
from kubeinstall import wait_for_crd
from kuberuntime import Manager, WebhookServer, migrate_stored_objects


class Status(msgspec.Struct):
    phase: str


class OtherStatus(msgspec.Struct):
    state: str | None = None


def versions(group):
    def version(name, field):
        fields = [(field, int), ("status", Status | None, None)]
        shape = msgspec.defstruct(name.upper(), fields, bases=(TypedObject,), kw_only=True)
        return custom_resource(f"{group}/{name}", plural="ropes", kind="Rope")(shape)

    return version("v1", "m"), version("v2", "cm"), version("v3", "mm")


@pytest.fixture
def ropes(kube_sandbox, client):
    """Three versions of a kind of this test's own, and a manager that converts them."""
    v1, v2, v3 = versions(f"{os.urandom(4).hex()}.example.com")
    server = WebhookServer(listen="127.0.0.1:0", cert_dir=kube_sandbox.cert_dir)
    manager = Manager(client.fork(), webhooks=server)
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")

    def down(rope):
        if rope.cm % 100:
            raise ValueError("v1 has only whole metres")
        return v1(m=rope.cm // 100)

    async def up(rope):
        return v3(mm=rope.cm * 10, metadata=ObjectMeta(annotations={"was": "v2"}))

    def install(*shapes):
        """Leaves the conversion as it is, unless one version is left."""
        spec = crd_for(*shapes)["spec"]
        conversion = {"conversion": {"strategy": "None", "webhook": None}} if not shapes[1:] else {}
        changed = crds.patch(crd.name, {"spec": {"versions": spec["versions"], **conversion}})
        wait_for_crd(client, changed)

    @contextmanager
    def converting():
        with manager, kube_sandbox.webhooks(manager):
            yield

    manager.convert(v1, v2, lambda rope: v2(cm=rope.m * 100), down)
    manager.convert(v2, v3, up, lambda rope: v2(cm=rope.mm // 10))
    crd = crds.create(crd_for(v1, v2, v3))
    wait_for_crd(client, crd)
    yield SimpleNamespace(v1=v1, v2=v2, v3=v3, install=install, converting=converting, crd=crd)
    crds.patch(crd.name, {"spec": {"conversion": {"strategy": "None", "webhook": None}}})
    crds.delete(crd.name)


def test_life_of_a_kind_from_one_stored_version_to_another(ropes, client):
    v1, v2, v3 = (client.resource(each) for each in (ropes.v1, ropes.v2, ropes.v3))
    metadata = ObjectMeta(name="a", labels={"colour": "red"})
    first = v1.apply(ropes.v1(metadata=metadata, m=2), field_manager="user")
    v1.patch_status("a", {"phase": "Coiled"})
    with pytest.raises(ApiError, match="conversion-webhook-is-not-configured"):
        v2.get("a")

    with ropes.converting():
        read = v3.get("a")
        assert (read.mm, read.uid, read.status) == (2000, first.uid, Status("Coiled"))
        assert (read.labels, read.annotations) == ({"colour": "red"}, {"was": "v2"})

        def watch(ropes):
            version = ropes.list(client.namespace).resource_version
            return ropes.watch(client.namespace, resource_version=version)

        with watch(v1) as old, watch(v3) as new:
            v2.patch("a", {"cm": 300})
            assert (next(iter(old)).object.m, next(iter(new)).object.mm) == (3, 3000)

        with pytest.raises(ApiError, match=r"cannot convert Rope \S+/a to \S+: v1 has only whole"):
            v2.patch("a", {"cm": 301})
        assert v1.get("a").m == 3

        with pytest.raises(ValueError, match="stores v1; first apply a CRD that stores v3"):
            migrate_stored_objects(client, ropes.v3)
        ropes.install(ropes.v3, ropes.v2, ropes.v1)
        assert migrate_stored_objects(client, ropes.v3) == 1
        ropes.install(ropes.v3)

    kept = v3.get("a")
    assert (kept.mm, kept.status, kept.labels) == (3000, Status("Coiled"), {"colour": "red"})
    applied = v3.apply(
        ropes.v3(metadata=ObjectMeta(name="a"), mm=5), field_manager="user", force=True
    )
    assert (applied.mm, applied.labels) == (5, {})


def convert(manager, body, wanted):
    request = {"uid": "1", "desiredAPIVersion": wanted.api_version, "objects": [body]}
    review = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "ConversionReview",
        "request": request,
    }
    answer = manager._parts.conversions.review(
        msgspec.json.encode(review), lambda r: r, lambda: None
    )
    return msgspec.json.decode(answer)["response"]


def test_status_that_cannot_be_carried_over_is_never_dropped(client):
    v1, _, _ = versions("example.com")

    @custom_resource("example.com/v2", plural="ropes", kind="Rope")
    class V2(TypedObject):
        status: OtherStatus | None = None

    manager = Manager(client, webhooks=WebhookServer())
    manager.convert(v1, V2, lambda _: V2(), lambda _: "nonsense")
    body = v1(metadata=ObjectMeta(name="a"), m=1, status=Status("Coiled")).to_dict()
    assert (
        "cannot take the old one as it is: status.phase"
        in convert(manager, body, V2)["result"]["message"]
    )
    assert "must return a V1, not str" in convert(manager, V2().to_dict(), v1)["result"]["message"]


def test_classes_that_are_no_versions_of_one_kind_are_refused(client):
    (v1, v2, v3), (other, _, _) = versions("example.com"), versions("other.example.com")
    manager = Manager(client, webhooks=WebhookServer())
    with pytest.raises(ValueError, match="not versions of one kind"):
        manager.convert(other, v2, print, print)
    with pytest.raises(ValueError, match="a version of its own"):
        crd_for(v1, v1)
    manager.convert(v1, v2, print, print)
    manager.convert(v2, v3, print, print)
    with pytest.raises(ValueError, match="converted between these two versions already"):
        manager.convert(v1, v3, print, print)

"""An operator that runs each Website, and lists its host in a directory."""

import secrets
from contextlib import suppress
from typing import Annotated

import msgspec

from kubeclient import Client, Column, Condition, NotFound, ObjectMeta, TypedObject, custom_resource
from kuberuntime import Denied, Manager, admission_request, set_condition
from kubetypes.apps.v1 import Deployment, DeploymentSpec
from kubetypes.core import v1 as core
from kubetypes.meta.v1 import LabelSelector


class WebsiteSpec(msgspec.Struct, rename="camel"):
    image: str
    replicas: Annotated[int, msgspec.Meta(ge=0, le=20)] = 1
    host: str | None = None


class WebsiteStatus(msgspec.Struct, rename="camel"):
    observed_generation: int | None = None
    listed_host: str | None = None
    conditions: list[Condition] = msgspec.field(default_factory=list)


@custom_resource("example.com/v1", plural="websites", columns=[Column("Host", ".spec.host")])
class Website(TypedObject):
    spec: WebsiteSpec
    status: WebsiteStatus = msgspec.field(default_factory=WebsiteStatus)


def deployment_for(site: Website) -> Deployment:
    labels = {"example.com/website": site.uid}
    password = core.EnvFromSource(secret_ref=core.SecretEnvSource(name=site.name))
    web = core.Container(name="web", image=site.spec.image, env_from=[password])
    pod = core.PodTemplateSpec(
        metadata=ObjectMeta(labels=labels), spec=core.PodSpec(containers=[web])
    )
    selector = LabelSelector(match_labels=labels)
    spec = DeploymentSpec(replicas=site.spec.replicas, selector=selector, template=pod)
    return Deployment(metadata=ObjectMeta(name=site.name), spec=spec)


def service_for(site: Website) -> core.Service:
    ports = [core.ServicePort(port=80)]
    spec = core.ServiceSpec(selector={"example.com/website": site.uid}, ports=ports)
    return core.Service(metadata=ObjectMeta(name=site.name), spec=spec)


def password_for(site: Website) -> core.Secret:
    data = {"ADMIN_PASSWORD": secrets.token_urlsafe()}
    return core.Secret(metadata=ObjectMeta(name=site.name), string_data=data)


def reconcile(manager: Manager, site: Website) -> None:
    if site.spec.host and site.status.listed_host != site.spec.host:
        # A field manager for each Website, so that one's apply leaves the others' entries.
        data = {site.name: site.spec.host}
        entry = core.ConfigMap(metadata=ObjectMeta(name="directory"), data=data)
        config_maps = manager.client.resource(core.ConfigMap)
        config_maps.apply(entry, site.namespace, field_manager=site.uid, force=True)
        site.status.listed_host = site.spec.host

    children = [deployment_for(site), service_for(site)]
    deployment, _ = manager.apply_children(site, children, create_only=[password_for(site)])
    status = deployment.status
    counts = {status.replicas or 0, status.updated_replicas or 0, status.available_replicas or 0}
    ready = status.observed_generation == deployment.generation and counts == {site.spec.replicas}
    set_condition(site, "Ready", ready, reason="RolledOut" if ready else "RollingOut")


def unlist(manager: Manager, site: Website) -> None:
    with suppress(NotFound):
        config_maps = manager.client.resource(core.ConfigMap)
        config_maps.patch("directory", {"data": {site.name: None}}, site.namespace)


def set_defaults(site: Website) -> Website:
    if not site.spec.host and site.name:  # With generateName, there is no name yet.
        site.spec.host = f"{site.name}.{site.namespace}.example.com"
    return site


def check(site: Website, old: Website | None) -> None:
    if old and old.spec.host and old.spec.host != site.spec.host:
        raise Denied(f"spec.host cannot change from {old.spec.host}")
    if site.spec.image.endswith(":latest"):
        admission_request().warn("spec.image: with :latest, replicas may run different builds")


class OldSpec(msgspec.Struct):
    image: str
    copies: Annotated[int, msgspec.Meta(ge=0, le=20)] = 1
    domain: str | None = None


@custom_resource("example.com/v1alpha1", plural="websites", kind="Website")
class OldWebsite(TypedObject):
    spec: OldSpec
    status: WebsiteStatus = msgspec.field(default_factory=WebsiteStatus)


def up(old: OldWebsite) -> Website:
    return Website(spec=WebsiteSpec(old.spec.image, old.spec.copies, old.spec.domain))


def down(site: Website) -> OldWebsite:
    return OldWebsite(spec=OldSpec(site.spec.image, site.spec.replicas, site.spec.host))


def build(client: Client) -> Manager:
    manager = Manager(client, name="websites")
    manager.control(
        Website,
        lambda site: reconcile(manager, site),
        finalize=lambda site: unlist(manager, site),
        owns=[Deployment, core.Service, core.Secret],
        workers=4,
    )
    manager.needs(core.ConfigMap, "create", "patch", names=["directory"])
    manager.mutate(Website, set_defaults)
    manager.validate(Website, check)
    manager.convert(OldWebsite, Website, up, down)
    return manager

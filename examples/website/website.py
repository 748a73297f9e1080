"""An operator that runs a Deployment for each Website, and lists its host in a directory."""

from contextlib import suppress
from typing import Annotated, Any

import msgspec

from kubeclient import Client, Column, Condition, NotFound, TypedObject, custom_resource
from kuberuntime import (
    Denied,
    Manager,
    WebhookServer,
    add_finalizer,
    admission_request,
    owner_reference,
    remove_finalizer,
    set_condition,
)


class WebsiteSpec(msgspec.Struct, rename="camel"):
    image: str
    replicas: Annotated[int, msgspec.Meta(ge=0, le=20)] = 1
    host: str | None = None


class WebsiteStatus(msgspec.Struct, rename="camel"):
    conditions: list[Condition] = msgspec.field(default_factory=list)


@custom_resource("example.com/v1", plural="websites", columns=[Column("Host", ".spec.host")])
class Website(TypedObject):
    spec: WebsiteSpec
    status: WebsiteStatus | None = None


def deployment_for(site: Website) -> dict[str, Any]:
    labels = {"example.com/website": site.uid}
    pod = {"containers": [{"name": "web", "image": site.spec.image}]}
    return {
        "metadata": {"name": site.name, "ownerReferences": [owner_reference(site)]},
        "spec": {
            "replicas": site.spec.replicas,
            "selector": {"matchLabels": labels},
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


class Reconciler:
    FINALIZER = "example.com/directory"

    def __init__(self, client: Client) -> None:
        self.websites = client.resource(Website)
        self.deployments = client.resource("apps/v1", "Deployment")
        self.config_maps = client.resource("v1", "ConfigMap")

    def __call__(self, site: Website) -> None:
        if site.deletion_timestamp:
            self.unregister(site)
            remove_finalizer(self.websites, site, self.FINALIZER)
        elif add_finalizer(self.websites, site, self.FINALIZER):
            self.register(site)
            self.deploy(site)

    def deploy(self, site: Website) -> None:
        deployment = self.deployments.apply(
            deployment_for(site), site.namespace, field_manager="websites", force=True
        )
        status = deployment["status"]
        ready = status.get("observedGeneration") == deployment.generation and all(
            status.get(count, 0) == site.spec.replicas
            for count in ("replicas", "updatedReplicas", "availableReplicas")
        )
        if set_condition(site, "Ready", ready, reason="RolledOut" if ready else "RollingOut"):
            self.websites.update(site, subresource="status")

    def register(self, site: Website) -> None:
        # A field manager for each Website, so that one's apply leaves the others' entries.
        entry = {"metadata": {"name": "directory"}, "data": {site.name: site.spec.host}}
        self.config_maps.apply(entry, site.namespace, field_manager=site.uid, force=True)

    def unregister(self, site: Website) -> None:
        with suppress(NotFound):
            self.config_maps.patch("directory", {"data": {site.name: None}}, site.namespace)


def set_defaults(site: Website) -> Website:
    if not site.spec.host and site.name:  # With generateName, there is no name yet.
        site.spec.host = f"{site.name}.{site.namespace}.example.com"
    return site


def check(site: Website, old: Website | None) -> None:
    if old and old.spec.host and old.spec.host != site.spec.host:
        raise Denied(f"spec.host cannot change from {old.spec.host}")
    if site.spec.image.endswith(":latest"):
        admission_request().warn("spec.image: with :latest, replicas may run different builds")


def make_manager(client: Client, webhooks: WebhookServer) -> Manager:
    manager = Manager(client, name="websites", namespace=client.namespace, webhooks=webhooks)
    manager.control(Website, Reconciler(client), owns=[("apps/v1", "Deployment")], workers=4)
    manager.mutate(Website, set_defaults)
    manager.validate(Website, check)
    return manager


if __name__ == "__main__":
    make_manager(Client.from_config(), WebhookServer(listen=":9443", cert_dir="/certs")).run()

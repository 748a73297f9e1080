"""Keeps a ConfigMap beside each Deployment that lists the Deployment's images."""

from kubeclient import Client, ObjectMeta
from kuberuntime import Manager
from kubetypes.apps.v1 import Deployment
from kubetypes.core.v1 import ConfigMap


def add_image_lister(manager: Manager) -> None:
    def reconcile(deployment: Deployment) -> None:
        containers = deployment.spec.template.spec.containers
        listing = ConfigMap(
            metadata=ObjectMeta(name=f"{deployment.name}-images"),
            data={container.name: container.image or "" for container in containers},
        )
        manager.apply_children(deployment, [listing])

    manager.control(Deployment, reconcile, owns=[ConfigMap])


if __name__ == "__main__":
    with Client.from_config() as client:
        manager = Manager(client, name="image-lister", namespace=client.namespace)
        add_image_lister(manager)
        manager.run()

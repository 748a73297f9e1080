"""Keeps a ConfigMap beside each Deployment that lists the Deployment's images."""

from kubeclient import Client
from kuberuntime import Manager, generation_changed, owner_reference


def add_image_lister(manager: Manager) -> None:
    def reconcile(deployment):
        if deployment.deletion_timestamp:
            return  # The garbage collector removes the ConfigMap with its owner.
        containers = deployment["spec"]["template"]["spec"]["containers"]
        listing = {
            "apiVersion": "v1",
            "kind": "ConfigMap",
            "metadata": {
                "name": f"{deployment.name}-images",
                "ownerReferences": [owner_reference(deployment)],
            },
            "data": {container["name"]: container["image"] for container in containers},
        }
        config_maps = manager.client.resource("v1", "ConfigMap")
        config_maps.apply(listing, deployment.namespace, field_manager=manager.name, force=True)

    manager.control(
        "apps/v1", "Deployment", reconcile, owns=[("v1", "ConfigMap")], predicate=generation_changed
    )


if __name__ == "__main__":
    with Client.from_config() as client:
        manager = Manager(client, name="image-lister", namespace=client.namespace)
        add_image_lister(manager)
        manager.run()

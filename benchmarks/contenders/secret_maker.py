"""An operator that gives each ConfigMap as many Secrets as it asks for. It runs as a program."""

from contextlib import suppress

from kubeclient import AlreadyExists, Client, Object
from kuberuntime import Manager, owner_reference


def main() -> None:
    client = Client.from_config()
    manager = Manager(client, namespace=client.namespace)
    secrets = client.resource("v1", "Secret")
    cached = manager.informers.informer("v1", "Secret", namespace=client.namespace)

    def reconcile(parent: Object) -> None:
        for number in range(int(parent["data"]["children"])):
            name = f"{parent.name}-{number}"
            if not cached.exists(f"{parent.namespace}/{name}"):
                metadata = {"name": name, "ownerReferences": [owner_reference(parent)]}
                with suppress(AlreadyExists):
                    secrets.create({"metadata": metadata})

    manager.control("v1", "ConfigMap", reconcile, owns=[("v1", "Secret")])
    manager.run()


if __name__ == "__main__":
    main()

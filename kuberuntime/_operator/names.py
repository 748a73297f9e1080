"""The names of an operator's objects, on which its manifests and its Pods must agree."""

from typing import NamedTuple

# Not only the usual label, which the Pods of an operator's own application may well have.
LABEL = "kuberuntime/operator"


class Names(NamedTuple):
    #: The manager's. It is also that of the account, the Deployment, the Service and the Lease.
    name: str
    namespace: str

    @property
    def qualified(self) -> str:
        """For objects outside its namespace, so that two installations do not collide."""
        return f"{self.name}.{self.namespace}"

    @property
    def secret(self) -> str:
        return f"{self.name}-webhook-certificate"

    @property
    def host(self) -> str:
        return f"{self.name}.{self.namespace}.svc"

    @property
    def labels(self) -> dict[str, str]:
        return {"app.kubernetes.io/name": self.name, LABEL: self.name}

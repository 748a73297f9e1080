"""Asks the server what the controller may do, so that it begins nothing that it cannot finish."""

from collections.abc import Iterable
from typing import NamedTuple

from kuberuntime import Manager


class Right(NamedTuple):
    verb: str
    group: str
    #: May name a subresource, as in `pods/eviction`.
    resource: str
    namespace: str = ""

    def __str__(self) -> str:
        return f"{self.verb} {self.resource}" + (f" in {self.namespace}" if self.namespace else "")


def missing_rights(manager: Manager, wanted: Iterable[Right]) -> list[str]:
    cancel = manager.stopping
    reviews = manager.client.resource(
        "authorization.k8s.io/v1", "SelfSubjectAccessReview", cancel=cancel
    )

    def is_allowed(right: Right) -> bool:
        resource, _, subresource = right.resource.partition("/")
        what = right._asdict() | {"resource": resource, "subresource": subresource}
        body = {"spec": {"resourceAttributes": what}, "metadata": {}}
        return bool(reviews.create(body, cancel=cancel)["status"]["allowed"])

    return [str(right) for right in wanted if not is_allowed(right)]

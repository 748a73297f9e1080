"""Asks the server what the client may do."""

from kubeclient._cancel import Cancellation
from kubeclient._client import Client


def can_i(
    client: Client,
    verb: str,
    resource: str,
    namespace: str = "",
    *,
    cancel: Cancellation | None = None,
) -> bool:
    """Answers as `kubectl auth can-i` does, with `resource` as in `jobs.batch` or `pods/log`.

    Without a namespace it asks about all of them, which is also the question for a Node.
    """
    qualified, _, subresource = resource.partition("/")
    plural, _, group = qualified.partition(".")
    what = {"group": group, "resource": plural, "subresource": subresource, "namespace": namespace}
    reviews = client.resource("authorization.k8s.io/v1", "SelfSubjectAccessReview", cancel=cancel)
    body = {"metadata": {}, "spec": {"resourceAttributes": {"verb": verb, **what}}}
    return bool(reviews.create(body, cancel=cancel)["status"]["allowed"])

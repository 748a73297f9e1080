"""Finds the DaemonSetJob that a command names."""

from api import API_VERSION, KIND
from kubeclient import Client, KubeError, NotFound, Object, Resource, UnknownKind

_GROUP = API_VERSION.partition("/")[0]
#: What kubectl accepts before the slash in `dsj/NAME`.
_SPELLINGS = {
    name + suffix
    for name in ("dsj", "daemonsetjob", "daemonsetjobs")
    for suffix in ("", f".{_GROUP}")
}


class CommandError(KubeError):
    """What was asked for cannot be done. The message says why, in one line."""


def daemonset_jobs(client: Client) -> Resource:
    try:
        return client.resource(API_VERSION, KIND)
    except UnknownKind:
        raise UnknownKind(
            "the cluster has no DaemonSetJob CRD; install the chart, "
            "or run: daemonsetjob controller --install-crd"
        ) from None


def bare_name(name: str) -> str:
    kind, _, bare = name.partition("/")
    return bare if bare and kind.lower() in _SPELLINGS else name


def find(client: Client, name: str, namespace: str | None) -> Object:
    name, namespace = bare_name(name), namespace or client.namespace
    try:
        return daemonset_jobs(client).get(name, namespace)
    except NotFound:
        raise CommandError(f"no DaemonSetJob {name!r} in the namespace {namespace!r}") from None


def find_node(client: Client, name: str) -> Object:
    try:
        return client.resource("v1", "Node").get(name)
    except NotFound:
        raise CommandError(f"no node {name!r} in the cluster") from None

"""What a request asks for, in the terms of the API server's RBAC and audit log."""

from typing import NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from ._http import Message, json_object

WRITE_VERBS = frozenset({"create", "update", "patch", "apply", "delete", "deletecollection"})

_NAMESPACE_SUBRESOURCES = ("status", "finalize")
_PROTOBUF_DRY_RUN = b"\x2a\x03All"  # Field 5 of DeleteOptions.


class ProxiedRequest(NamedTuple):
    """One request for a resource. It holds no body and no credentials.

    `verb` is get, list, watch, create, update, patch, apply, delete or deletecollection. A
    subresource is written as in `jobs/status`.
    """

    verb: str
    resource: str
    namespace: str = ""  # Empty for a cluster-scoped resource, and for all namespaces.
    name: str = ""
    code: int = 0  # 0 if the server did not answer.
    api_version: str = "v1"
    dry_run: bool = False

    @property
    def plural(self) -> str:
        """The resource without its subresource."""
        return self.resource.partition("/")[0]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def __str__(self) -> str:
        where = "/".join(filter(None, (self.namespace, self.name)))
        words = self.verb, self.resource, where, "(dry run)" if self.dry_run else ""
        return f"{' '.join(filter(None, words))}: {self.code or 'no answer'}"


def classify(message: Message) -> ProxiedRequest | None:
    """Returns None for what is not about a resource, such as discovery or a health check."""
    url = urlsplit(message.target)
    match [unquote(part) for part in url.path.strip("/").split("/")]:
        case ["api", api_version, *rest] if rest:
            pass
        case ["apis", group, version, *rest] if rest:
            api_version = f"{group}/{version}"
        case _:
            return None
    watch = is_set(message, "watch")
    if rest[0] == "watch" and len(rest) > 1:
        watch, rest = True, rest[1:]
    namespace = ""
    if rest[0] == "namespaces" and len(rest) > 2 and rest[2] not in _NAMESPACE_SUBRESOURCES:
        namespace, rest = rest[1], rest[2:]
    plural, name, subresource = (*rest, "", "")[:3]
    verb = _verb(message, named=bool(name), watch=watch)
    dry_run = "dryRun" in parse_qs(url.query) or (
        message.method == "DELETE" and _deletes_nothing(message.body)
    )
    resource = f"{plural}/{subresource}" if subresource else plural
    return ProxiedRequest(verb, resource, namespace, name, 0, api_version, dry_run)


def is_set(message: Message, parameter: str) -> bool:
    """Reads a boolean of the query as the API server does."""
    values = parse_qs(urlsplit(message.target).query, keep_blank_values=True).get(parameter)
    return values is not None and values[0].lower() not in ("0", "false")


def _verb(message: Message, *, named: bool, watch: bool) -> str:
    match message.method:
        case "POST":
            return "create"
        case "PUT":
            return "update"
        case "PATCH":
            return "apply" if "apply-patch" in message.headers.get("Content-Type", "") else "patch"
        case "DELETE":
            return "delete" if named else "deletecollection"
        case _ if watch:
            return "watch"
        case _:
            return "get" if named else "list"


def _deletes_nothing(options: bytes) -> bool:
    return bool(json_object(options).get("dryRun")) or _PROTOBUF_DRY_RUN in options

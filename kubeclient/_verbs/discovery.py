"""Which kinds the server has, and where."""

import threading

import msgspec
from cachetools import TTLCache

from kubeclient._cancel import Cancellation
from kubeclient._errors import NotFound, UnknownKind
from kubeclient._http.session import Request
from kubeclient._http.transport import Transport, segment
from kubeclient._objects.decode import decode


class Served(msgspec.Struct, frozen=True):
    name: str
    kind: str
    namespaced: bool
    verbs: frozenset[str] = frozenset()
    group: str = ""
    version: str = ""
    #: The API version and kind of each one's body: those of "scale" are not the object's.
    subresources: dict[str, tuple[str, str]] = {}


class _GroupVersion(msgspec.Struct):
    resources: list[Served] | None = None


def group_path(api_version: str) -> str:
    group, _, version = api_version.rpartition("/")
    root = f"/apis/{segment(group, 'API group')}" if group else "/api"
    return f"{root}/{segment(version, 'API version')}"


class Discovery:
    """Asks for one group version at a time, so that a broken aggregated API harms only itself."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._cache: TTLCache[str, dict[str, Served]] = TTLCache(maxsize=1024, ttl=600)

    def clear(self) -> None:
        with self._lock:
            self._cache.clear()

    def find(
        self, transport: Transport, api_version: str, kind: str, cancel: Cancellation | None
    ) -> Served:
        with self._lock:
            kinds = self._cache.get(api_version, {})
        if kind not in kinds:
            kinds = _fetch(transport, api_version, cancel)
            with self._lock:
                self._cache[api_version] = kinds
        if kind not in kinds:
            raise UnknownKind(
                f"the server has no kind {kind!r} in {api_version!r}; is its CRD installed?"
            )
        return kinds[kind]


def _fetch(
    transport: Transport, api_version: str, cancel: Cancellation | None
) -> dict[str, Served]:
    request = Request("GET", group_path(api_version), "get", transport.timeout)
    try:
        answer = decode(transport.send(request, cancel), _GroupVersion)
    except NotFound:
        return {}
    by_plural = {each.name: each for each in answer.resources or () if "/" not in each.name}
    for each in answer.resources or ():
        plural, _, subresource = each.name.partition("/")
        if subresource and plural in by_plural:
            own = f"{each.group}/{each.version}".lstrip("/") if each.version else api_version
            by_plural[plural].subresources[subresource] = (own, each.kind)
    return {each.kind: each for each in by_plural.values()}

"""The requests behind one informer: list (streamed or paged), watch, and versions."""

from collections.abc import Callable, Iterator
from typing import TypeVar

from msgspec import Struct

from informers._cache import Draft
from informers._faults import log_routine
from informers._spelling import explain_unknown
from kubeclient import (
    ApiError,
    Cancellation,
    Client,
    Forbidden,
    Gone,
    ObjectList,
    Resource,
    TransportError,
    UnknownKind,
    Watch,
)

T = TypeVar("T")

_END_OF_LIST = "k8s.io/initial-events-end"
# A streamed list is never quiet for long, unlike the watch that follows it.
_STREAM_IDLE_SECONDS = 30.0
_STREAM_GATHER_SECONDS = 0.005
_PAGE_SIZE = 500
# Metadata is small, and each page costs the server a round trip to etcd.
_VERSIONS_PAGE_SIZE = 2500
# These say nothing about whether the server can stream a list.
_INCONCLUSIVE_CODES = frozenset({401, 403, 404, 410, 429, 503})


class Query(Struct, frozen=True):
    """Which objects, and how much of each."""

    api_version: str
    kind: str
    namespace: str | None
    label_selector: str | None
    field_selector: str | None
    metadata_only: bool
    managed_fields: bool | str

    def __str__(self) -> str:
        scope = [self.namespace and f"in {self.namespace}", self.label_selector]
        details = ", ".join(filter(None, [self.api_version, *scope, self.field_selector]))
        return f"{self.kind} ({details})"


class Source:
    """Used by one thread. Every call ends promptly when its `cancel` is cancelled."""

    def __init__(self, client: Client, query: Query, idle_timeout: float) -> None:
        self._client = client
        self.query = query
        self._idle_timeout = idle_timeout
        self._can_stream = True
        #: Known from the first request on.
        self.namespaced = False

    def list(self, new_draft: Callable[[], Draft[T]], cancel: Cancellation) -> tuple[Draft[T], str]:
        """Reads every object, as of now, into a draft. Returns it and the list's version."""
        unsupported = None
        if self._can_stream:
            draft = new_draft()
            try:
                if version := self._stream_into(draft, cancel):
                    return draft, version
                unsupported = "the server did not mark the end of the list"
            except ApiError as error:
                if error.code == 429:
                    raise
                if error.code not in _INCONCLUSIVE_CODES:
                    unsupported = str(error)
            except TransportError as error:
                # Pages are retried one by one, so they may get through where a stream broke.
                if not error.sent:
                    raise
        draft, version = _in_pages(_PAGE_SIZE, lambda size: self._read(new_draft(), size, cancel))
        # Only now is it clear that the stream was at fault, and not the server as a whole.
        if unsupported:
            self._can_stream = False
            log_routine("listing in pages from now on", informer=self.query.kind, why=unsupported)
        return draft, version

    def watch(self, version: str | None, seconds: int, cancel: Cancellation) -> Watch:
        """Changes after `version`. With None, a streamed list."""
        query = self.query
        streaming = version is None
        return self._resource(cancel).watch(
            query.namespace,
            resource_version=version,
            label_selector=query.label_selector,
            field_selector=query.field_selector,
            metadata_only=query.metadata_only,
            managed_fields=query.managed_fields,
            send_initial_events=streaming,
            timeout_seconds=seconds,
            idle_timeout=min(
                self._idle_timeout, _STREAM_IDLE_SECONDS if streaming else seconds + 5
            ),
            cancel=cancel,
        )

    def latest_version(self, cancel: Cancellation) -> str:
        """Empty for a user who may watch but not list."""
        try:
            return next(self._metadata_pages(1, cancel)).resource_version
        except Forbidden:
            return ""

    def versions(self, cancel: Cancellation) -> tuple[dict[str, str], str]:
        """The version of every object as of now, by key, and the version of that list."""

        def read(size: int) -> tuple[dict[str, str], str]:
            versions: dict[str, str] = {}
            version = ""
            for page in self._metadata_pages(size, cancel):
                versions.update((obj.key, obj.resource_version) for obj in page)
                version = page.resource_version
            return versions, version

        return _in_pages(_VERSIONS_PAGE_SIZE, read)

    def forget_resource(self) -> None:
        """The kind may come back with another plural or scope."""
        self._client.refresh_discovery()

    def _resource(self, cancel: Cancellation) -> Resource:
        api_version, kind = self.query.api_version, self.query.kind
        try:
            resource = self._client.resource(api_version, kind, cancel=cancel)
        except UnknownKind:
            raise explain_unknown(self._client, api_version, kind, cancel) from None
        self.namespaced = resource.namespaced
        return resource

    def _metadata_pages(self, size: int, cancel: Cancellation) -> Iterator[ObjectList]:
        query = self.query
        return self._resource(cancel).pages(
            query.namespace,
            label_selector=query.label_selector,
            field_selector=query.field_selector,
            metadata_only=True,
            managed_fields=False,
            page_size=size,
            cancel=cancel,
        )

    def _stream_into(self, draft: Draft[T], cancel: Cancellation) -> str | None:
        with self.watch(None, 600, cancel) as watch:
            for batch in watch.batches(_STREAM_GATHER_SECONDS):
                for event in batch:
                    obj = event.object
                    if event.type == "BOOKMARK":
                        # A server that streams lists sends no other bookmark first.
                        ended = obj.annotations.get(_END_OF_LIST) == "true"
                        return obj.resource_version if ended else None
                    if event.type == "DELETED":
                        draft.discard(obj.key)
                    else:
                        draft.put(obj)
        return None

    def _read(self, draft: Draft[T], size: int, cancel: Cancellation) -> tuple[Draft[T], str]:
        query = self.query
        version = ""
        for page in self._resource(cancel).pages(
            query.namespace,
            label_selector=query.label_selector,
            field_selector=query.field_selector,
            metadata_only=query.metadata_only,
            managed_fields=query.managed_fields,
            page_size=size,
            cancel=cancel,
        ):
            for obj in page:
                draft.put(obj)
            version = page.resource_version
        return draft, version


def _in_pages(size: int, read: Callable[[int], T]) -> T:
    """If the continue token expires, reads all in one piece: more pages would be as slow again."""
    try:
        return read(size)
    except Gone:
        return read(0)

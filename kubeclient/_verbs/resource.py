"""The verbs, for objects of one kind that stay encoded."""

from functools import cached_property
from typing import Self

from kubeclient._objects.models import Model
from kubeclient._objects.object import Object, ObjectList
from kubeclient._verbs.aio import AsyncVerbs
from kubeclient._verbs.verbs import Body, Verbs, as_body
from kubeclient._verbs.watch import Watch, WatchEvent


class Resource(Verbs[Object, ObjectList, Watch, Body | Model, str]):
    """The verbs of one kind, which give an `Object`, an `ObjectList` or a `Watch`.

    For one object, no `namespace` means the body's, or else the client's. For `list`, `pages` and
    `watch` it means all namespaces. A body is a mapping or one of the official client's models,
    and needs no `apiVersion` or `kind`. The `options` of a write are `timeout` and `cancel`, and
    except in `patch_status` also `dry_run`, `field_validation` and `field_manager`.
    """

    @property
    def untyped(self) -> Self:
        """This resource itself, so that code can treat it and a `TypedResource` alike."""
        return self

    @cached_property
    def aio(self) -> AsyncVerbs[Object, ObjectList, WatchEvent, Body | Model, str]:
        """The same verbs, as awaitables."""
        return AsyncVerbs(self, self._transport.session.submit)

    def _as_object(self, obj: Object) -> Object:
        return obj

    def _as_list(self, objects: ObjectList) -> ObjectList:
        return objects

    def _as_watch(self, watch: Watch, resource_version: str) -> Watch:
        return watch

    def _as_body(self, body: Body | Model) -> Body:
        return as_body(body)

"""A thread-safe client for the Kubernetes API, for any kind, without generated models.

- Objects stay encoded until someone reads them, and no reader can change one.
- Every request has a timeout, and a `Cancellation` ends it at once from another thread.
- Credentials are resolved for each request, and loaded again once on a 401.
- Reads and throttled requests are retried. A write that may have happened never is.
- A class of your own can stand for a kind. Writing it keeps the fields that it does not declare.
"""

from kubeclient._access import can_i
from kubeclient._cancel import Cancellation
from kubeclient._client import Client
from kubeclient._errors import (
    AlreadyExists,
    ApiError,
    BadRequest,
    Cancelled,
    ConfigError,
    Conflict,
    Forbidden,
    Gone,
    Invalid,
    KubeError,
    NotFound,
    SelectorError,
    ServerError,
    TimedOut,
    TooManyRequests,
    TransportError,
    Unauthorized,
    UnknownKind,
)
from kubeclient._objects.compression import Compressor
from kubeclient._objects.object import Object, ObjectList, OwnerReference
from kubeclient._objects.selector import Selector, field_equals
from kubeclient._typed.crd import Column, KindInfo, Scale, crd_for, custom_resource, kind_info
from kubeclient._typed.schema import Rule, schema
from kubeclient._typed.typed_object import (
    Condition,
    DecodeError,
    ObjectMeta,
    TypedObject,
    check_fit,
)
from kubeclient._verbs.resource import Resource
from kubeclient._verbs.status import StatusEdits
from kubeclient._verbs.typed_resource import TypedResource
from kubeclient._verbs.watch import Watch, WatchEvent
from kubeclient._verbs.writes import Write

__all__ = [
    "AlreadyExists",
    "ApiError",
    "BadRequest",
    "Cancellation",
    "Cancelled",
    "Client",
    "Column",
    "Compressor",
    "Condition",
    "ConfigError",
    "Conflict",
    "DecodeError",
    "Forbidden",
    "Gone",
    "Invalid",
    "KindInfo",
    "KubeError",
    "NotFound",
    "Object",
    "ObjectList",
    "ObjectMeta",
    "OwnerReference",
    "Resource",
    "Rule",
    "Scale",
    "Selector",
    "SelectorError",
    "ServerError",
    "StatusEdits",
    "TimedOut",
    "TooManyRequests",
    "TransportError",
    "TypedObject",
    "TypedResource",
    "Unauthorized",
    "UnknownKind",
    "Watch",
    "WatchEvent",
    "Write",
    "can_i",
    "check_fit",
    "crd_for",
    "custom_resource",
    "field_equals",
    "kind_info",
    "schema",
]

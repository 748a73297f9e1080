"""A custom resource for the tests of reconcilers, and a manager behind a proxy."""

import asyncio
import functools

import msgspec

from kubeclient import Condition, ObjectMeta, TypedObject, custom_resource
from kubesandbox._request_proxy import WRITE_VERBS


class AppSpec(msgspec.Struct, omit_defaults=True):
    size: int = 1
    colour: str = ""


class AppStatus(msgspec.Struct, rename="camel"):
    observed_generation: int | None = None
    id: str | None = None
    count: int | None = None
    conditions: list[Condition] = msgspec.field(default_factory=list)


@custom_resource("reconciled.example.com/v1", plural="apps")
class App(TypedObject):
    spec: AppSpec = msgspec.field(default_factory=AppSpec)
    status: AppStatus = msgspec.field(default_factory=AppStatus)


def app(name="a", labels=None, **spec):
    return App(metadata=ObjectMeta(name=name, labels=labels or {}), spec=AppSpec(**spec))


def as_coroutine(function):
    """The same reconcile function as an `async def`, which runs it on a thread."""

    @functools.wraps(function)
    async def reconcile(obj):
        return await asyncio.to_thread(function, obj)

    return reconcile


def writes(proxy):
    """What the proxy's clients have written, but for Events and Leases."""
    return [
        (each.verb, each.resource, each.name)
        for each in proxy.requests
        if each.verb in WRITE_VERBS and each.plural not in ("events", "leases")
    ]


def reconciles(manager, controller="app"):
    """How many have ended."""
    labels = {"controller": controller}
    return manager.registry.get_sample_value(
        "controller_runtime_reconcile_time_seconds_count", labels
    )


def events(client, reason):
    found = client.resource("v1", "Event").list(client.namespace)
    return [each["message"] for each in found if each["reason"] == reason]

"""A user's program, for mypy alone. Under --strict, an `ignore` that is not needed is an error."""

from typing import Annotated, Any, Literal, assert_type

import msgspec

from kubeclient import (
    Client,
    Condition,
    Object,
    ObjectMeta,
    Resource,
    TypedObject,
    TypedResource,
    crd_for,
    custom_resource,
)
from kuberuntime import add_finalizer, find_condition, set_condition, set_controller_reference
from kubetypes.apps.v1 import Deployment, DeploymentSpec


class WidgetSpec(msgspec.Struct, rename="camel"):
    size: Annotated[int, msgspec.Meta(ge=1)] = 1
    colour: Literal["Red", "Blue"] = "Red"


class WidgetStatus(msgspec.Struct, rename="camel"):
    conditions: list[Condition] = []


@custom_resource("example.com/v1", plural="widgets")
class Widget(TypedObject):
    spec: WidgetSpec
    status: WidgetStatus | None = None


def typed(client: Client) -> None:
    assert_type(crd_for(Widget), dict[str, Any])
    widgets = assert_type(client.resource(Widget), TypedResource[Widget])
    widget = widgets.create(Widget(metadata=ObjectMeta(name="w"), spec=WidgetSpec(size=2)))
    assert_type(widgets.get("w", timeout=1).spec.size, int)
    assert_type(widgets.list(label_selector="a")[0], Widget)
    assert_type(next(widgets.pages())[0], Widget)
    assert_type(next(iter(widgets.watch())).object, Widget)
    assert_type(widgets.update(widget, subresource="status"), Widget)
    assert_type(widgets.apply(widget, field_manager="me"), Widget)
    assert_type(widgets.patch("w", widget), Widget)
    assert_type(widgets.patch_status("w", WidgetStatus()), Widget)
    assert_type(widgets.wait_for("w", lambda each: each.spec.size > 1), Widget)
    assert_type(add_finalizer(widgets, widget, "example.com/mine"), bool)
    assert_type(set_condition(widget, "Ready", True, reason="Up"), bool)
    assert_type(find_condition(widget, "Ready"), Condition | None)
    set_controller_reference(widget, widget)


async def awaited(widgets: TypedResource[Widget], pods: Resource) -> None:
    assert_type(await widgets.aio.get("w", timeout=1), Widget)
    assert_type(await pods.aio.get("p", subresource="status"), Object)
    async for event in widgets.aio.watch():
        assert_type(event.object, Widget)
    async for page in widgets.aio.pages():
        assert_type(await widgets.aio.update(page[0], dry_run=True), Widget)
    async for pod_event in pods.aio.watch():
        assert_type(pod_event.object, Object)
    await widgets.aio.create({"spec": {}})  # type: ignore[arg-type]
    await widgets.aio.get("w", timeuot=1)  # type: ignore[call-arg]


def untyped(client: Client) -> Resource:
    pods = client.resource(api_version="v1", kind="Pod")
    pod = assert_type(pods.create({"metadata": {"name": "p"}}), Object)
    conditions = set_condition(pod["status"]["conditions"], "Ready", True, reason="Up")
    assert_type(conditions, list[dict[str, Any]])
    assert_type(find_condition(pod["status"]["conditions"], "Ready"), dict[str, Any] | None)
    return pods


def built_in(client: Client) -> None:
    deployment = assert_type(client.resource(Deployment).get("web"), Deployment)
    assert_type(deployment.status.ready_replicas, int | None)
    assert_type(deployment.spec.template.spec.containers[0].name, str)
    DeploymentSpec(replicas="three")  # type: ignore[arg-type]
    print(deployment.status.redy_replicas)  # type: ignore[attr-defined]


def mistakes(widgets: TypedResource[Widget]) -> None:
    print(widgets.get("w").spec.sise)  # type: ignore[attr-defined]
    widgets.get("w").spec.colour = "Green"  # type: ignore[assignment]
    WidgetSpec(sise=2)  # type: ignore[call-arg]
    Widget(metadata=ObjectMeta(name="w"))  # type: ignore[call-arg]
    widgets.create({"spec": {}})  # type: ignore[arg-type]
    widgets.get("w", subresource="scale")  # type: ignore[arg-type]
    widgets.untyped.create({}, dryrun=True)  # type: ignore[call-arg]
    widgets.list(lable_selector="a")  # type: ignore[call-arg]
    widgets.wait_for("w", lambda each: each.spek)  # type: ignore[attr-defined]

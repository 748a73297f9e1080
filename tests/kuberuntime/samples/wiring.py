"""For mypy alone. Under --strict an ignore that is not needed is an error, so each is a test."""

from datetime import timedelta
from typing import Any, assert_type

from informers import Informer
from kubeclient import Object, TypedObject
from kuberuntime import Controller, Manager, Watches, generation_changed


class Widget(TypedObject):
    size: int


class Gadget(TypedObject):
    widget: str


def reconcile(widget: Widget) -> timedelta | None: ...
async def reconcile_async(widget: Widget) -> None: ...
def reconcile_untyped(obj: Object) -> None: ...
async def returns_a_number(widget: Widget) -> int:
    return 5


async def set_defaults(widget: Widget) -> Widget:
    return widget


def set_untyped_defaults(body: dict[str, Any]) -> dict[str, Any]:
    return body


def check(widget: Widget, old: Widget | None) -> None: ...
def check_forgetting_creations(widget: Widget, old: Widget) -> None: ...


def right(manager: Manager) -> None:
    gadgets = manager.informers.informer(Gadget, namespace=manager.namespaces)
    assert_type(gadgets, Informer[Gadget])
    assert_type(manager.informers.informer(Widget, transform=lambda w: w.size), Informer[int])
    assert_type(manager.informers.informer("v1", "Pod", metadata_only=True), Informer[Object])
    controller = manager.control(
        Widget,
        reconcile,
        owns=[Gadget, ("v1", "Pod"), gadgets],
        watches=[
            Watches(Gadget, lambda gadget: [gadget.widget]),
            Watches(gadgets, lambda gadget: [gadget.widget], predicate=generation_changed),
            Watches(("v1", "Pod"), lambda pod: [pod["spec"]["nodeName"]]),
        ],
        predicate=lambda old, new: old.size != new.size,
    )
    assert_type(controller, Controller[Widget])
    assert_type(
        manager.control(Widget, reconcile_async, predicate=generation_changed), Controller[Widget]
    )
    assert_type(manager.control("v1", "Pod", reconcile_untyped), Controller[Object])
    manager.mutate(Widget, set_defaults)
    manager.mutate("v1", "Pod", set_untyped_defaults, operations=["CREATE"])
    manager.validate(Widget, check, operations=["CREATE", "DELETE"])


def wrong(manager: Manager) -> None:
    manager.control(Gadget, reconcile)  # type: ignore[arg-type]
    manager.control(Widget, returns_a_number)  # type: ignore[arg-type]
    manager.control(Widget, reconcile, wrokers=2)  # type: ignore[call-overload]
    manager.control(Widget, reconcile, predicate=lambda old, new: new.sise > 1)  # type: ignore[attr-defined]
    Watches(Gadget, lambda gadget: [gadget.widgit])  # type: ignore[attr-defined]
    manager.mutate(Widget, reconcile)  # type: ignore[arg-type]
    manager.validate(Widget, check_forgetting_creations)  # type: ignore[arg-type]

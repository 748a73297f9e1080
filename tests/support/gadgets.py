"""A custom resource, and a class that declares only part of it."""

import enum
from datetime import datetime
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta

from kubeclient import (
    Column,
    Condition,
    Rule,
    Scale,
    TypedObject,
    crd_for,
    custom_resource,
    schema,
)
from kubeinstall import wait_for_crd


class Finish(enum.Enum):
    MATT = "Matt"
    GLOSS = "Gloss"


class Part(msgspec.Struct):
    name: str
    weight: int = 0
    vendor: str | None = None


class Step(msgspec.Struct):
    run: str
    user: str | None = None


class Port(msgspec.Struct):
    number: int
    open: bool = False
    note: str | None = None


class Spec(msgspec.Struct, rename="camel"):
    replicas: Annotated[int, Meta(ge=0, le=9, description="How many."), schema(format="int32")] = 1
    max_replicas: int | None = None
    colour: Literal["Red", "Blue"] = "Red"
    finish: Finish = Finish.MATT
    serial: Annotated[str | None, schema(rules=[Rule("self == oldSelf", "cannot be changed")])] = (
        None
    )
    code: Annotated[str, Meta(pattern="^[a-z]+$", max_length=3)] | None = None
    ratio: Annotated[float, Meta(gt=0)] | None = None
    surge: int | str | None = None
    limit: int | None = 5
    retries: Annotated[int, schema(defaults=False)] = 3
    due: datetime | None = None
    tags: set[str] | None = None
    parts: list[Part] = []
    steps: list[Step] = []
    ports: Annotated[list[Port], schema(list_map_keys=["number"])] = []
    spares: dict[str, Part] = {}
    free: dict[str, Any] | None = None


class Status(msgspec.Struct, rename="camel"):
    replicas: int = 0
    phase: str | None = None
    conditions: list[Condition] = []


_BOUNDED = Rule(
    "!has(self.maxReplicas) || self.replicas <= self.maxReplicas",
    "is above maxReplicas",
    field_path=".replicas",
)


@custom_resource(
    "typed.example.com/v1",
    plural="gadgets",
    short_names=["gdg"],
    columns=[
        Column("Wanted", ".spec.replicas"),
        Column("Ready", '.status.conditions[?(@.type=="Ready")].status'),
        Column("Colour", ".spec.colour", priority=1),
    ],
    rules=[Rule("self.metadata.name != 'reserved'", "that name is reserved")],
    scale=Scale(),
)
class Gadget(TypedObject):
    """A thing with parts."""

    spec: Annotated[Spec, schema(rules=[_BOUNDED])]
    status: Status | None = None


class OldPart(msgspec.Struct):
    name: str
    weight: int = 0


class OldStep(msgspec.Struct):
    run: str


class OldPort(msgspec.Struct):
    number: int
    open: bool = False


class OldSpec(msgspec.Struct):
    replicas: Annotated[int, Meta(le=5)] = 1
    parts: list[OldPart] = []
    steps: list[OldStep] = []
    ports: Annotated[list[OldPort], schema(list_map_keys=["number"])] = []
    spares: dict[str, OldPart] = {}


class OldCondition(msgspec.Struct, frozen=True):
    type: str
    status: str


class OldStatus(msgspec.Struct):
    replicas: int = 0
    conditions: tuple[OldCondition, ...] = ()


@custom_resource("typed.example.com/v1", plural="gadgets", kind="Gadget")
class OldGadget(TypedObject):
    """As an earlier release of a program would have it."""

    spec: OldSpec
    status: OldStatus | None = None


def install(client, shape=Gadget):
    """Returns the class's verbs, once the server has its CRD."""
    crds = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition")
    crd = crds.apply(crd_for(shape), field_manager="tests", field_validation="Strict")
    wait_for_crd(client, crd)
    return client.resource(shape)

"""Whatever class `crd_for` accepts, the real server accepts its CRD and gives its values back."""

import enum
import functools
import itertools
import operator
import uuid
from datetime import UTC, date, datetime, timedelta, timezone
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, TypeVar

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubeclient import (
    DecodeError,
    Invalid,
    Object,
    ObjectMeta,
    TypedObject,
    check_fit,
    crd_for,
    custom_resource,
    schema,
)
from kubeinstall import wait_for_crd
from kubetypes.meta.v1 import LabelSelector

SERIAL = itertools.count()


class Colour(enum.Enum):
    RED = "Red"
    BLUE = "Blue"


class Typed(NamedTuple):
    annotation: Any
    values: Any
    is_hashable: bool = True


TEXT = st.text(st.characters(codec="utf-8"), max_size=4)
INTEGERS = st.integers(-(2**63), 2**63 - 1)
ZONES = st.sampled_from([UTC, timezone(timedelta(hours=-9, minutes=-30))])
TIMES = st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=ZONES)  # noqa: DTZ001
FREE = st.recursive(
    st.none() | st.booleans() | INTEGERS | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=3,
)
LEAVES = [
    Typed(str, TEXT),
    Typed(int, INTEGERS),
    Typed(bool, st.booleans()),
    Typed(float, st.floats(-1e15, 1e15)),
    Typed(bytes, st.binary(max_size=3)),
    Typed(datetime, TIMES),
    Typed(date, st.dates()),
    Typed(uuid.UUID, st.uuids()),
    Typed(Colour, st.sampled_from(Colour)),
    Typed(Literal["a", "b"], st.sampled_from("ab")),
    Typed(Literal[1, None], st.sampled_from([1, None])),
    Typed(int | str, INTEGERS | TEXT),
    Typed(Annotated[int, msgspec.Meta(ge=0)], st.integers(0, 9)),
    Typed(Any, FREE, False),
    Typed(LabelSelector, st.builds(LabelSelector, match_labels=st.dictionaries(TEXT, TEXT)), False),
]


@st.composite
def structs(draw, members):
    fields, typed = [], draw(st.lists(members, max_size=4))
    for index, each in enumerate(typed):
        default = []
        if draw(st.booleans()):
            value = draw(each.values)
            default = [
                value if each.is_hashable else msgspec.field(default_factory=lambda v=value: v)
            ]
        fields.append((f"field_{index}", each.annotation, *default))
    options = {"frozen": True, "kw_only": True, "omit_defaults": draw(st.booleans())}
    shape = msgspec.defstruct("Part", fields, rename="camel", **options)
    values = st.builds(shape, **{f"field_{i}": each.values for i, each in enumerate(typed)})
    return Typed(shape, values, all(each.is_hashable for each in typed))


def wrapped(inner):
    def collections(each):
        kind, values = each.annotation, each.values
        found = [
            Typed(kind | None, values | st.none(), each.is_hashable),
            Typed(list[kind], st.lists(values, max_size=2), False),
            Typed(tuple[kind, ...], st.lists(values, max_size=2).map(tuple), each.is_hashable),
            Typed(dict[str, kind], st.dictionaries(TEXT, values, max_size=2), False),
        ]
        if each.is_hashable:
            found.append(Typed(frozenset[kind], st.frozensets(values, max_size=2)))
        return st.sampled_from(found)

    return inner.flatmap(collections) | structs(inner)


TYPES = st.recursive(st.sampled_from(LEAVES), wrapped, max_leaves=6)


def kind_with(fields):
    shape = msgspec.defstruct("Random", fields, bases=(TypedObject,), kw_only=True)
    return custom_resource(f"n{next(SERIAL)}.random.example.com/v1", plural="randoms")(shape)


@pytest.fixture
def served(client):
    """Installs a class's CRD for the length of the test."""
    crds, names = client.resource("apiextensions.k8s.io/v1", "CustomResourceDefinition"), []

    def served(shape):
        crd = crds.create(crd_for(shape), field_validation="Strict")
        names.append(crd.name)
        wait_for_crd(client, crd)
        return client.resource(shape)

    yield served
    for name in names:
        crds.delete(name)


def test_random_classes_are_refused_with_a_path_or_served_whole(served):
    accepted = []

    # Installing a CRD is slow, so the parts are collected first, and share one.
    @settings(max_examples=3 * settings.default.max_examples // 2)
    @given(structs(TYPES), st.data())
    def collect(part, data):
        try:
            crd_for(kind_with([("spec", part.annotation)]))
        except TypeError as error:
            assert str(error).startswith("a CRD cannot describe Random.spec.field_")  # noqa: PT017
        else:
            accepted.append((part.annotation, [data.draw(part.values) for _ in range(3)]))

    collect()
    assert len(accepted) > 100
    for start in range(0, len(accepted), 500):
        parts = {f"part{i}": each for i, each in enumerate(accepted[start : start + 500])}
        shape = kind_with([(name, annotation) for name, (annotation, _) in parts.items()])
        randoms = served(shape)
        for index in range(3):
            values = {name: drawn[index] for name, (_, drawn) in parts.items()}
            wanted = shape(metadata=ObjectMeta(name="a"), **values)
            created = randoms.create(wanted, dry_run=True, field_validation="Strict")
            for name, value in values.items():
                assert getattr(created, name) == value


class Point(msgspec.Struct, frozen=True):
    x: int


class Awkward(msgspec.Struct):
    data: bytes = b""
    choice: Literal["a", "b"] | None = "a"
    points: frozenset[Point] = frozenset([Point(1)])
    anything: Any = 1
    due: datetime | None = None
    id: uuid.UUID | None = None
    day: date | None = None


def test_awkward_values_are_stored_and_all_that_the_crd_accepts_is_read(served):
    shape = kind_with([("spec", Awkward)])
    randoms = served(shape)
    spec = Awkward(choice=None, points=frozenset([Point(2), Point(3)]), anything=None)
    assert randoms.create(shape(metadata=ObjectMeta(name="a"), spec=spec)).spec == spec

    with pytest.raises(Invalid, match=r"spec\.choice: Unsupported value"):
        randoms.untyped.create({"metadata": {"name": "b"}, "spec": {"choice": "c"}})

    half = datetime(2027, 1, 1, microsecond=500_000, tzinfo=UTC)
    for name, text, value in [
        ("due", "2027-01-01T00:00:00,5Z", half),
        ("due", "2027-01-01t00:00:00x5zTtail", half),
        ("due", "2027-01-05T04:39:00.5+99:99", half),
        ("due", "0000-01-01T00:00:00Z", datetime(1, 1, 1, tzinfo=UTC)),
        ("id", "00000000-000000000000-000000000001", uuid.UUID(int=1)),
        ("day", "0000-01-01", date.min),
    ]:
        body = {"metadata": {"name": "b"}, "spec": {name: text}}
        stored = randoms.untyped.create(body, dry_run=True)
        typed = shape.from_object(stored)
        assert (getattr(typed.spec, name), typed.to_dict()) == (value, stored.to_dict())


class Unnamed(msgspec.Struct):
    name: str | None = None


@pytest.mark.parametrize(
    ("field", "cause"),
    [
        (("status", Point), "status: the server drops the status"),
        (("spec", dict[int, str]), "spec: it cannot limit the keys"),
        (("spec", set[str | None]), "spec: the items of a set cannot be None"),
        (("spec", Annotated[int, msgspec.Meta(ge=1)], 0), "spec: its default is not a valid"),
        (
            ("spec", Annotated[list[Unnamed], schema(list_map_keys=["name"])]),
            "spec: the key 'name'",
        ),
    ],
)
def test_class_that_the_server_would_not_serve_is_refused_with_the_path(field, cause):
    with pytest.raises(TypeError, match=f"cannot describe Random.{cause}"):
        crd_for(kind_with([field]))


def test_number_that_json_lacks_is_refused_with_its_path():
    shape = kind_with([("spec", list[float])])
    with pytest.raises(ValueError, match=r"spec\[1\]: JSON has no nan"):
        shape(spec=[1.0, float("nan")]).to_dict()
    assert shape.from_object(Object.from_dict({"spec": [1]})).spec == [1.0]


def disturbed(data, value):
    """`value` with one part of it added, removed or replaced."""
    members = list(value) if isinstance(value, dict) else []
    places = range(len(value)) if isinstance(value, list) else members
    if places and data.draw(st.integers(0, 3)):
        place = data.draw(st.sampled_from(places))
        value[place] = disturbed(data, value[place])
        return value
    choices = [FREE]
    if isinstance(value, dict):
        choices.append(st.just(value | {"unknown": 1}))
        choices.append(st.just({name: value[name] for name in members[1:]}))
    return data.draw(st.one_of(choices))


def fits(check):
    try:
        check()
    except (DecodeError, msgspec.ValidationError):
        return False
    return True


@given(structs(TYPES), st.data())
def test_check_fit_refuses_exactly_what_cannot_be_read(part, data):
    shape = kind_with([("spec", part.annotation)])
    spec = disturbed(data, msgspec.json.decode(msgspec.json.encode(data.draw(part.values))))
    obj = Object.from_dict({"metadata": {"name": "a"}, "spec": spec})
    assert fits(lambda: check_fit(shape, obj)) == fits(lambda: obj.view(shape))


class Even(msgspec.Struct):
    x: int

    def __post_init__(self):
        if self.x % 2:
            raise ValueError("odd")


class Chain(msgspec.Struct):
    x: int = 0
    next: "Chain | None" = None


class Cat(msgspec.Struct, tag=True):
    x: int


class Dog(msgspec.Struct, tag=True):
    x: str


T = TypeVar("T")


class Box(msgspec.Struct, Generic[T]):
    item: T


@pytest.mark.parametrize(
    ("annotation", "good", "bad", "path"),
    [
        (Even, {"x": 2}, {"x": 1}, []),
        (Chain, {"next": {"x": 1}}, {"next": {"x": "one"}}, ["next"]),
        (Cat | Dog, {"type": "Cat", "x": 1}, {"type": "Dog", "x": 1}, []),
        (Box[Point], {"item": {"x": 1}}, {"item": {}}, ["item"]),
        (NewType("Place", Point), {"x": 1}, {}, []),
        (Annotated[list[Point], msgspec.Meta(min_length=1)], [{"x": 1}], [], [0]),
        (Box[msgspec.Raw] | None, {"item": 1}, {}, []),
    ],
)
def test_checked_object_still_keeps_undeclared_fields(annotation, good, bad, path):
    shape = kind_with([("spec", annotation)])
    with pytest.raises(DecodeError):
        check_fit(shape, Object.from_dict({"spec": bad}))
    check_fit(shape, Object.from_dict({"spec": good}))

    functools.reduce(operator.getitem, path, good)["unknown"] = 1
    check_fit(shape, obj := Object.from_dict({"spec": good}))
    assert shape(spec=shape.from_object(obj).spec).to_dict()["spec"] == good

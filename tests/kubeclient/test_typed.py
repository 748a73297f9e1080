import copy
import pickle
import re
from datetime import UTC, datetime

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace
from structlog.testing import capture_logs

from kubeclient import (
    Condition,
    Conflict,
    DecodeError,
    Object,
    ObjectMeta,
    TypedObject,
    custom_resource,
)
from kubeclient._verbs.status import merged
from tests.support.gadgets import (
    Finish,
    Gadget,
    OldCondition,
    OldGadget,
    OldPart,
    OldPort,
    OldSpec,
    OldStatus,
    OldStep,
    Part,
    Spec,
    Status,
)

SPEC = {
    "colour": "Blue",
    "parts": [{"name": "a", "vendor": "A"}, {"name": "b", "vendor": "B"}],
    "steps": [{"run": "x", "user": "X"}, {"run": "y", "user": "Y"}],
    "ports": [{"number": 1, "note": "one"}, {"number": 2, "note": "two"}],
    "spares": {"left": {"name": "c", "vendor": "C"}},
}


def gadget(name="g", **spec):
    return Gadget(metadata=ObjectMeta(name=name), spec=Spec(**spec))


@pytest.fixture
def old(client, gadgets):
    """The verbs of a class that lacks fields at every depth of the stored object `g`."""
    gadgets.untyped.create({"metadata": {"name": "g"}, "spec": SPEC})
    ready = {"type": "Ready", "status": "False", "reason": "Slow"}
    gadgets.patch_status("g", {"phase": "Busy", "conditions": [ready]})
    return client.resource(OldGadget)


def test_what_is_written_is_read_back_equal(gadgets):
    due = datetime(2030, 1, 2, tzinfo=UTC)
    wanted = gadget(finish=Finish.GLOSS, due=due, tags={"b", "a"}, limit=None, free={"a": [{}]})
    created = gadgets.create(wanted, field_validation="Strict")
    assert created.spec == wanted.spec
    assert created.generation == 1
    assert gadgets.get("g") == created == gadgets.list(created.namespace)[0]


def test_none_removes_a_field(gadgets):
    read = gadgets.create(gadget(max_replicas=3))
    read.spec.max_replicas = None
    gadgets.update(read)
    assert "maxReplicas" not in gadgets.untyped.get("g")["spec"]


def test_null_is_stored_by_an_update_and_refused_in_a_patch(gadgets):
    read = gadgets.create(gadget())
    read.spec.limit = None
    with pytest.raises(ValueError, match="would remove limit"):
        gadgets.patch("g", read)
    assert gadgets.update(read).spec.limit is None


WRITES = {
    "update": lambda old, obj: old.update(obj),
    "patch": lambda old, obj: old.patch(obj.name, obj),
    "apply": lambda old, obj: old.apply(obj, field_manager="old", force=True),
}


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_undeclared_fields_stay_with_their_items_through_edits_and_moves(old, gadgets, write):
    obj = old.get("g")
    obj.spec.parts[1].name = "renamed"
    obj.spec.parts = [obj.spec.parts[1], OldPart("new")]
    obj.spec.steps.reverse()
    obj.spec.steps[0].run = "z"
    obj.spec.ports = [replace(port, open=True) for port in reversed(obj.spec.ports)]
    obj.spec.spares["left"] = OldPart("c", weight=7)
    write(old, obj)
    spec = gadgets.get("g").spec
    assert spec.colour == "Blue"
    assert spec.parts == [Part("renamed", vendor="B"), Part("new")]
    assert [(step.run, step.user) for step in spec.steps] == [("z", "Y"), ("x", "X")]
    assert [(port.open, port.note) for port in spec.ports] == [(True, "two"), (True, "one")]
    assert spec.spares == {"left": Part("c", 7, "C")}


COPIES = {
    "copy": copy.copy,
    "deepcopy": copy.deepcopy,
    "pickle": lambda obj: pickle.loads(pickle.dumps(obj)),
    "replace": replace,
    "same metadata": lambda obj: OldGadget(metadata=obj.metadata, spec=obj.spec),
}


@pytest.mark.parametrize("duplicate", COPIES.values(), ids=COPIES)
def test_copy_remembers_what_its_original_was_read_from(duplicate):
    obj = duplicate(OldGadget.from_object(Object.from_dict({"metadata": {}, "spec": SPEC})))
    obj.spec.steps[0].run = "z"
    assert obj.to_dict()["spec"] == SPEC | {"steps": [{"run": "z", "user": "X"}, SPEC["steps"][1]]}


@given(st.lists(st.sampled_from("xy"), max_size=5), st.data())
def test_equal_items_keep_their_own_fields_through_any_edit_in_place(runs, data):
    stored = [{"run": run, "user": str(index)} for index, run in enumerate(runs)]
    obj = OldGadget.from_object(Object.from_dict({"spec": {"steps": stored}}))
    order = data.draw(st.permutations(range(len(runs))))[data.draw(st.integers(0, 2)) :]
    obj.spec.steps = [obj.spec.steps[index] for index in order]
    for step, index in zip(obj.spec.steps, order, strict=True):
        step.run = stored[index]["run"] = data.draw(st.sampled_from("xyz"))
    assert obj.to_dict()["spec"]["steps"] == [stored[index] for index in order]


def test_update_of_an_object_built_anew_keeps_the_stored_undeclared_fields(old, gadgets):
    spec = OldSpec(2, [OldPart("b", 3)], [OldStep("y")], [OldPort(2, True)])
    old.update(OldGadget(metadata=ObjectMeta(name="g"), spec=spec))
    spec = gadgets.get("g").spec
    assert (spec.replicas, spec.colour, spec.parts) == (2, "Blue", [Part("b", 3, "B")])
    assert (spec.steps[0].user, spec.ports[0].note, spec.spares) == ("Y", "two", {})


def test_stale_write_conflicts_and_a_forced_one_keeps_what_was_added_since(old, gadgets):
    obj = old.get("g")
    newer = gadgets.patch("g", {"spec": {"code": "abc"}})
    obj.spec.parts.pop()
    for write in (WRITES["update"], WRITES["patch"]):
        with pytest.raises(Conflict):
            write(old, obj)
    obj.metadata.resource_version = newer.resource_version
    old.update(obj)
    spec = gadgets.get("g").spec
    assert (spec.code, spec.parts) == ("abc", [Part("a", vendor="A")])


def test_patch_of_a_scalar_leaves_the_changes_of_others(old, gadgets):
    obj = old.get("g")
    gadgets.patch("g", {"spec": {"parts": []}})
    obj.spec.replicas = 4
    patched = old.patch("g", obj)
    assert (patched.spec.replicas, patched.spec.parts) == (4, [])


def test_item_that_cannot_be_told_from_a_new_one_is_refused(old):
    obj = old.get("g")
    obj.spec.steps[1] = OldStep("other")
    with pytest.raises(ValueError, match=r"spec\.steps\[1\].*declare: user\. Edit"):
        old.update(obj)


def test_status_writes_keep_undeclared_fields(old, gadgets):
    obj = old.get("g")
    obj.status.replicas = 1
    old.update(obj, subresource="status")
    old.patch_status("g", OldStatus(2, (OldCondition("Ready", "True"),)))
    status = gadgets.get("g").status
    assert (status.replicas, status.phase) == (2, "Busy")
    assert [(each.status, each.reason) for each in status.conditions] == [("True", "Slow")]
    with pytest.raises(Conflict):
        old.patch_status("g", OldStatus(3), resource_version=obj.resource_version)


@pytest.mark.parametrize("write", WRITES.values(), ids=WRITES)
def test_write_to_the_object_stores_an_edit_of_its_status_too(old, gadgets, write):
    obj = old.get("g")
    obj.spec.replicas, obj.status.replicas = 2, 3
    written = write(old, obj)
    assert (written.spec.replicas, written.status.replicas) == (2, 3)
    assert gadgets.get("g").status.phase == "Busy"


def test_update_of_an_object_built_anew_erases_no_status(old, gadgets):
    assert gadgets.update(gadget(replicas=2)).status.phase == "Busy"


@pytest.mark.parametrize(
    ("status", "erased"),
    [
        (Status(replicas=2), "status.phase, status.conditions"),
        (Status(2, "Busy", [Condition(type="Other", status="True")]), "status.conditions['Ready']"),
    ],
)
def test_status_that_would_erase_what_was_not_read_is_refused(old, gadgets, status, erased):
    with pytest.raises(ValueError, match=rf"erase {re.escape(erased)} of .* update\(\).* a dict"):
        gadgets.patch_status("g", status)
    read = gadgets.get("g")
    assert read.status.phase == "Busy"
    assert (
        gadgets.patch_status("g", status, resource_version=read.resource_version).status == status
    )


@pytest.mark.parametrize(
    ("base", "ours", "theirs", "both"),
    [
        ({"a": 1}, {"a": 2}, {"a": 3, "b": 1}, {"a": 2, "b": 1}),
        ({"a": 1, "b": 1}, {"b": 1}, {"a": 1, "b": 2}, {"b": 2}),
        ([], [{"type": "A"}], [{"type": "B"}], [{"type": "B"}, {"type": "A"}]),
        (
            [{"name": "a"}],
            [{"name": "a", "x": 1}],
            [{"name": "a", "y": 1}],
            [{"name": "a", "x": 1, "y": 1}],
        ),
        ([1, 2], [1, 2, 3], [2, 4], [2, 3, 4]),
        ([1], [2], [3], [2]),
    ],
)
def test_two_writers_edits_of_a_status_are_merged(base, ours, theirs, both):
    assert merged(base, ours, theirs) == both


def read_old():
    return OldGadget.from_object(Object.from_dict({"metadata": {"uid": "1"}, "spec": SPEC}))


@pytest.mark.parametrize("duplicate", [lambda same: same, *list(COPIES.values())[:3]])
def test_struct_takes_its_undeclared_fields_to_another_object(duplicate):
    spec = duplicate(read_old().spec)
    spec.replicas = 2
    assert OldGadget(spec=spec).to_dict()["spec"] == SPEC | {"replicas": 2}

    other = OldGadget.from_object(Object.from_dict({"spec": {"spares": {"x": SPEC["parts"][0]}}}))
    other.spec.spares["x"] = duplicate(spec.parts[1])
    assert other.to_dict()["spec"]["spares"] == {"x": SPEC["parts"][1]}


def test_struct_from_an_older_read_keeps_what_was_stored_since(old, gadgets):
    mine = old.get("g")
    gadgets.patch("g", {"spec": {"colour": "Red", "code": "abc"}})
    mine.spec.replicas, fresh = 2, old.get("g")
    fresh.spec = mine.spec
    old.update(fresh)
    spec = gadgets.get("g").spec
    assert (spec.replicas, spec.colour, spec.code) == (2, "Red", "abc")


def test_struct_with_undeclared_fields_is_initialized_once():
    class Scaled(msgspec.Struct):
        value: int

        def __post_init__(self):
            self.value *= 1000

    shape = msgspec.defstruct("Thing", [("spec", Scaled)], bases=(TypedObject,))
    shape = custom_resource("example.com/v1", plural="things")(shape)
    obj = shape.from_object(Object.from_dict({"spec": {"value": 1, "other": 1}}))
    assert (obj.spec.value, obj.to_dict()["spec"]) == (1000, {"value": 1, "other": 1})


def test_other_ways_to_lose_a_status_raise(old, gadgets):
    with pytest.raises(ValueError, match=r"would erase status\.phase"):
        gadgets.update(replace(gadget(), status=Status(replicas=2)), subresource="status")
    with pytest.raises(TypeError, match="would erase what is stored"):
        gadgets.untyped.patch_status("g", Status(replicas=2))
    with pytest.raises(ValueError, match="would ignore this status"):
        gadgets.patch("g", {"status": {"phase": "Idle"}})


def test_struct_with_undeclared_fields_still_compares_as_its_class():
    status = {"conditions": [{"type": "A", "status": "True", "reason": "Undeclared"}]}
    obj = OldGadget.from_object(Object.from_dict({"spec": SPEC, "status": status}))
    assert obj.spec.parts == [OldPart("a"), OldPart("b")] != obj.spec.parts[::-1]
    assert set(obj.status.conditions) == {OldCondition("A", "True")}
    assert repr(obj.spec.steps[0]) == "OldStep(run='x')"


def test_copy_that_cannot_carry_undeclared_fields_is_refused_elsewhere():
    part = replace(read_old().spec.parts[0], weight=2)
    with pytest.raises(ValueError, match=r"spec\.parts\[0\] would lose .*: vendor\."):
        OldGadget(spec=OldSpec(parts=[part])).to_dict()


def test_applied_status_owns_nothing_of_the_spec(gadgets):
    gadgets.create(gadget(replicas=3))
    wanted = replace(gadget(), status=Status(phase="Up"))
    applied = gadgets.apply(wanted, field_manager="reporter", subresource="status")
    assert (applied.spec.replicas, applied.status.phase) == (3, "Up")
    managers = applied.to_dict()["metadata"]["managedFields"]
    [owned] = (each["fieldsV1"] for each in managers if each["manager"] == "reporter")
    assert list(owned) == ["f:status"]


def test_unchanged_object_gains_no_default_and_keeps_its_spelling():
    spec = {"due": "2030-01-02T03:04:05.123456789+00:00", "tags": ["b", "a"], "ratio": 2}
    body = {"apiVersion": Gadget.api_version, "kind": "Gadget", "metadata": {}, "spec": spec}
    assert Gadget.from_object(Object.from_dict(body)).to_dict() == body


def test_object_that_does_not_fit_stops_no_other(client, gadgets):
    old = client.resource(OldGadget)
    first = gadgets.create(gadget("a"))
    gadgets.create(gadget("b", replicas=9))
    last = gadgets.create(gadget("c"))
    with capture_logs() as logs:
        found = old.list(client.namespace)
        with old.watch(client.namespace, resource_version=first.resource_version) as watch:
            event = next(iter(watch))
    assert [each.name for each in found] == ["a", "c"]
    assert [error.object.name for error in found.errors] == ["b"]
    assert (event.type, event.object.name) == ("ADDED", "c")
    assert watch.resource_version == last.resource_version
    assert sum("/b does not fit" in entry.get("error", "") for entry in logs) == 2
    assert [len(page) for page in old.pages(client.namespace, page_size=2)] == [1, 1]
    with pytest.raises(DecodeError, match=r"/b does not fit the class OldGadget.*spec\.replicas"):
        old.get("b")
    assert old.patch("b", {"spec": {"replicas": 2}}).spec.replicas == 2


def test_wait_gives_typed_objects(gadgets):
    gadgets.create(gadget(replicas=2))
    assert gadgets.wait_for("g", lambda obj: obj.spec.replicas == 2).spec.colour == "Red"


def test_misuse_is_refused_with_its_cause(client, gadgets):
    class Unnamed(TypedObject):
        pass

    with pytest.raises(TypeError, match=r"Unnamed must be .* @custom_resource"):
        client.resource(Unnamed)
    with pytest.raises(TypeError, match="expected a Gadget, got a dict"):
        gadgets.create({"metadata": {"name": "g"}})
    with pytest.raises(TypeError, match=r"through client\.resource\(Gadget\)"):
        gadgets.untyped.update(gadget())
    with pytest.raises(ValueError, match=r"get\(\) it first"):
        gadgets.patch("g", gadget())
    with pytest.raises(TypeError, match="a Gadget is not the status"):
        gadgets.patch_status("g", gadget())

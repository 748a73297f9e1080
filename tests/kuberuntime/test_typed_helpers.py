from datetime import UTC, datetime

import pytest

from kubeclient import Condition, ObjectMeta, field_equals
from kuberuntime import (
    EventRecorder,
    add_finalizer,
    adopt,
    controller_of,
    find_condition,
    owner_reference,
    remove_condition,
    remove_finalizer,
    set_condition,
    set_controller_reference,
)
from tests.support.gadgets import Gadget, OldGadget, Spec, Step, install
from tests.support.runtime import config_map
from tests.support.waiting import eventually

MINE = "example.com/mine"


def gadget(name, **metadata):
    return Gadget(metadata=ObjectMeta(name=name, **metadata), spec=Spec(steps=[Step("x", "X")]))


@pytest.fixture
def gadgets(client):
    return install(client)


def test_typed_object_owns_and_is_owned(gadgets, config_maps):
    owner, rival, orphan = (gadgets.create(gadget(name)) for name in ("owner", "rival", "orphan"))
    untyped = config_maps.create(config_map("child", ownerReferences=[owner_reference(owner)]))
    child = gadget("child")
    for _ in range(2):
        set_controller_reference(child, owner)
    adopted = adopt(gadgets, orphan.name, orphan.uid, owner, owner_resource=gadgets)
    assert isinstance(adopted, Gadget)
    assert controller_of(untyped).uid == owner.uid
    assert gadgets.create(child).owner_references == untyped.owner_references
    assert adopted.owner_references == untyped.owner_references
    for wrong_child, wrong_owner, cause in [
        (child, rival, "is controlled by Gadget owner"),
        (gadget("far", namespace="elsewhere"), owner, "cannot own an object in elsewhere"),
        (gadget("new"), gadget("unsaved"), "has no uid"),
    ]:
        with pytest.raises(ValueError, match=cause):
            set_controller_reference(wrong_child, wrong_owner)


def test_object_can_still_be_written_after_it_got_a_finalizer(client, gadgets):
    gadgets.create(gadget("g"))
    old = client.resource(OldGadget)
    obj = old.get("g")
    assert add_finalizer(old, obj, MINE)
    obj.spec.steps[0].run = "y"
    obj = old.update(obj)
    assert (obj.metadata.finalizers, gadgets.get("g").spec.steps) == ([MINE], [Step("y", "X")])
    # The class no longer fits, which must not keep the object from going.
    gadgets.patch("g", {"spec": {"replicas": 9}})
    gadgets.delete("g")
    remove_finalizer(old, obj, MINE)
    assert gadgets.list(client.namespace) == []


def test_conditions_are_set_in_place_and_report_a_change(gadgets):
    obj = gadgets.create(gadget("g"))
    then = datetime(2030, 1, 1, tzinfo=UTC)
    assert find_condition(obj, "Ready") is None
    assert not remove_condition(obj, "Ready")
    assert set_condition(obj, "Ready", True, reason="Up", now=then)
    obj = gadgets.patch(obj.name, obj, subresource="status")
    assert not set_condition(obj, "Ready", True, reason="Up")
    assert find_condition(obj, "Ready") == Condition(
        type="Ready",
        status="True",
        reason="Up",
        message="",
        observed_generation=1,
        last_transition_time=then,
    )
    with pytest.raises(TypeError, match="the typed object itself"):
        set_condition(obj.status.conditions, "Ready", False, reason="Down")
    assert remove_condition(obj, "Ready")
    assert gadgets.update(obj, subresource="status").status.conditions == []


def test_event_names_a_typed_object(client, gadgets):
    obj = gadgets.create(gadget("g"))
    recorder = EventRecorder(client, "tester")
    recorder.start()
    recorder.normal(obj, "Made", "it is there")
    events, about = client.resource("v1", "Event"), field_equals("involvedObject.uid", obj.uid)
    [event] = eventually(lambda: events.list(client.namespace, field_selector=about))
    recorder.stop()
    assert event["involvedObject"]["kind"] == "Gadget"

"""The status is saved for the author."""

import itertools
import time
from datetime import datetime, timedelta
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from kubeclient import Condition, KubeError, ObjectMeta, custom_resource
from kuberuntime import TerminalError, find_condition, set_condition
from kubetypes.core.v1 import ConfigMap
from tests.support.apps import App, AppStatus, app, reconciles, writes
from tests.support.runtime import Calls
from tests.support.waiting import eventually
from workqueue import FakeClock

SAVE = ("update", "apps/status", "a")


def start(manager, reconcile, **options):
    manager.control(App, reconcile, **options)
    manager.start()
    return manager


@pytest.mark.parametrize("writes_it_itself", [False, True])
def test_each_object_gets_one_outside_thing_while_someone_labels_it(
    new_manager, proxy, apps, flavour, writes_it_itself
):
    manager, made = new_manager(), []

    def reconcile(obj):
        if not obj.status.id:
            made.append(obj.name)
            obj.status.id = f"id-{obj.name}"
            apps.patch(obj.name, {"metadata": {"labels": {"seen": "yes"}}})
            if writes_it_itself:
                manager.client.resource(App).update(obj, subresource="status")

    names = sorted(apps.create(app(f"a{number}")).name for number in range(20))
    start(manager, flavour(reconcile), workers=4)
    for name in names:
        apps.wait_for(name, lambda obj: obj.status.observed_generation == 1, timeout=60)
    assert sorted(made) == names
    assert [obj.status.id for obj in apps.list(manager.client.namespace)] == [
        f"id-{n}" for n in names
    ]


def test_every_edit_is_saved_once_and_a_settled_object_costs_nothing(
    new_manager, proxy, apps, flavour
):
    def reconcile(obj):
        obj.status = AppStatus(count=obj.spec.size)
        set_condition(obj, "Ready", True, reason="Up", now=next(times))

    created = apps.create(app(size=3))
    times = (created.metadata.creation_timestamp + timedelta(hours=n) for n in itertools.count())
    manager = start(new_manager(), flavour(reconcile))
    eventually(lambda: reconciles(manager) >= 2)
    status = apps.get("a").status
    assert (status.count, status.observed_generation, len(status.conditions)) == (3, 1, 1)
    assert writes(proxy) == [SAVE]


def test_another_writers_fields_and_conditions_stay(new_manager, apps):
    def reconcile(obj):
        if not obj.status.id:
            apps.patch_status(
                "a", {"count": 7, "conditions": [{"type": "Other", "status": "True"}]}
            )
            obj.status.id = "ours"
            obj.status.conditions.append(Condition(type="Ready", status="True"))

    apps.create(app())
    start(new_manager(), reconcile)
    obj = apps.wait_for("a", lambda obj: obj.status.id, timeout=60)
    assert (obj.status.count, [c.type for c in obj.status.conditions]) == (7, ["Other", "Ready"])


def test_edits_never_land_on_a_new_object_of_the_same_name(new_manager, proxy, apps):
    first, seen = apps.create(app()), Calls()

    def reconcile(obj):
        if obj.uid != first.uid:
            return seen(obj.status.id)
        apps.delete("a")
        apps.create(app())
        obj.status.id = "of the first"
        return None

    start(new_manager(), reconcile)
    assert seen.next() is None
    assert (
        apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60).status.id is None
    )


def test_edits_are_saved_after_an_error_which_alone_observes_no_generation(
    new_manager, apps, flavour
):
    def reconcile(obj):
        if obj.name == "edited":
            set_condition(obj, "Ready", False, reason="Broken")
        raise TerminalError

    for name in ("edited", "untouched"):
        apps.create(app(name))
    manager = start(new_manager(), flavour(reconcile))
    eventually(lambda: reconciles(manager) >= 3)
    edited = apps.get("edited")
    assert (find_condition(edited, "Ready").reason, edited.status.observed_generation) == (
        "Broken",
        1,
    )
    assert apps.get("untouched").status == AppStatus()


@pytest.mark.parametrize("time", [None, datetime(2030, 1, 1)], ids=["by the server", "at once"])  # noqa: DTZ001
def test_value_that_is_refused_costs_no_other_edit(new_manager, apps, time):
    made = []

    def reconcile(obj):
        if not obj.status.id:
            made.append(obj.name)
            obj.status.id = "made"
            twice = Condition(type="Twice", status="True", last_transition_time=time)
            obj.status.conditions = [twice, twice]

    apps.create(app())
    start(new_manager(), reconcile)
    status = apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60).status
    assert (status.id, status.conditions, made) == ("made", [], ["a"])


def test_edits_that_cannot_be_written_reach_the_next_reconcile(new_manager, apps):
    manager, made, outages = new_manager(), [], iter([True] * 3)

    def is_down():
        if made and next(outages, False):
            raise KubeError("down")

    def reconcile(obj):
        if not obj.status.id:
            made.append(obj.name)
            obj.status.id = "made"

    apps.create(app())
    manager.client.add_write_guard(is_down)
    start(manager, reconcile)
    assert apps.wait_for("a", lambda obj: obj.status.id, timeout=60).status.id == "made"
    assert made == ["a"]


def test_retry_still_finds_the_generation_new(new_manager, apps):
    def reconcile(obj):
        if obj.status.observed_generation != obj.generation:
            obj.status.count = (obj.status.count or 0) + 1
            if obj.status.count == 1:
                raise ValueError("not yet")

    apps.create(app())
    start(new_manager(), reconcile)
    assert (
        apps.wait_for("a", lambda obj: obj.status.observed_generation, timeout=60).status.count == 2
    )


def test_later_write_of_the_authors_is_not_undone(new_manager, proxy, apps):
    manager = new_manager()

    def reconcile(obj):
        if not obj.status.id:
            obj.status.id, obj.status.observed_generation = "first", 1
            newer = manager.client.resource(App).update(obj, subresource="status")
            newer.status.id = "second"
            manager.client.resource(App).update(newer, subresource="status")

    apps.create(app())
    start(manager, reconcile)
    eventually(lambda: reconciles(manager) >= 2)
    assert (apps.get("a").status.id, writes(proxy)) == ("second", [SAVE, SAVE])


def test_generation_of_someone_elses_kind_is_left_to_its_controller(new_manager, proxy, apps):
    @custom_resource(App.api_version, plural="apps", kind="App", external=True)
    class TheirApp(App):
        pass

    manager = new_manager()
    manager.control(TheirApp, lambda obj: None)
    apps.create(app())
    manager.start()
    eventually(lambda: reconciles(manager))
    assert writes(proxy) == []


@pytest.mark.parametrize("through", ["a child", "a transform"])
def test_loop_through_a_child_or_a_transform_backs_off_too(new_manager, apps, through):
    manager = new_manager(clock=FakeClock())

    def reconcile(obj):
        now = str(time.time_ns())
        if through == "a child":
            manager.apply_children(obj, [ConfigMap(metadata=ObjectMeta(name="c"), data={"t": now})])
        else:
            manager.client.resource(App).patch_status("a", {"id": now})

    transform = (lambda obj: SimpleNamespace(key=obj.key)) if through == "a transform" else None
    apps.create(app())
    start(manager, reconcile, owns=[ConfigMap], transform=transform)
    [running] = manager._parts.controllers
    eventually(lambda: running.turns.queue._delayed)
    assert reconciles(manager) < 30


def test_reconciler_that_writes_the_time_backs_off_with_one_warning(new_manager, apps, flavour):
    clock = FakeClock()

    def reconcile(obj):
        obj.status.id = str(time.time_ns())

    manager = new_manager(clock=clock)
    apps.create(app())
    with capture_logs() as logs:
        start(manager, flavour(reconcile))
        [running] = manager._parts.controllers
        eventually(lambda: running.turns.queue._delayed)
        first = reconciles(manager)
        assert 10 < first < 30
        for count in (first + 1, first + 2):
            clock.advance(1)
            eventually(lambda n=count: reconciles(manager) == n and running.turns.queue._delayed)
    assert [entry["fields"] for entry in logs if entry["log_level"] == "warning"] == [
        ["App status.id"]
    ]
    apps.patch("a", {"spec": {"size": 2}})  # Someone else's change does not wait.
    apps.wait_for("a", lambda obj: obj.status.observed_generation == 2, timeout=60)

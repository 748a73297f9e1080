import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from kubeclient import Conflict, NotFound, Selector
from kuberuntime import (
    Expectations,
    OwnerGone,
    add_finalizer,
    adopt,
    controller_of,
    find_condition,
    owner_reference,
    remove_condition,
    remove_finalizer,
    retry_on_conflict,
    set_condition,
    slow_start,
)
from tests.support.runtime import config_map
from workqueue import FakeClock

MINE, THEIRS = "example.com/mine", "example.com/theirs"


def claim(config_maps, child, owner, **options):
    return adopt(config_maps, child.name, child.uid, owner, owner_resource=config_maps, **options)


def test_adoption_keeps_other_owners_and_can_be_repeated(config_maps):
    owner, other = (config_maps.create(config_map(name)) for name in ("owner", "other"))
    references = [owner_reference(other, controller=False)]
    child = config_maps.create(config_map("child", ownerReferences=references))
    assert controller_of(child) is None
    for _ in range(2):
        adopted = claim(config_maps, child, owner)
        assert [reference.name for reference in adopted.owner_references] == ["other", "owner"]
        assert controller_of(adopted).uid == owner.uid


@pytest.mark.parametrize("fate", ["was deleted", "was replaced", "is being deleted"])
def test_owner_that_exists_only_in_the_cache_adopts_nothing(config_maps, fate):
    finalizers = [THEIRS] if fate == "is being deleted" else []
    owner = config_maps.create(config_map("owner", finalizers=finalizers))
    child = config_maps.create(config_map("child"))
    config_maps.delete("owner")
    if fate == "was replaced":
        config_maps.create(config_map("owner"))
    with pytest.raises(OwnerGone, match=fate):
        claim(config_maps, child, owner)
    assert config_maps.get("child").owner_references == ()
    remove_finalizer(config_maps, owner, THEIRS)


def test_child_that_is_no_longer_the_same_matching_orphan_is_left_alone(config_maps):
    owner, rival, child = (config_maps.create(config_map(n)) for n in ("owner", "rival", "child"))
    assert claim(config_maps, child, owner, selector=Selector.parse("absent")) is None
    claim(config_maps, child, rival)
    assert claim(config_maps, child, owner) is None
    config_maps.delete("child")
    assert claim(config_maps, child, owner) is None
    config_maps.create(config_map("child"))
    assert claim(config_maps, child, owner) is None


def test_finalizers_of_others_survive_a_stale_copy(config_maps):
    stale = config_maps.create(config_map("a"))
    assert add_finalizer(config_maps, stale, THEIRS)
    assert add_finalizer(config_maps, stale, MINE)
    assert add_finalizer(config_maps, stale, MINE)
    both = config_maps.get("a")
    assert both["metadata"]["finalizers"] == [THEIRS, MINE]

    config_maps.delete("a")
    assert not add_finalizer(config_maps, stale, "example.com/too-late")
    remove_finalizer(config_maps, both, MINE)
    assert config_maps.get("a")["metadata"]["finalizers"] == [THEIRS]
    remove_finalizer(config_maps, both, THEIRS)
    with pytest.raises(NotFound):
        config_maps.get("a")
    remove_finalizer(config_maps, both, MINE)
    assert not add_finalizer(config_maps, stale, MINE)
    config_maps.create(config_map("a"))
    assert not add_finalizer(config_maps, stale, MINE)


def test_conflicts_are_retried_a_bounded_number_of_times(config_maps):
    stale = config_maps.create(config_map("a"))
    fresh = config_maps.patch("a", {"data": {"n": "1"}})
    copies = [stale, stale, fresh, stale, stale, stale]

    def change():
        return config_maps.update({**copies.pop(0).to_dict(), "data": {"n": "2"}})

    assert retry_on_conflict(change)["data"] == {"n": "2"}
    with pytest.raises(Conflict):
        retry_on_conflict(change, attempts=2)
    assert len(copies) == 1


def test_condition_keeps_its_place_and_its_time_until_its_status_changes():
    first, later = (datetime(2030, 1, day, tzinfo=UTC) for day in (1, 2))
    conditions = set_condition(None, "Ready", False, reason="Starting", now=first)
    conditions = set_condition(conditions, "Other", None, reason="Unsure", now=first)
    assert set_condition(conditions, "Ready", False, reason="Starting", now=later) == conditions

    ready = set_condition(conditions, "Ready", True, reason="Up", observed_generation=2, now=later)
    assert ready[0] == {
        "type": "Ready",
        "status": "True",
        "reason": "Up",
        "message": "",
        "observedGeneration": 2,
        "lastTransitionTime": "2030-01-02T00:00:00Z",
    }
    assert find_condition(conditions, "Ready")["status"] == "False"
    assert find_condition(ready, "Other")["status"] == "Unknown"
    assert find_condition(remove_condition(ready, "Other"), "Other") is None


def test_expectation_ends_only_by_its_own_token_or_its_own_expiry():
    clock = FakeClock()
    expectations = Expectations(clock=clock, ttl=10)
    expectations.expect("owner", "early", "node-1")
    expectations.expect("owner", "seen")
    clock.advance(6)
    expectations.expect("owner", "late")
    for owner, token in [("owner", "seen"), ("owner", "seen"), ("stranger", "late")]:
        expectations.observed(owner, token)
    assert expectations.pending("owner") == {"early": "node-1", "late": None}
    clock.advance(6)
    assert expectations.pending("owner") == {"late": None}
    expectations.forget("owner")
    assert expectations.pending("owner") == {}


def test_slow_start_runs_batches_that_double_concurrently():
    barriers = [barrier for size in (1, 2, 4, 3) for barrier in [threading.Barrier(size)] * size]

    def meet(index):
        barriers[index].wait(60)
        return -index

    attempts, untried = slow_start(range(10), meet)
    assert [(each.item, each.result) for each in attempts] == [(n, -n) for n in range(10)]
    assert untried == []


@pytest.mark.parametrize(("bad", "tried"), [(0, 1), (1, 3), (3, 7)])
def test_slow_start_finishes_the_batch_with_an_error_and_begins_no_other(bad, tried):
    with ThreadPoolExecutor(2) as executor:
        attempts, untried = slow_start(range(10), lambda n: 1 / (n - bad), executor=executor)
    assert [each.item for each in attempts if each.error] == [bad]
    assert (len(attempts), untried) == (tried, list(range(tried, 10)))

"""Many DaemonSetJobs of one process wait for one lock."""

from collections import Counter

import pytest

from controller.maintenance.effects.lock_waiters import LockWaiters
from kubeclient import TransportError
from tests.support.simulated_maintenance import MaintenanceSimulation, NodeControl

LEASE = "daemonsetjob-lock-nodes"


def queue_up(count, nodes="a", settle=0):
    """Returns the owners in their order. The first is in a drain that a budget holds up."""
    settings = {"drain": {"timeoutSeconds": 7200}, "settleSeconds": settle}
    first = MaintenanceSimulation(nodes, maintenance=settings)
    first.world.lock_waiters, first.world.protected = LockWaiters(), {"a"}
    first.run_until("Drain")
    for _ in range(count - 1):
        MaintenanceSimulation(beside=first, maintenance=settings).settle()
    return first.together(40).world.owners


def turns(sim):
    cordons = [event.message for _, event in sim.world.node_events if event.reason == "Cordoned"]
    return [message.split()[-1] for message in cordons]


def keys(*sims):
    return [sim.owner.key for sim in sims]


def free_the_lock(first, seconds=1):
    """Lets the drain end, and then this much time pass."""
    first.world.protected = set()
    while first.in_step.get("a") == "Drain":
        first.together(0.25)
    return first.together(seconds)


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_they_take_turns_in_their_order_of_arrival(nodes):
    owners = queue_up(4, nodes)
    assert turns(free_the_lock(owners[0], 60)) == keys(*owners) * len(nodes)
    assert {sim.status.phase for sim in owners} == {"Complete"}


@pytest.mark.parametrize("nodes", ["a", "ab"])
def test_turns_cost_those_further_back_no_request(nodes):
    owners = queue_up(6, nodes, settle=10)
    for sim in owners:
        sim.requests.clear()
    assert turns(free_the_lock(owners[0], 25)) == keys(*owners[:3])
    assert Counter(verb for sim in owners[4:] for _, verb in sim.requests) == {}


def test_status_says_what_each_waits_for():
    _, second, third = queue_up(3)
    assert (second.waiting, third.waiting) == ("Lock", "Lock")
    assert "default/task has claimed a" in second.status.waiting.message
    assert f"behind other/task. The Lease kube-public/{LEASE}" in third.status.waiting.message


@pytest.mark.parametrize("what", ["suspended", "deleted", "refused"])
def test_freed_lock_is_taken_at_once_past_a_waiter_that_no_longer_wants_it(what, monkeypatch):
    first, second, third = queue_up(3)
    if what == "refused":
        monkeypatch.setattr(NodeControl, "why_rejected", lambda c, _: "no" * (c.sim is second))
    else:
        second.delete() if what == "deleted" else second.edit(suspend=True)
    assert turns(free_the_lock(first)) == keys(first, third)


@pytest.mark.parametrize("what", ["stalls", "errs"])
def test_place_of_a_waiter_that_cannot_ask_lapses(what, monkeypatch):
    def why_rejected(control, _):
        if control.sim is second:
            raise TransportError("its webhook is down")

    first, second, third = queue_up(3)
    if what == "stalls":
        second.stalled = {"controller"}
    else:
        monkeypatch.setattr(NodeControl, "why_rejected", why_rejected)
    assert turns(free_the_lock(first, 36)) == keys(first, third)


def test_lock_of_a_deleted_holder_is_taken_at_once():
    first, second, _ = queue_up(3)
    assert turns(first.delete().together(1)) == keys(first, second)


def test_lease_that_is_removed_by_hand_lets_nobody_past_a_claim():
    owners = queue_up(3)
    del owners[0].world.leases[LEASE]
    assert turns(owners[0].together(60)) == keys(owners[0])
    assert turns(free_the_lock(owners[0], 10)) == keys(*owners)


def test_place_in_the_lease_outlasts_a_restart_that_reverses_the_order():
    first, second, third = queue_up(3)
    first.world.lock_waiters = LockWaiters()
    for sim in (third, second, first):
        sim.restart().settle()
    assert turns(free_the_lock(first))[:2] == keys(first, second)


def test_another_controller_gets_its_turn_among_them():
    first, second, third = queue_up(3)
    shared, first.world.lock_waiters = first.world.lock_waiters, None
    other = MaintenanceSimulation(beside=first, maintenance={}).settle()
    first.world.lock_waiters = shared
    assert turns(free_the_lock(first, 20)) == keys(first, second, other, third)


def test_holder_repairs_its_failed_node_ahead_of_those_that_wait():
    first, second, third = queue_up(3)
    first.failing = {"a"}
    free_the_lock(first, 60).failing = set()
    first.rerun(failed_only=True).together(20)
    assert {sim.status.phase for sim in (first, second, third)} == {"Complete"}

from datetime import UTC, datetime

from msgspec.structs import replace

from controller._rest import rest_after
from controller.planner.plan import plan
from tests.support.simulation import Simulation
from workqueue import FakeClock


def rest_of(sim, **counts):
    """The rests, for the same spec and for an edited one, after a pass that stores `counts`."""
    snapshot = sim.observe()
    clock = FakeClock(datetime.fromtimestamp(sim.now, UTC))
    planned = plan(snapshot, clock.now())
    planned = replace(planned, status=replace(planned.status, **counts))
    rest = rest_after(snapshot, planned, clock)
    return rest.until(snapshot.owner.generation), rest.until(snapshot.owner.generation + 1)


def test_status_is_written_at_most_once_a_second_even_after_an_edit():
    assert rest_of(Simulation()) == (1, 1)


def test_pass_that_writes_nothing_hardly_rests():
    assert max(rest_of(Simulation().complete())) < 0.01


def test_large_run_rests_longer_but_not_past_an_edit_or_a_timer():
    large = {"desired": 5000, "active": 5000}
    assert rest_of(Simulation().settle(), **large) == (10, 1)
    assert rest_of(Simulation(activeDeadlineSeconds=3).settle(), **large) == (3, 1)

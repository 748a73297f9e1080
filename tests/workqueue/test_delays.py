import math
import threading
import tracemalloc

import pytest

from tests.support.waiting import eventually
from workqueue import DelayingQueue, ExponentialLimiter, FakeClock, RateLimitingQueue, ShutDown


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def queue(clock):
    queue = RateLimitingQueue("delays", clock=clock, limiter=ExponentialLimiter(1, 100))
    yield queue
    queue.shut_down()


def pass_time(clock, queue, seconds):
    """Returns the keys that came due. Delays fire in order, so the marker is the last."""
    clock.advance(seconds)
    queue.add_after("marker", 2**-10, priority=-9)
    clock.advance(2**-10)
    keys = []
    while True:
        with queue.processing() as key:
            if key == "marker":
                return keys
            keys.append(key)


def timer_threads():
    return [each for each in threading.enumerate() if each.name == "workqueue-timer-delays"]


@pytest.mark.parametrize("delays", [(5, 50), (50, 5)])
def test_earliest_delay_wins_and_fires_once(clock, queue, delays):
    for seconds in delays:
        queue.add_after("a", seconds)
    assert pass_time(clock, queue, 4) == []
    assert pass_time(clock, queue, 1) == ["a"]
    assert pass_time(clock, queue, 100) == []


def test_delayed_key_arrives_with_its_priority(clock, queue):
    queue.add("plain")
    queue.add_after("urgent", 1, priority=1)
    clock.advance(1)
    eventually(lambda: len(queue) == 2)
    assert queue.get() == "urgent"


def test_failures_back_off_until_the_key_is_forgotten(clock, queue):
    for seconds in (1, 2, 4):
        queue.add_rate_limited("a")
        assert pass_time(clock, queue, seconds - 0.5) == []
        assert pass_time(clock, queue, 0.5) == ["a"]
    assert queue.num_requeues("a") == 3
    queue.forget("a")
    queue.add_rate_limited("a")
    assert pass_time(clock, queue, 1) == ["a"]


def test_100_000_delayed_keys_share_one_thread(clock, queue):
    assert timer_threads() == []
    for key in range(100_000):
        queue.add_after(key, 1 + key % 977)
    assert len(timer_threads()) == 1
    clock.advance(1000)
    eventually(lambda: len(queue) == 100_000)
    queue.shut_down()
    assert timer_threads() == []


def test_superseded_delays_do_not_pile_up(queue):
    tracemalloc.start()
    try:
        for seconds in range(20_000, 0, -1):
            queue.add_after("a", seconds)
        snapshot = tracemalloc.take_snapshot()
    finally:
        tracemalloc.stop()
    held = snapshot.filter_traces([tracemalloc.Filter(True, "*/workqueue/_delaying.py")])
    assert 0 < len(held.traces) < 2000


def test_draining_does_not_wait_for_delays(queue):
    queue.add_after("a", 10)
    queue.shut_down(drain=True)
    queue.add_after("b", 10)
    assert timer_threads() == []
    with pytest.raises(ShutDown):
        queue.get()


def test_real_clock_copes_with_an_endless_delay_and_refuses_nan():
    queue = DelayingQueue()
    queue.add_after("never", math.inf)
    with pytest.raises(ValueError, match="not a number"):
        queue.add_after("a", math.nan)
    for key in ("soon", "and again"):
        queue.add_after(key, 0.01)
        assert queue.get(timeout=60) == key
    queue.shut_down()

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from workqueue import FakeClock, SystemClock


def test_fake_time_moves_only_forward_and_only_when_told():
    clock = FakeClock()
    before = clock.now()
    clock.advance(90)
    assert (clock.monotonic(), clock.now() - before) == (90, timedelta(seconds=90))
    with pytest.raises(ValueError, match="forward"):
        clock.advance(-1)


@pytest.mark.parametrize("woken", [True, False])
def test_fake_wait_ends_on_its_event_or_at_its_deadline(woken):
    clock, event = FakeClock(), threading.Event()
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(clock.wait, event, 10)
        clock.wait_for_waiters()
        clock.advance(9)
        clock.wait_for_waiters()
        if woken:
            event.set()
        else:
            clock.advance(1)
        assert waiting.result(60) is woken


@pytest.mark.parametrize("clock", [FakeClock(), SystemClock()])
def test_deadline_in_the_past_does_not_block(clock):
    with (condition := threading.Condition()):
        assert clock.wait_until(condition, clock.monotonic() - 1) is False


def test_waiting_for_waiters_that_never_come_fails():
    with pytest.raises(TimeoutError, match="0 threads"):
        FakeClock().wait_for_waiters(timeout=0)

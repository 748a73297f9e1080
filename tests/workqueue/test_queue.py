import random
import subprocess
import sys
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from unittest.mock import Mock, call

import pytest

from tests.support.waiting import eventually
from workqueue import DelayingQueue, FakeClock, Queue, QueueMetrics, ShutDown


def take_all(queue):
    return [queue.get(timeout=0) for _ in range(len(queue))]


def test_higher_priority_goes_first_and_equal_ones_in_order():
    queue = Queue()
    for key, priority in [("low", -1), ("a", 0), ("high", 5), ("b", 0), ("a", 0)]:
        queue.add(key, priority)
    assert take_all(queue) == ["high", "a", "b", "low"]


def test_queued_key_moves_up_but_never_down():
    queue = Queue()
    for key, priority in [("a", 0), ("b", 0), ("c", 0), ("c", 1), ("a", -1)]:
        queue.add(key, priority)
    assert take_all(queue) == ["c", "a", "b"]


def test_key_added_while_processing_is_queued_again_once():
    queue = Queue()
    queue.add("a")
    with queue.processing() as key:
        queue.add(key)
        queue.add(key)
        assert len(queue) == 0
    assert take_all(queue) == ["a"]


def test_processing_hands_the_key_back_when_the_block_raises():
    queue = Queue()
    queue.add("a")
    with pytest.raises(ZeroDivisionError), queue.processing():
        _ = 1 / 0
    assert queue.in_progress() == {}


def test_done_without_get_is_an_error_and_queues_nothing_twice():
    queue = Queue()
    queue.add("a")
    with pytest.raises(ValueError, match="without a matching get"):
        queue.done("a")
    assert take_all(queue) == ["a"]


def test_get_times_out_by_the_injected_clock():
    clock = FakeClock()
    with ThreadPoolExecutor() as pool:
        getting = pool.submit(Queue(clock=clock).get, 3600)
        clock.wait_for_waiters()
        clock.advance(3600)
        assert isinstance(getting.exception(60), TimeoutError)


def test_shut_down_wakes_every_idle_worker():
    clock = FakeClock()
    queue = Queue(clock=clock)
    with ThreadPoolExecutor(4) as pool:
        workers = [pool.submit(queue.get, 1) for _ in range(4)]
        clock.wait_for_waiters(4)
        queue.shut_down()
        assert all(isinstance(worker.exception(60), ShutDown) for worker in workers)


def test_draining_hands_out_what_is_left_and_waits_until_it_is_done():
    queue = Queue()
    queue.add("held")
    queue.get()
    queue.add("held")
    queue.add("waiting")
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(queue.shut_down, drain=True, timeout=60)
        eventually(lambda: queue.shutting_down)
        queue.add("late")
        queue.done("held")
        assert take_all(queue) == ["waiting", "held"]
        queue.done("waiting")
        assert not draining.done()
        queue.done("held")
        draining.result(60)
    with pytest.raises(ShutDown):
        queue.get()


@pytest.mark.parametrize("kind", [Queue, DelayingQueue])
def test_shutting_down_releases_a_drain_that_waits_for_a_stuck_worker(kind):
    queue = kind()
    queue.add("stuck")
    queue.get()
    with ThreadPoolExecutor() as pool:
        draining = pool.submit(queue.shut_down, drain=True, timeout=60)
        eventually(lambda: queue.shutting_down)
        queue.shut_down()
        draining.result()
    with pytest.raises(TimeoutError):  # A drain that begins afterwards still waits.
        queue.shut_down(drain=True, timeout=0)


def test_drain_that_runs_out_of_time_says_how_much_is_left():
    queue = Queue("pods")
    queue.add("a")
    with pytest.raises(TimeoutError, match=r"'pods'.* 1 keys"):
        queue.shut_down(drain=True, timeout=0)


def test_metrics_see_each_key_once_with_its_waiting_and_working_time():
    clock, metrics = FakeClock(), Mock(spec=QueueMetrics)
    queue = Queue(clock=clock, metrics=metrics)
    queue.add("a")
    clock.advance(2)
    queue.add("a", priority=1)
    with queue.processing():
        clock.advance(3)
        assert queue.in_progress() == {"a": 3}
    assert metrics.mock_calls == [call.added(), call.started(2), call.finished(3)]


def test_many_threads_never_share_a_key_nor_lose_its_last_add():
    queue = Queue()
    lock = threading.Lock()
    wanted, handled, busy = Counter(), {}, {key: threading.Lock() for key in range(12)}

    def produce(seed):
        chance = random.Random(seed)
        for _ in range(2000):
            key = chance.randrange(12)
            with lock:
                wanted[key] += 1
            queue.add(key, chance.randrange(3))

    def work():
        pause = threading.Event()
        while True:
            with queue.processing() as key:
                assert busy[key].acquire(blocking=False), "two workers hold one key"
                handled[key] = wanted[key]
                pause.wait(0.0001)
                busy[key].release()

    with ThreadPoolExecutor(12) as pool:
        workers = [pool.submit(work) for _ in range(8)]
        try:
            list(pool.map(produce, range(4)))
        finally:
            queue.shut_down(drain=True, timeout=60)
        assert [type(worker.exception(60)) for worker in workers] == [ShutDown] * 8
    assert handled == wanted


def test_package_needs_only_the_standard_library():
    script = (
        "import sys; before = set(sys.modules); import workqueue;"
        "print({m.split('.')[0] for m in set(sys.modules) - before} - sys.stdlib_module_names)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "{'workqueue'}\n"


def test_key_that_keeps_moving_up_leaves_nothing_in_a_starved_lane():
    queue = Queue()
    queue.add("starved")
    for _ in range(1000):
        queue.add("busy")
        queue.add("busy", priority=1)
        assert len(queue) == 2
        with queue.processing() as key:
            assert key == "busy"
    assert len(queue._lanes[0]) <= 3
    queue.add("next")
    queue.add("busy")
    assert [queue.get(timeout=0) for _ in range(3)] == ["starved", "next", "busy"]

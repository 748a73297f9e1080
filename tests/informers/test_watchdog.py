import threading
from types import SimpleNamespace

from informers._watchdog import Watchdog
from workqueue import FakeClock


def test_watch_that_moves_is_left_alone_and_one_that_stands_still_is_reported():
    clock, reflector, silent = FakeClock(), SimpleNamespace(version="5"), threading.Event()
    watchdog = Watchdog("test", reflector, clock, silent.set)
    watchdog.thread.start()
    try:
        watchdog.expect("9")
        clock.wait_for_waiters()
        reflector.version = "7"
        clock.advance(3)
        clock.wait_for_waiters()
        assert not silent.is_set()
        clock.advance(3)
        assert silent.wait(60)
    finally:
        watchdog.stop()
        watchdog.thread.join()

"""One thread adds distinct keys while the workers take them and do nothing else."""

import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from workqueue import RateLimitingQueue, ShutDown


class Workqueue:
    def rate(self, keys: int, workers: int) -> float:
        work: RateLimitingQueue[str] = RateLimitingQueue(name="benchmark")

        def consume() -> None:
            with suppress(ShutDown):
                while True:
                    work.done(work.get())

        return _rate(keys, workers, work.add, consume, lambda: work.shut_down(drain=True))

    def delay(self, keys: int) -> dict[str, float]:
        """Half of the keys fall due within a second, and the rest wait meanwhile."""
        threads, cpu = threading.active_count(), time.process_time()
        work: RateLimitingQueue[int] = RateLimitingQueue(name="benchmark")
        for key in range(keys):
            work.add_after(key, 3600 if key % 2 else 0.1 + key / 200_000)
        most = threading.active_count()
        for _ in range(0, keys, 2):
            work.done(work.get())
        most = max(most, threading.active_count())
        cpu = time.process_time() - cpu
        work.shut_down()
        return {"keys": keys, "timer_threads": most - threads, "cpu": cpu}


class Standard:
    def rate(self, keys: int, workers: int) -> float:
        work: queue.Queue[str | None] = queue.Queue()

        def consume() -> None:
            while work.get() is not None:
                work.task_done()

        def drain() -> None:
            work.join()
            for _ in range(workers):
                work.put(None)

        return _rate(keys, workers, work.put, consume, drain)


def _rate(
    keys: int,
    workers: int,
    add: Callable[[str], None],
    consume: Callable[[], None],
    drain: Callable[[], object],
) -> float:
    names = [f"default/object-{number}" for number in range(keys)]
    threads = [threading.Thread(target=consume, name=f"worker-{n}") for n in range(workers)]
    for thread in threads:
        thread.start()
    began = time.perf_counter()
    for name in names:
        add(name)
    drain()
    for thread in threads:
        thread.join()
    return keys / (time.perf_counter() - began)

import time


def eventually(probe, timeout=60, interval=0.05):
    """Returns the first true value of `probe`. A failed assertion inside it counts as not yet."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := probe():
                return value
            last = f"last value: {value!r}"
        except AssertionError as error:
            last = f"last failure: {error}"
        if time.monotonic() > deadline:
            raise AssertionError(f"not true within {timeout} s; {last}")
        time.sleep(interval)

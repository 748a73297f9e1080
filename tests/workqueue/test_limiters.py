import pytest

from workqueue import (
    BucketLimiter,
    ExponentialLimiter,
    FakeClock,
    FastSlowLimiter,
    MaxOfLimiter,
    default_limiter,
)


def delays(limiter, count, key="a"):
    return [limiter.when(key) for _ in range(count)]


def test_exponential_doubles_for_each_key_and_never_overflows():
    limiter = ExponentialLimiter(1, 10)
    assert delays(limiter, 5) == [1, 2, 4, 8, 10]
    assert set(delays(limiter, 5000)) == {10}
    assert limiter.num_requeues("a") == 5005
    assert limiter.when("b") == 1


def test_fast_slow_switches_after_its_fast_attempts():
    assert delays(FastSlowLimiter(1, 60, 2), 4) == [1, 1, 60, 60]


def test_bucket_spaces_all_keys_after_the_burst_and_refills_only_to_it():
    clock = FakeClock()
    limiter = BucketLimiter(rate=2, burst=2, clock=clock)
    assert [limiter.when(key) for key in "abcd"] == [0, 0, 0.5, 1]
    clock.advance(1000)
    assert delays(limiter, 3) == [0, 0, 0.5]


def test_max_of_takes_the_longest_and_forgets_in_all():
    limiter = MaxOfLimiter(ExponentialLimiter(1, 100), FastSlowLimiter(3, 5, 1))
    assert delays(limiter, 4) == [3, 5, 5, 8]
    assert limiter.num_requeues("a") == 4
    limiter.forget("a")
    assert limiter.when("a") == 3


def test_default_follows_client_go():
    limiter = default_limiter(FakeClock())
    assert {limiter.when(key) for key in range(100)} == {0.005}
    assert limiter.when("next") == pytest.approx(0.1)
    assert delays(limiter, 30)[-1] == 1000


@pytest.mark.parametrize(
    ("limiter", "arguments", "complaint"),
    [
        (ExponentialLimiter, (0, 1), "base"),
        (ExponentialLimiter, (2, 1), "maximum"),
        (BucketLimiter, (0, 1), "rate"),
        (FastSlowLimiter, (-1, 1, 1), "negative"),
        (MaxOfLimiter, (), "at least one"),
    ],
)
def test_senseless_settings_are_refused(limiter, arguments, complaint):
    with pytest.raises(ValueError, match=complaint):
        limiter(*arguments)

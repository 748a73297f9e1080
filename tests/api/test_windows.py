from datetime import datetime

import pytest

from api.spec import Window
from api.windows import next_opening

WEEKEND_NIGHTS = Window(("Sat", "Sun"), "22:00", "04:00")


@pytest.mark.parametrize(
    ("window", "now", "opens"),
    [
        (WEEKEND_NIGHTS, "2026-01-01T12:00+01", "2026-01-03T22:00+01"),
        (WEEKEND_NIGHTS, "2026-01-05T03:59+01", None),  # Sunday's lasts into Monday.
        (WEEKEND_NIGHTS, "2026-01-05T04:00+01", "2026-01-10T22:00+01"),
        (Window((), "9:00", "17:00"), "2026-01-01T17:00+01", "2026-01-02T09:00+01"),
        (Window(("Thu",), "06:00", "06:00"), "2026-01-02T05:59+01", None),
        # On 29 March the clocks go from 02:00 to 03:00, and on 25 October back from 03:00.
        (WEEKEND_NIGHTS, "2026-03-29T04:00+02", "2026-03-29T22:00+02"),
        (Window((), "02:30", "05:00"), "2026-03-29T01:00+01", "2026-03-29T03:00+02"),
        (Window(("Sun",), "02:15", "02:45"), "2026-03-22T03:00+01", "2026-04-05T02:15+02"),
        (WEEKEND_NIGHTS, "2026-10-25T03:59+01", None),
        (Window((), "02:15", "02:45"), "2026-10-25T02:30+01", "2026-10-26T02:15+01"),
    ],
)
def test_next_opening_follows_the_zones_clocks(window, now, opens):
    found = next_opening([window], "Europe/Berlin", datetime.fromisoformat(now))
    assert found == datetime.fromisoformat(opens or now)


def test_earliest_of_several_windows_counts():
    windows = [Window((), "20:00", "21:00"), Window((), "08:00", "09:00")]
    assert next_opening(windows, "", datetime.fromisoformat("2026-01-01T00:00Z")).hour == 8

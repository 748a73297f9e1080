from datetime import datetime

import pytest

from api.schedule import Schedule, schedule_warning


@pytest.mark.parametrize(
    ("line", "zone", "difference"),
    [
        ("0 3 */2 * 1", "", "must both match here"),
        ("0 3 ?/2 * MON", "", "must both match here"),
        ("0 3 1 * */2", "", "must both match here"),
        ("0 3 1,* * 1", "", "must both match there"),
        ("0 3 * * 1/2", "", "1/2 includes Sunday here"),
        ("0 3 * * 2,thu/3", "", "includes Sunday here"),
        ("30 2 * * *", "Europe/Paris", "daylight saving in Europe/Paris"),
        ("30 1 * * *", "America/New_York", "daylight saving"),  # Only repeated.
        ("30 2 * * *", "America/New_York", "daylight saving"),  # Only skipped.
        ("30 2 25 3 *", "Europe/Paris", "daylight saving"),  # Only in some years.
        ("30 2 * 3 0L", "Europe/Paris", "daylight saving"),  # Skipped in every year.
        ("@daily", "America/Santiago", "daylight saving"),
        ("45 1 * * *", "Australia/Lord_Howe", "daylight saving"),
        ("30 2 */2 * 0", "Europe/Paris", "only one there; a time that daylight saving"),
    ],
)
def test_line_that_a_cronjob_reads_differently_gets_a_warning(line, zone, difference):
    assert difference in schedule_warning(line, zone)


@pytest.mark.parametrize(
    ("line", "zone"),
    [
        ("0 3 */2 * *", ""),
        ("0 3 */2 * ?", ""),
        ("0 3 */1 * 1", ""),
        ("0 3 1-31/2 * 1", ""),
        ("0 3 * * 2/2", ""),
        ("0 3 * * 0,1/2", ""),
        ("0 3 * * MON-FRI/2", ""),
        ("0 3 L * 5#2", ""),
        ("30 2 * * *", ""),
        ("30 2 * * *", "Asia/Tokyo"),
        ("30 2 * * 1-5", "Europe/Paris"),
        ("30 2 * 6 *", "Europe/Paris"),
        ("0 3 * * *", "Europe/Paris"),
        ("0 2,3 * * *", "America/New_York"),  # The skipped tick falls on the next one.
        ("*/10 2 * * *", "Europe/Paris"),
        ("@hourly", "Europe/Paris"),
    ],
)
def test_line_that_a_cronjob_reads_alike_gets_none(line, zone):
    assert schedule_warning(line, zone) == ""


@pytest.mark.parametrize(
    ("line", "moment", "tick"),
    [
        ("0 3 */2 * 1", "2026-01-05T12:00Z", "2026-01-19T02:00Z"),
        ("0 3 * * 1/2", "2026-01-03T12:00Z", "2026-01-04T02:00Z"),
        ("30 2 * * *", "2026-03-28T12:00Z", "2026-03-29T01:00Z"),
        ("30 2 * * *", "2026-10-25T00:30Z", "2026-10-26T01:30Z"),
    ],
)
def test_line_with_a_warning_keeps_its_meaning(line, moment, tick):
    after = Schedule(line, "Europe/Paris").after(datetime.fromisoformat(moment))
    assert after == datetime.fromisoformat(tick)

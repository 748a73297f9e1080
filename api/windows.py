"""The times of the week in which nodes may begin."""

from collections.abc import Sequence
from datetime import UTC, datetime, time, timedelta, tzinfo

from api.fields import DAYS
from api.schedule import read_zone
from api.spec import Window


def next_opening(windows: Sequence[Window], zone: str, now: datetime) -> datetime:
    """Returns `now` if one of these valid windows is open, and else when the next one opens."""
    tz = read_zone(zone)
    today, openings = now.astimezone(tz).date(), []
    # Two weeks, since daylight saving can skip a whole window.
    for day in (today + timedelta(days=offset) for offset in range(-1, 15)):
        for window in windows:
            if window.days and DAYS[day.weekday()] not in window.days:
                continue
            start, end = (datetime.combine(day, _time(at)) for at in (window.start, window.end))
            end += timedelta(days=end <= start)
            opens = max(now, _when_clocks_reach(start, tz))
            if opens < _when_clocks_reach(end, tz):
                openings.append(opens)
        if openings:
            break
    return min(openings)


def _time(text: str) -> time:
    hour, _, minute = text.partition(":")
    return time(int(hour), int(minute))


def _when_clocks_reach(wall: datetime, zone: tzinfo) -> datetime:
    """Takes a repeated time at its first occurrence, and a skipped one as the clocks jump."""
    moment = min(wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))
    while moment.astimezone(zone).replace(tzinfo=None) < wall:
        moment += timedelta(minutes=1)
    return moment

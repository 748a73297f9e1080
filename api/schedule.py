"""Cron lines."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from functools import cache
from itertools import pairwise
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

_MACROS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


def read_zone(name: str) -> tzinfo:
    """Raises `ValueError`, with the field's name."""
    try:
        return ZoneInfo(name) if name else UTC
    except (KeyError, OSError, ValueError):
        raise ValueError(
            f"spec.timeZone: {name!r} is not a time zone, such as 'Europe/Paris'"
        ) from None


class Schedule:
    def __init__(self, line: str, zone: str) -> None:
        """Raises `ValueError`, with the field's name."""
        self._zone = read_zone(zone)
        self._line = _expand(line)
        try:
            if len(self._line.split()) != 5:
                raise CronSimError("it needs five fields")
            self.after(datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, StopIteration, ValueError) as error:
            problem = str(error).lower() or "it never comes"
            raise ValueError(f"spec.schedule: {line!r} is not a cron line: {problem}") from None

    def after(self, moment: datetime) -> datetime:
        return _tick_after(self._line, self._zone, moment)

    def latest(self, known: datetime, now: datetime) -> datetime:
        """Returns the last tick up to `now`, given the tick `known`, which is not after it."""
        # Start close to `now` and widen, so that a long outage takes few steps.
        window = timedelta(minutes=1)
        while now - window > known and self.after(now - window) > now:
            window *= 8
        tick = self.after(now - window) if now - window > known else known
        while tick < (following := self.after(tick)) <= now:
            tick = following
        return tick


def schedule_warning(line: str, zone: str) -> str:
    """Returns how a CronJob would read this valid line differently, or "" if the two agree."""
    fields = _expand(line)
    day, weekday = fields.split()[2::2]
    differences = [
        _day_difference(day, weekday),
        _sunday_difference(weekday),
        _daylight_saving_difference(fields, read_zone(zone)),
    ]
    found = "; ".join(filter(None, differences))
    return found and f"spec.schedule: {line!r} is read differently by a CronJob: {found}"


def _day_difference(day: str, weekday: str) -> str:
    both_here = day.startswith("*") or weekday.startswith("*")
    both_there = not {"*", "*/1"}.isdisjoint(f"{day},{weekday}".split(","))
    if both_here == both_there:
        return ""
    if both_here:
        return "the day of the month and of the week must both match here, and only one there"
    return "the day of the month and of the week must both match there, and only one here"


def _sunday_difference(weekday: str) -> str:
    # A step with no end runs up to 7 here, and up to 6 there.
    bounded = re.sub(r"(^|,)([0-6]|[A-Za-z]{3})/", r"\1\2-6/", weekday)
    saturday = datetime(2000, 1, 1, tzinfo=UTC)
    here, there = (_tick_after(f"0 0 * * {each}", UTC, saturday) for each in (weekday, bounded))
    return "" if here == there else f"{weekday} includes Sunday here, but not there"


def _daylight_saving_difference(fields: str, zone: tzinfo) -> str:
    for moment in _before_clock_changes(zone):
        # Given a field for the seconds, cronsim follows the wall clock as a CronJob does.
        there = next(CronSim(f"0 {fields}", moment.astimezone(zone)), None)
        if there is None or there.astimezone(UTC) != _tick_after(fields, zone, moment):
            return (
                f"a time that daylight saving in {zone} skips or repeats runs once here, "
                "and never or twice there"
            )
    return ""


@cache
def _before_clock_changes(zone: tzinfo) -> list[datetime]:
    """Finds the second before each change, over the 28 years after which the calendar repeats."""

    def changes(start: datetime, step: timedelta, count: int) -> list[datetime]:
        times = ((start + step * index).astimezone(zone) for index in range(count + 1))
        return [a.astimezone(UTC) for a, b in pairwise(times) if a.utcoffset() != b.utcoffset()]

    quarter = timedelta(minutes=15)
    return [
        moment + quarter - timedelta(seconds=1)
        for day in changes(datetime(2030, 1, 1, tzinfo=UTC), timedelta(days=1), 28 * 366)
        for moment in changes(day, quarter, 24 * 4)
    ]


def _expand(line: str) -> str:
    return _MACROS.get(line, line).replace("?", "*")


def _tick_after(fields: str, zone: tzinfo, moment: datetime) -> datetime:
    ticks = CronSim(fields, moment.astimezone(zone))
    # In the hour that the end of daylight saving repeats, the first may lie in the past.
    while (tick := next(ticks).astimezone(UTC)) <= moment:
        pass
    return tick

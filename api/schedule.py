"""Cron lines."""

from datetime import UTC, datetime, timedelta, tzinfo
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
        self._line = _MACROS.get(line, line).replace("?", "*")
        try:
            if len(self._line.split()) != 5:
                raise CronSimError("it needs five fields")
            self.after(datetime(2000, 1, 1, tzinfo=UTC))
        except (CronSimError, StopIteration, ValueError) as error:
            problem = str(error).lower() or "it never comes"
            raise ValueError(f"spec.schedule: {line!r} is not a cron line: {problem}") from None

    def after(self, moment: datetime) -> datetime:
        ticks = CronSim(self._line, moment.astimezone(self._zone))
        # In the hour that the end of daylight saving repeats, the first may lie in the past.
        while (tick := next(ticks).astimezone(UTC)) <= moment:
            pass
        return tick

    def latest(self, known: datetime, now: datetime) -> datetime:
        """The last tick up to `now`, given the tick `known`, which is not after it."""
        # Start close to `now` and widen, so that a long outage takes few steps.
        window = timedelta(minutes=1)
        while now - window > known and self.after(now - window) > now:
            window *= 8
        tick = self.after(now - window) if now - window > known else known
        while tick < (following := self.after(tick)) <= now:
            tick = following
        return tick

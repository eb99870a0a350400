"""When a cron line fires in a time zone. It needs the `schedules` extra, which loads on first use.

A line with a fixed minute and hour follows the wall clock, as in Debian's cron. A time that is
skipped fires as the gap ends, and one that comes twice fires the first time. A line whose minute
or hour begins with `*` fires whenever the clock shows such a time, so an hourly one keeps its pace.

cronsim gets wall times with no zone. Given one whose clock changes at a quarter to the hour, or by
half an hour, it misses ticks or loops for ever.
"""

import math
from datetime import datetime, timedelta
from difflib import get_close_matches
from functools import cache

from arcp.errors import InvalidRequest

_LONGEST_LINE = 256
_LONGEST_CHANGE = 3 * 3600  # No zone sets its clock back by more.
_ALIASES = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FORM = (
    'give a minute, hour, day, month and weekday, as in "30 9 * * MON-FRI", with seconds before '
    f"them if you need those, or one of {', '.join(_ALIASES)}"
)


class Cron:
    """Its times are seconds since the epoch."""

    def __init__(self, line: str, timezone: str) -> None:
        try:
            from cronsim import CronSim, CronSimError
        except ModuleNotFoundError:
            raise InvalidRequest(
                "a cron line needs cronsim: install arcp with its `schedules` extra"
            ) from None
        from zoneinfo import ZoneInfo

        _require_zone(timezone)
        self.line, self.timezone = line, timezone
        self._zone, self._simulate = ZoneInfo(timezone), CronSim
        seconds, self._minutes = _split(line)
        self._is_fixed = not any(field.startswith("*") for field in self._minutes.split()[:2])
        now = datetime.now(self._zone).replace(tzinfo=None)
        try:
            self._seconds = sorted(CronSim(f"{seconds} * * * *", now).minutes)
        except CronSimError:
            raise InvalidRequest(f"the cron line {line!r} has a bad second") from None
        try:
            first = next(CronSim(self._minutes, now), None)
        except CronSimError as error:
            raise InvalidRequest(f"the cron line {line!r} has a {str(error).lower()}") from None
        if first is None:
            raise InvalidRequest(f"the cron line {line!r} never fires")

    def next_after(self, time: float) -> float:
        since = math.floor(time) - 60  # The minute that has begun may have seconds left.
        # If the clock is about to go back, earlier times than it shows now will come again.
        ahead = self._wall_time(since + _LONGEST_CHANGE) - timedelta(seconds=_LONGEST_CHANGE)
        found = math.inf
        for minute in self._simulate(self._minutes, min(self._wall_time(since), ahead)):
            moments = self._moments_of(minute)
            ticks = (begins + second for begins in moments for second in self._seconds)
            found = min(found, next((tick for tick in ticks if tick > time), math.inf))
            if moments and moments[0] + self._seconds[-1] > time:
                break
        return found

    def _wall_time(self, time: float) -> datetime:
        return datetime.fromtimestamp(time, self._zone).replace(tzinfo=None)

    def _moments_of(self, minute: datetime) -> list[float]:
        """When that minute on the wall clock begins, for this line."""
        while True:
            first, second = (minute.replace(tzinfo=self._zone, fold=n).timestamp() for n in (0, 1))
            if first <= second:  # In a gap they are the other way round.
                return [first] if self._is_fixed else [first, second]
            if not self._is_fixed:
                return []
            minute += timedelta(minutes=1)

    def latest(self, after: float, until: float) -> float | None:
        """The last time in that span. It halves the span, which may hold millions."""
        found = None
        while (following := self.next_after(after)) <= until:
            found = after = following
            middle = (after + until) / 2
            if self.next_after(middle) <= until:
                after = middle
            else:
                until = middle
        return found


def _split(line: object) -> tuple[str, str]:
    """The field of seconds, and the other five."""
    if isinstance(line, str) and len(line) <= _LONGEST_LINE:
        fields = _ALIASES.get(line.strip().lower(), line).split()
        if len(fields) in (5, 6):
            return fields[0] if len(fields) == 6 else "0", " ".join(fields[-5:])
    raise InvalidRequest(f"{line!r:.80} is not a cron line; {_FORM}")


def _require_zone(name: object) -> None:
    """`ZoneInfo` would open any file below its directories."""
    if name != "UTC" and not (isinstance(name, str) and name in _zones()):
        close = get_close_matches(str(name)[:80].title(), _zones(), n=1, cutoff=0.8)
        example = close[0] if close else "Europe/Berlin"
        raise InvalidRequest(f"there is no time zone {name!r:.80}; give a name like {example}")


@cache
def _zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones() - {"localtime"}  # That one may differ from node to node.

"""When a cron line fires in a time zone. It needs the `schedules` extra, which loads on first use.

A line with a fixed minute and hour follows the wall clock, as in Debian's cron. A time that is
skipped fires as the gap ends, and one that comes twice fires the first time. A line whose minute
or hour begins with `*` fires whenever the clock shows such a time, so an hourly one keeps its pace.

cronsim gets wall times with no zone. Given one whose clock changes at a quarter to the hour, or by
half an hour, it misses ticks or loops for ever.
"""

import math
import re
from datetime import UTC, datetime, timedelta, tzinfo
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
_FIELDS = {"second": 60, "minute": 60, "hour": 24, "day": 31, "month": 12, "weekday": 7}
_WEEKDAYS = "SUN|MON|TUE|WED|THU|FRI|SAT"
_MONTHS = "JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC"
_UP_TO_SUNDAY = re.compile(r"(?i)\b(MON|TUE|WED|THU|FRI|SAT|[1-6])-(SUN|0)\b")
_FORM = (
    'give a minute, hour, day, month and weekday, as in "30 9 * * MON-FRI", with seconds before '
    f"them if you need those, or one of {', '.join(_ALIASES)}"
)


class Cron:
    """Its times are seconds since the epoch."""

    def __init__(self, line: str, timezone: str | tzinfo) -> None:
        try:
            from cronsim import CronSim, CronSimError
        except ModuleNotFoundError:
            raise InvalidRequest(
                "a cron line needs cronsim: install arcp with its `schedules` extra"
            ) from None
        from zoneinfo import ZoneInfo

        timezone = _zone_name(timezone)
        self.line, self.timezone = line, timezone
        self._zone, self._simulate = ZoneInfo(timezone), CronSim
        seconds, self._minutes = _split(line)
        self._is_fixed = not any(field.startswith("*") for field in self._minutes.split()[:2])
        now = datetime.now(self._zone).replace(tzinfo=None)
        try:
            self._seconds = sorted(CronSim(f"{seconds} * * * *", now).minutes)
        except CronSimError:
            raise InvalidRequest(
                f"the cron line {line!r} has a bad second{_remedy(seconds)}"
            ) from None
        try:
            first = next(CronSim(self._minutes, now), None)
        except CronSimError as error:
            problem = str(error).lower() + _remedy(self._minutes)
            raise InvalidRequest(f"the cron line {line!r} has a {problem}") from None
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
        if re.search(r"\s[,/-]|[,/-]\s", line.strip()):
            raise InvalidRequest(
                f"the cron line {line!r} has a space inside a field; write it as in 1,2 or 1-5"
            )
        fields = _ALIASES.get(line.strip().lower(), line).split()
        if len(fields) in (5, 6):
            fields = ["0", *fields][-6:]
            _require_short_steps(line, fields)
            fields[-1] = _UP_TO_SUNDAY.sub(r"\1-7", fields[-1])  # To cronsim, SUN is only 0.
            return fields[0], " ".join(fields[1:])
    raise InvalidRequest(f"{line!r:.80} is not a cron line; {_FORM}")


def _require_short_steps(line: str, fields: list[str]) -> None:
    """cronsim would take `*/90` for minute 0, and so fire each hour."""
    for field, (unit, count) in zip(fields, _FIELDS.items(), strict=True):
        for step in re.findall(r"/([0-9]+)", field):
            if int(step) > count:
                raise InvalidRequest(
                    f"the cron line {line!r} has a step of {step} {unit}s, but a step counts "
                    f"within its field, which starts over after {count}"
                )


def _remedy(fields: str) -> str:
    """For fields that cronsim refuses. It is empty unless the mistake is a usual one."""
    fields = fields.upper()
    if re.search("[\u2010-\u2015\u2212]", fields):
        return "; a range takes a plain hyphen (-), not a dash"
    if odd := re.search(r"[^ -~]", fields):
        return f"; remove the character U+{ord(odd[0]):04X}"
    if name := re.search(f"({_WEEKDAYS}|{_MONTHS})[A-Z]{{2,}}|TUES|THUR|SEPT|JUNE|JULY", fields):
        return f"; a name has three letters, as {name[0][:3]}"
    if "?" in fields:
        return "; write * in place of ?"
    for start, end in re.findall(r"(\w+)-(\w+)", fields):
        if _rank(start) > _rank(end):
            return "; a range cannot wrap around, so give two, as in 22-23,0-2 or FRI-SUN,MON"
    return ""


def _rank(value: str) -> float:
    for first, names in enumerate((_WEEKDAYS.split("|"), _MONTHS.split("|"))):
        if value in names:
            return first + names.index(value)
    return int(value) if value.isdecimal() else math.nan


def _zone_name(zone: object) -> str:
    """`ZoneInfo` would open any file below its directories."""
    name = "UTC" if zone is UTC else getattr(zone, "key", zone)
    if isinstance(name, str) and (name == "UTC" or name in _zones()):
        return name
    close = get_close_matches(str(name)[:80].title(), _zones(), n=1, cutoff=0.8)
    example = close[0] if close else "Europe/Berlin"
    raise InvalidRequest(f"there is no time zone {name!r:.80}; give a name like {example}")


@cache
def _zones() -> set[str]:
    from zoneinfo import available_timezones

    return available_timezones() - {"localtime"}  # That one may differ from node to node.

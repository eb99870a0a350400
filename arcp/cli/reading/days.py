"""Days of UTC, as people type them."""

import re
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta

from arcp.cli.reading.quantities import duration, refuse

# Each separator has become one space by the time that these are tried.
_WITH_NAMES = ("%d %b %Y", "%b %d %Y", "%Y %b %d", "%b %Y", "%Y %b")
_FORMS = ("%Y %m %d", "%Y %m", "%Y", *_WITH_NAMES, *(one.replace("b", "B") for one in _WITH_NAMES))


def today() -> date:
    return datetime.now(UTC).date()


def day(value: str) -> date:
    """A month or a year stands for its first day, and a duration for the day so long ago."""
    written = " ".join(re.findall(r"[^\s,./-]+", value.lower()))
    written = re.sub(r"(?<=[0-9])(st|nd|rd|th)\b", "", written)
    if named := _named().get(written):
        return named
    if re.fullmatch(r"[0-9]{1,2} [0-9]{1,2} [0-9]+", written):
        raise ValueError(f"{value!r} could be read in two ways; put the year first, as 2030-01-31")
    for form in _FORMS:
        with suppress(ValueError):
            return datetime.strptime(written, form).date()
    with suppress(ValueError):
        return date.fromisoformat(value.strip())
    if re.search(r"[0-9]:[0-9]", value):
        refuse("a day without a time, since spending is counted by days of UTC", value)
    if (found := _day_ago(value.lower().strip())) is None:
        refuse("a day like 2030-01-31, 2030-01, 31 Jan 2030, yesterday or 7d", value)
    return found


def _day_ago(written: str) -> date | None:
    """It needs a unit: a bare number is more likely a mistyped date than seconds."""
    try:
        ago = timedelta(seconds=duration(written.removesuffix("ago")))
        return (datetime.now(UTC) - ago).date() if written[-1].isalpha() else None
    except (ValueError, OverflowError):
        return None


def _named() -> dict[str, date]:
    now, one_day = today(), timedelta(days=1)
    return {
        "today": now,
        "yesterday": now - one_day,
        "tomorrow": now + one_day,
        "this month": now.replace(day=1),
        "last month": (now.replace(day=1) - one_day).replace(day=1),
    }

"""Durations and times, between what callers pass and what the wire carries."""

import math
import sys
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from arcp.errors import InvalidRequest

Duration = float | timedelta

SECONDS = {
    name: seconds
    for seconds, names in {
        0.001: "ms millisecond milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
        86400: "d day days",
        604800: "w week weeks",
    }.items()
    for name in names.split()
}

# Far enough for "forever", near enough that a deadline is still a valid date.
_LONGEST = 1000 * 365 * 86400.0


def seconds(duration: Duration, name: str, *, zero: bool = False) -> float:
    """`duration` in seconds; raises `InvalidRequest` naming `name` unless it is positive."""
    value = duration.total_seconds() if isinstance(duration, timedelta) else duration
    is_nan = isinstance(value, float) and math.isnan(value)
    if isinstance(value, bool) or not isinstance(value, int | float) or is_nan:
        raise InvalidRequest(f"{name} must be seconds or a timedelta, not {duration!r}")
    if value < 0 or (value == 0 and not zero):
        shown = max(value, -sys.float_info.max)  # An integer may have too many digits to print.
        raise InvalidRequest(f"{name} must be {'zero or more' if zero else 'positive'}: {shown}")
    return float(min(value, _LONGEST))


def nearest_float(number: float) -> float:
    """`float` raises for an integer of over 308 digits, which JSON allows."""
    return float(min(max(number, -sys.float_info.max), sys.float_info.max))


def moment(epoch: float) -> datetime:
    return datetime.fromtimestamp(epoch, UTC)


def timestamp(epoch: float) -> str:
    """RFC 3339 in UTC."""
    second, microseconds = divmod(round(epoch * 1e6), 1_000_000)
    return f"{_to_the_second(second)}.{microseconds:06d}Z"


@lru_cache(maxsize=4)
def _to_the_second(second: int) -> str:
    return moment(second).isoformat()[:-6]


def parse_time(value: datetime | str, name: str) -> datetime:
    """`value` in UTC. A time without a zone is refused, since guessing would shift a deadline."""
    try:
        parsed = value if isinstance(value, datetime) else datetime.fromisoformat(value)
        if parsed.utcoffset() is not None:
            return parsed.astimezone(UTC)
    except (TypeError, ValueError, OverflowError):
        raise InvalidRequest(
            f"{name} must be a time like 2030-01-31T12:00:00Z, not {value!r}"
        ) from None
    raise InvalidRequest(f"{name} has no time zone: {value}; add Z or an offset")


def utc_text(value: datetime | str, name: str) -> str:
    return parse_time(value, name).isoformat()[:-6] + "Z"

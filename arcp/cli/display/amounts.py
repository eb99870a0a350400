"""Durations, sizes, money, times and progress, as people read them."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from decimal import Decimal

from arcp.cli import text

BYTES = "bytes"

_SIZE_UNITS = ("B", "kB", "MB", "GB", "TB")


def duration(seconds: float) -> str:
    seconds = max(seconds, 0)
    if seconds < 60:
        return f"{seconds * 1000:.0f}ms" if seconds < 1 else f"{seconds:.1f}s"
    minutes, rest = divmod(int(seconds), 60)
    if minutes < 60:
        return f"{minutes}m{rest:02}s"
    hours, minutes = divmod(minutes, 60)
    return f"{hours}h{minutes:02}m" if hours < 24 else f"{hours // 24}d{hours % 24:02}h"


def size(count: float) -> str:
    if count < 1000:
        return f"{count:.0f} B"
    power = min(int(math.log10(count) // 3), 4)
    return f"{count / 1000**power:.1f} {_SIZE_UNITS[power]}"


def money(amount: Decimal) -> str:
    """Every digit that counts, with no exponent. Zeros at the end stay as far as the cents."""
    whole, point, fraction = f"{amount:f}".partition(".")
    return whole + point + fraction[:2] + fraction[2:].rstrip("0")


def by_currency(sums: Mapping[str, Decimal]) -> str:
    return ", ".join(f"{text.literal(name)} {money(amount)}" for name, amount in sums.items())


def coming(when: datetime | None) -> str:
    """The time, and how far off it is if it has yet to come."""
    left = (when - datetime.now(UTC)).total_seconds() if when else 0
    return f"{time(when)} (in {duration(left)})" if left > 0 else time(when)


def time(when: datetime | None) -> str:
    return when.astimezone().strftime("%Y-%m-%d %H:%M:%S") if when else ""


def progress(current: float, total: float | None, units: str | None) -> str:
    known = [current] if total is None else [current, total]
    if units == BYTES:
        return " / ".join(map(size, known))
    numbers = "/".join(f"{one:,}" if isinstance(one, int) else f"{one:,.6g}" for one in known)
    return f"{numbers} {units}" if units else numbers

"""Durations, sizes and times, as people type them.

A reader takes text or a TOML value, and raises `ValueError` with what it expected.
"""

import math
import re
import time
from collections.abc import Callable
from datetime import datetime
from decimal import Decimal
from typing import NoReturn, TypeVar

from arcp.cli.exits import Failure
from arcp.units import SECONDS

T = TypeVar("T")

_NUMBER = r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)"
_SPAN = re.compile(rf"{_NUMBER}\s*([a-z]+)\s*")
_BYTES = {
    "": 1,
    "b": 1,
    "kb": 1000,
    "mb": 1000**2,
    "gb": 1000**3,
    "tb": 1000**4,
    "kib": 1024,
    "mib": 1024**2,
    "gib": 1024**3,
    "tib": 1024**4,
}
_YES = ("true", "yes", "y", "on", "1")
_NO = ("false", "no", "n", "off", "0")


def refuse(expected: str, value: object) -> NoReturn:
    raise ValueError(f"expected {expected}, not {repr(value)[:80]}")


def duration(value: object) -> float:
    written = str(value).strip().lower()
    if isinstance(value, float) and 0 <= value < math.inf:
        return value
    if re.fullmatch(_NUMBER, written):
        return float(written)
    spans = _SPAN.findall(written)
    if not spans or _SPAN.sub("", written) or any(unit not in SECONDS for _, unit in spans):
        refuse("a duration like 90, 90s, 10m, 1h30m or 2d", value)
    return sum(float(number) * SECONDS[unit] for number, unit in spans)


def size(value: object) -> int:
    found = re.fullmatch(rf"{_NUMBER}\s*([a-z]*)", str(value).strip().lower())
    if found is None or found[2] not in _BYTES or (_BYTES[found[2]] == 1 and "." in found[1]):
        refuse("a size like 4096, 64MB or 2GiB", value)
    return int(Decimal(found[1]) * _BYTES[found[2]])


def count(value: object) -> int:
    if not re.fullmatch(r"[0-9]+(_[0-9]+)*", str(value).strip()):
        refuse("a whole number like 1000", value)
    return int(str(value))


def integer(value: object) -> int:
    if not re.fullmatch(r"[-+]?[0-9]+(_[0-9]+)*", str(value).strip()):
        refuse("a whole number like 10 or -1", value)
    return int(str(value))


def switch(value: object) -> bool:
    word = str(value).strip().lower()
    if word not in _YES + _NO:
        refuse("true or false", value)
    return word in _YES


def moment(value: str) -> datetime:
    """A time that says its zone: the runtime may be in another one."""
    try:
        parsed = datetime.fromisoformat(re.sub(r"\s*(Z|UTC)$", "Z", value.strip().upper()))
    except ValueError:
        refuse("a time like 2030-01-31T12:00:00+01:00", value)
    if parsed.utcoffset() is None:
        refuse("a time with Z or an offset, like 2030-01-31T12:00:00+01:00", value)
    return parsed


def past_moment(value: str) -> datetime:
    """A time, or how long ago."""
    try:
        return datetime.fromtimestamp(max(0, time.time() - duration(value))).astimezone()
    except ValueError:
        if not re.match(r"\s*[0-9]{4}-", value):
            refuse("a duration like 10m, or a time like 2030-01-31T12:00:00Z", value)
        return moment(value)


def from_flag(reader: Callable[[str], T], value: str | None, flag: str) -> T | None:
    """Read a flag's value if it was given. A refusal ends the command, and names the flag."""
    try:
        return None if value is None else reader(value)
    except ValueError as error:
        raise Failure(f"{flag}: {error}") from None

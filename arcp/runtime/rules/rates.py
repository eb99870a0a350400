"""How many jobs may run at once and how often they may start, as people write it."""

import re

from msgspec import Struct

from arcp.errors import InvalidRequest
from arcp.units import SECONDS

_RATE = re.compile(
    r"([0-9]+(?:_[0-9]+)*)\s*(?:/|per\s)\s*([0-9]+(?:\.[0-9]+)?)?\s*([a-z]+)", re.ASCII
)
_LONGEST = 64
_LARGEST = 2**53


class Rate(Struct, frozen=True):
    """At most `count` starts in any `period` seconds. This is a stored format."""

    count: int
    period: float


def parse(text: object, agent: str) -> Rate | None:
    if text is None:
        return None
    is_short_text = isinstance(text, str) and len(text) <= _LONGEST
    found = _RATE.fullmatch(str(text).strip().lower()) if is_short_text else None
    if found and found[3] in SECONDS:
        rate = Rate(int(found[1]), float(found[2] or 1) * SECONDS[found[3]])
        if 0 < rate.count < _LARGEST and rate.period > 0:
            return rate
    raise InvalidRequest(
        f'the rate of {agent} is text like "100/min", "5/s" or "3/10min", not {text!r}'
    )


def checked_cap(cap: object, name: str) -> int | None:
    if cap is None or (type(cap) is int and 0 < cap < _LARGEST):
        return cap
    raise InvalidRequest(f"{name} must be a whole number of 1 or more, not {cap!r}")

"""Identifiers. All are ULIDs in form, since some peers accept nothing else."""

import os
import struct
import time
from functools import lru_cache

_ALPHABET = b"0123456789ABCDEFGHJKMNPQRSTVWXYZ"
_FIVE_BITS = _ALPHABET * 8  # a translation table: one random byte gives one character
_PAIRS = [chr(high) + chr(low) for high in _ALPHABET for low in _ALPHABET]
_split = struct.Struct("16s" * 64).unpack

_unused: list[bytes] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unused.clear)


def _random_bytes() -> bytes:
    """16 from the system's secure source, which is asked for many at once."""
    try:
        return _unused.pop()
    except IndexError:
        first, *rest = _split(os.urandom(1024))
        _unused.extend(rest)
        return bytes(first)


@lru_cache(maxsize=1)
def _spell(now: int) -> str:
    return (
        f"{_PAIRS[now >> 40]}{_PAIRS[now >> 30 & 1023]}{_PAIRS[now >> 20 & 1023]}"
        f"{_PAIRS[now >> 10 & 1023]}{_PAIRS[now & 1023]}"
    )


def new_id(prefix: str) -> str:
    """An id with 80 bits from the system's secure source, so that it cannot be guessed."""
    when = _spell(time.time_ns() // 1_000_000)
    return f"{prefix}_{when}{_random_bytes().translate(_FIVE_BITS).decode()}"


def new_resume_token() -> str:
    return "rt_" + os.urandom(32).hex()


def new_trace_id() -> str:
    return _random_bytes().hex()


class MessageIds:
    """Envelope ids for one peer: a random stem and a counter, which is cheap per frame."""

    __slots__ = ("count", "stem")

    def __init__(self) -> None:
        self.stem = new_id("msg")[:-10]
        self.count = 0

    def next(self) -> str:
        self.count += 1
        return f"{self.stem}{self.count:010d}"

"""Text that is safe to show: nothing from an agent or a peer can drive the terminal."""

import difflib
import re
from collections.abc import Iterable
from typing import Any

import msgspec

# This matches controls but for tab and line feed, marks that reorder a line, and lone surrogates.
_UNSAFE = re.compile(
    r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069\ud800-\udfff]"
)
# A name may hold no line feed or tab either, and no mark that is invisible or sets a direction.
_UNSAFE_IN_NAME = re.compile(rf"{_UNSAFE.pattern}|[\t\n\u061c\u200b\u200e\u200f\ufeff]")


def safe(text: object) -> str:
    """`text` with each control character spelled out, as `\\x1b`."""
    return _UNSAFE.sub(_spelled_out, str(text).replace("\r\n", "\n"))


def literal(name: str | None) -> str:
    """Like `safe`, for a name or a label, which must not pass for another or start a line."""
    return _UNSAFE_IN_NAME.sub(_spelled_out, name or "")


def alternatives(names: Iterable[str]) -> str:
    *others, last = map(literal, names)
    return f"{', '.join(others)} or {last}" if others else last


def _spelled_out(found: re.Match[str]) -> str:
    return ascii(found[0])[1:-1]


def one_line(text: object) -> str:
    return " ".join(line.strip() for line in safe(text).replace("\t", " ").strip().split("\n"))


def json(value: Any, *, indent: bool = False) -> str:
    """`value` as JSON, which may carry C1 controls raw unless they are escaped here."""
    encoded = msgspec.json.encode(value)
    shown = (msgspec.json.format(encoded) if indent else encoded).decode()
    return _UNSAFE.sub(lambda found: f"\\u{ord(found[0]):04x}", shown)


def suggestion(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name."""
    names = list(known)
    nearest = difflib.get_close_matches(wrong.lower(), names, n=1)
    return f"did you mean {nearest[0]}?" if nearest else f"use one of {', '.join(names)}"

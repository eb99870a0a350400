"""The record of one check's frames, fit to publish."""

import hashlib
import re
import time
from collections import deque

_LONGEST_LINE = 600
_MOST_LINES = 200
_TOKEN = re.compile(r'("(?:resume_)?token"\s*:\s*")((?:[^"\\]|\\.)*)')
_VALUE = re.compile(r'("value"\s*:\s*")((?:[^"\\]|\\.)*)')


def _mask(match: re.Match[str]) -> str:
    # Four digits of a hash show whether two secrets are equal, and no more.
    digest = hashlib.sha256(match[2].encode(errors="replace")).hexdigest()
    return f"{match[1]}<secret {digest[:4]}>"


def masked(text: str) -> str:
    """JSON text without its tokens and credential values."""
    text = _TOKEN.sub(_mask, text)
    return _VALUE.sub(_mask, text) if "credential" in text else text


class Transcript:
    """The latest frames of a check, with tokens and credential values masked."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._lines: deque[str] = deque(maxlen=_MOST_LINES)
        self._noted = 0

    def note(self, who: str, mark: str, text: str | bytes) -> None:
        if isinstance(text, bytes):
            text = f"(binary) {text.decode(errors='replace')}"
        text = masked(text)
        if len(text) > _LONGEST_LINE:
            text = f"{text[:_LONGEST_LINE]}… ({len(text)} characters)"
        self._noted += 1
        self._lines.append(f"{time.monotonic() - self._started:6.3f} {who} {mark} {text}")

    def lines(self) -> list[str]:
        dropped = self._noted - len(self._lines)
        return [f"({dropped} earlier frames)"] * bool(dropped) + list(self._lines)

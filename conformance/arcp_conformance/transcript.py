"""The record of one check's frames, fit to publish."""

import hashlib
import re
import time
from collections import deque

_LONGEST_LINE = 600
_MOST_LINES = 200
_TICKS_KEPT = 5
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


def masked_url(url: str) -> str:
    """Without its user info and query."""
    return re.sub(r"\A(\w+://)?.*@", r"\1***@", re.sub(r"\?.*", "?***", url))


class Transcript:
    """The latest frames of a check, with tokens and credential values masked."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._lines: deque[str] = deque(maxlen=_MOST_LINES)
        self._noted = 0
        self._ticks = 0  # log events in a row
        self._last_ticks: deque[str] = deque(maxlen=_TICKS_KEPT)

    def note(self, who: str, mark: str, text: str | bytes, *, tick: bool = False) -> None:
        """Only the two ends of a run of ticks are kept, lest it bury the frames that matter."""
        if isinstance(text, bytes):
            text = f"(binary) {text.decode(errors='replace')}"
        text = masked(text)
        if len(text) > _LONGEST_LINE:
            text = f"{text[:_LONGEST_LINE]}… ({len(text)} characters)"
        line = f"{time.monotonic() - self._started:6.3f} {who} {mark} {text}"
        if tick:
            self._ticks += 1
        else:
            self._end_the_run()
        if self._ticks > _TICKS_KEPT:
            self._last_ticks.append(line)
        else:
            self._keep(line)

    def _keep(self, *lines: str) -> None:
        self._noted += len(lines)
        self._lines.extend(lines)

    def _end_the_run(self) -> None:
        if (left_out := self._ticks - 2 * _TICKS_KEPT) > 0:
            self._keep(f"({left_out} more log events)")
        self._keep(*self._last_ticks)
        self._last_ticks.clear()
        self._ticks = 0

    def lines(self) -> list[str]:
        self._end_the_run()
        dropped = self._noted - len(self._lines)
        return [f"({dropped} earlier lines)"] * bool(dropped) + list(self._lines)

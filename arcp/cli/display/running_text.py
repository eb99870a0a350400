"""Text that comes in pieces, on a stream that also carries whole lines."""

import os
from collections.abc import Callable

from arcp.cli import text

_LONGEST_ERASED = 100_000  # No screen holds more characters.


class RunningText:
    """Writes each piece at once, made safe. Call `end` before anything else is written."""

    def __init__(self, write: Callable[[str], None], *, indent: int = 0) -> None:
        self._write = write
        self._indent = " " * indent
        self._latest = ""  # This came since `end`, and so is the last thing on the stream.
        self._mid_line = False

    @property
    def begun(self) -> bool:
        return bool(self._latest)

    def add(self, piece: str, *, heading: str = "") -> None:
        """`heading` stands in place of the indent, before the first piece since `end`."""
        # A carriage return is held back, since its line feed may come with the next piece.
        held = "\r" if self._latest.endswith("\r") else ""
        lead = self._indent if self.begun else heading
        self._latest += piece
        if len(self._latest) > 2 * _LONGEST_ERASED:
            self._latest = self._latest[-_LONGEST_ERASED:]
        shown = ""
        for line in text.safe((held + piece).removesuffix("\r")).splitlines(keepends=True):
            shown += line if self._mid_line else lead + line
            lead, self._mid_line = self._indent, not line.endswith("\n")
        self._write(shown)

    def end(self) -> None:
        if self._mid_line:
            self._write("\n")
        self._latest, self._mid_line = "", False

    def erase(self, count: int, screen: os.terminal_size) -> bool:
        """Take the last `count` characters off a terminal. False if they are out of reach."""
        from rich.cells import cell_len

        cut = len(self._latest) - count
        if cut < 0 or not screen.columns:
            return False
        start = self._latest.rfind("\n", 0, cut) + 1
        lines = text.safe(self._latest[start:].removesuffix("\r")).expandtabs().split("\n")
        rows = sum(max(1, -(-cell_len(line) // screen.columns)) for line in lines)
        if rows > screen.lines:
            return False
        self._write("\r" + "\x1b[A" * (rows - 1) + "\x1b[J")
        kept = self._latest[start:cut]
        self._latest, self._mid_line = self._latest[:start], False
        self.add(kept)
        return True

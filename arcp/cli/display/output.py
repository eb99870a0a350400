"""Results to stdout, and everything else to stderr."""

import codecs
import os
import select
import stat
import sys
from collections.abc import AsyncGenerator, Container, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcp import pieces, threads
from arcp.cli import text
from arcp.cli.display import amounts
from arcp.cli.display.running_text import RunningText
from arcp.cli.exits import Failure

if TYPE_CHECKING:
    from rich.console import Console, RenderableType
    from rich.text import Text

Span = tuple[str, str]  # It holds text, which may come from anyone, and its style.
Line = Sequence[Span]

_LONGEST_HIGHLIGHTED = 100_000
_NARROWEST_WRAPPED = 16
_PIPE_WIDTH = 100_000  # With so many columns, a pipe gets each row on one line.


class Output:
    """A command's stdout and stderr, each written as suits a terminal or a pipe.

    rich is loaded only for a terminal or a table, so that scripts start quickly.
    """

    def __init__(self, as_json: bool) -> None:
        self.as_json = as_json
        self._stdout = sys.stdout  # `run --app` replaces sys.stdout later, for the app's prints.
        self.on_terminal = self._stdout.isatty()
        self.interactive = sys.stderr.isatty() and not as_json
        self._mid_line = False
        self._said = RunningText(_write_to_stderr)
        self.prompting = False  # The cursor is behind a prompt.

    @cached_property
    def console(self) -> "Console":
        """The rich console of stderr."""
        return _console(sys.stderr, None)

    @cached_property
    def _results(self) -> "Console":
        return _console(self._stdout, None if self.on_terminal else _PIPE_WIDTH)

    @property
    def to_file(self) -> bool:
        """Whether stdout cannot end up on the terminal, as a pipe can."""
        mode = os.fstat(self._stdout.fileno()).st_mode
        return stat.S_ISREG(mode) or (stat.S_ISCHR(mode) and not self.on_terminal)

    def note(self, *line: Span) -> None:
        """A line on stderr. Its reader's leaving does not end the command."""
        self.make_room()
        with suppress(OSError):
            if self.interactive:
                self._end_line()
                self.console.print(styled(line), soft_wrap=True)
            else:
                print(_plain(line), file=sys.stderr, flush=True)

    def say(self, piece: str) -> None:
        """Running text on stderr."""
        if self.prompting:
            self.make_room()
        if self.interactive:
            self._end_line()
        self._said.add(piece)

    def unsay(self, count: int) -> bool:
        """Erase the last `count` characters that were said. False where that cannot be done."""
        if not self.interactive or self.console.is_dumb_terminal or self.console.legacy_windows:
            return False
        return self._said.erase(count, os.terminal_size(self.console.size))

    def prompt(self, *line: Span) -> None:
        self.make_room()
        self._end_line()
        self.console.print(styled(line), end="", soft_wrap=True)
        self.prompting = True

    def prompt_answered(self) -> None:
        """The terminal has echoed the end of the line."""
        self.prompting = False

    def make_room(self) -> None:
        """End the line that running text or a prompt has left open on stderr."""
        self._said.end()
        if self.prompting:
            self.prompting = False
            _write_to_stderr("\n")

    def write(self, shown: str) -> None:
        """Text that is safe already, to stdout."""
        encoding = self._stdout.encoding if self.on_terminal else None
        self._write(shown.encode(encoding or "utf-8", "replace"))

    def line(self, *line: Span) -> None:
        if self.on_terminal:
            self.show(styled(line), soft_wrap=True)
        else:
            self._write(_plain(line).encode() + b"\n")

    def json(self, value: Any) -> None:
        shown = text.json(value, indent=self.on_terminal)
        if self.on_terminal and len(shown) < _LONGEST_HIGHLIGHTED:
            from rich.highlighter import JSONHighlighter

            self.show(JSONHighlighter()(shown), soft_wrap=True)
        else:
            self._write(shown.encode() + b"\n")

    def show(
        self, renderable: "RenderableType", *, soft_wrap: bool = False, wide: bool = False
    ) -> None:
        """`wide` leaves it to the terminal to break a line that is too long."""
        console = _console(self._stdout, _PIPE_WIDTH) if wide else self._results
        with console.capture() as captured:
            console.print(renderable, soft_wrap=soft_wrap)
        lines = captured.get().split("\n")
        shown = "\n".join(lines if soft_wrap else (line.rstrip(" ") for line in lines))
        self._write(shown.encode(self._stdout.encoding or "utf-8", "replace"))

    def table(self, headings: Sequence[str] | None, rows: Iterable[Sequence[Span | str]]) -> None:
        """Only the last column wraps: an id that is cut cannot be copied."""
        from rich.table import Table

        table = Table(box=None, pad_edge=False, show_header=bool(headings), header_style="bold")
        cells = [[_cell(content) for content in row] for row in rows]
        columns = headings or [""] * len(cells[0])
        for number, heading in enumerate(columns, 1):
            table.add_column(heading, no_wrap=number < len(columns), overflow="fold")
        for row in cells:
            table.add_row(*row)
        widths = [
            max(len(heading), *(row[place].cell_len for row in cells), 0)
            for place, heading in enumerate(columns)
        ]
        least = sum(width + 2 for width in widths[:-1]) + min(widths[-1], _NARROWEST_WRAPPED)
        self.show(table, wide=least > self._results.width)

    def listing(self, rows: Sequence[Mapping[str, Span | str]], optional: Container[str]) -> None:
        """A table of rows by heading, without those `optional` columns that are empty."""
        headings = [one for one in rows[0] if one not in optional or any(row[one] for row in rows)]
        self.table(headings, ([row[one] for one in headings] for row in rows))

    async def deliver(self, data: AsyncGenerator[bytes, None], path: Path | None) -> None:
        """Bytes as they are, to `path` or stdout. A terminal gets only text, made safe."""
        if path is not None:
            await pieces.save(data, path)
            return
        async with aclosing(data):
            if self.on_terminal:
                await self._display(data)
            else:
                async for piece in data:
                    await threads.run(self._write, piece)

    async def _display(self, data: AsyncGenerator[bytes, None]) -> None:
        decoder = codecs.getincrementaldecoder("utf-8")("backslashreplace")
        size = 0
        binary = False
        held = ""
        try:
            async for piece in data:
                size += len(piece)
                binary = binary or b"\0" in piece
                if not binary:
                    decoded = held + decoder.decode(piece)
                    held = "\r" if decoded.endswith("\r") else ""  # Its line feed may follow.
                    await self._type(decoded.removesuffix(held))
            if not binary:
                await self._type(decoder.decode(b"", final=True))
        finally:
            self._end_line()
        if binary:
            shown = amounts.size(size)
            self.note((f"{shown} of binary data not shown: use -o FILE, or a pipe", "yellow"))

    async def _type(self, decoded: str) -> None:
        if decoded:
            await threads.run(self._write, text.safe(decoded).encode())
            self._mid_line = not decoded.endswith("\n")

    def _end_line(self) -> None:
        if self._mid_line:
            self._mid_line = False
            self._write(b"\n")

    def _write(self, data: bytes) -> None:
        # A buffer is avoided: Python would flush it at the exit, and complain of a broken pipe.
        rest, descriptor = memoryview(data), self._stdout.fileno()
        while rest:
            try:
                rest = rest[os.write(descriptor, rest) :]
            except BlockingIOError:  # Another process has made the pipe non-blocking.
                select.select([], [descriptor], [])


def destination(path: Path | None) -> Path | None:
    """Refuse a file that cannot be written now, not when the work is done."""
    if path is None or str(path) == "-":
        return None
    path = path.expanduser()
    folder = path.resolve().parent
    if path.is_dir():
        raise Failure(f"{path} is a directory; give a file's name")
    if not folder.is_dir() and not path.exists():
        raise Failure(f"cannot write {path}: there is no directory {folder}")
    if (path.is_file() or not path.exists()) and not os.access(folder, os.W_OK):
        raise Failure(f"cannot write {path}: no permission in {folder}")
    return path


def _write_to_stderr(shown: str) -> None:
    with suppress(OSError):
        print(shown, end="", file=sys.stderr, flush=True)


def styled(line: Line) -> "Text":
    from rich.text import Text

    return Text.assemble(*((text.safe(part), style) for part, style in line))


def _cell(content: Span | str) -> "Text":
    return styled([(content, "") if isinstance(content, str) else content])


def _plain(line: Line) -> str:
    return text.safe("".join(part for part, _ in line))


def _console(file: Any, width: int | None) -> "Console":
    from rich.console import Console

    return Console(file=file, width=width, markup=False, emoji=False, highlight=False)

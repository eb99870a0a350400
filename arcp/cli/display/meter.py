"""How far a job or a transfer has come: a live bar on a terminal, or else a line now and then."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Self

from arcp.cli import text
from arcp.cli.display import amounts
from arcp.cli.display.output import Output

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.live import Live

_LINE_EVERY = 5.0
_AFTER_TEXT = 1.0  # The bar stays away for so many seconds, so as not to break a sentence.


class Meter:
    """Shows progress on stderr while its `with` block runs."""

    def __init__(self, output: Output, label: str, *, shown: bool = True) -> None:
        self._output = output
        self._label = text.one_line(label)
        self._shown = shown and not output.as_json
        self._current: float | None = None
        self._total: float | None = None
        self._units: str | None = None
        self.message: str | None = None
        self._started = self._last_line = time.monotonic()
        self._live: Live | None = None
        self._paused = False
        self._away_until = 0.0

    def __enter__(self) -> Self:
        self._start_bar()
        return self

    def __exit__(self, *_: object) -> None:
        self.hide()

    def _start_bar(self) -> None:
        free = not self._paused and time.monotonic() >= self._away_until
        if self._shown and self._output.interactive and free and self._live is None:
            from rich.live import Live
            from rich.spinner import Spinner

            self._output.make_room()
            self._spinner = Spinner("dots", style="cyan")
            self._live = Live(
                console=self._output.console, transient=True, get_renderable=self._render
            )
            self._live.start()

    def _stop_bar(self) -> None:
        if self._live is not None:
            self._live.stop()
            self._live = None

    def hide(self) -> None:
        """Take the bar away for good, since other output now shares its line."""
        if self._output.interactive:
            self._shown = False
        self._stop_bar()

    def make_way(self) -> None:
        """Leave the line to running text. Progress that comes after the text brings it back."""
        self._stop_bar()
        self._away_until = time.monotonic() + _AFTER_TEXT

    @contextmanager
    def paused(self) -> Iterator[None]:
        self._paused = True
        self._stop_bar()
        yield
        self._paused = False
        self._start_bar()

    def update(
        self, current: float, total: float | None, units: str | None = amounts.BYTES
    ) -> None:
        self._current, self._total, self._units = current, total, units
        now = time.monotonic()
        if self._output.interactive:
            self._start_bar()
        elif self._shown and now - self._last_line > _LINE_EVERY and now >= self._away_until:
            self._last_line = now
            self._output.note((f"{self._label}: {self._summary()}", ""))

    def _summary(self) -> str:
        done = (
            ""
            if self._current is None
            else amounts.progress(self._current, self._total, self._units)
        )
        return text.one_line(f"{done}  {self.message or ''}")

    def _render(self) -> "RenderableType":
        from rich.progress_bar import ProgressBar
        from rich.table import Table
        from rich.text import Text

        elapsed = time.monotonic() - self._started
        cells: list[RenderableType] = [self._spinner, Text(self._label[:30], "bold")]
        if self._total and self._current is not None:
            width = max(10, min(30, self._output.console.width // 4))
            share = min(self._current / self._total, 1)
            cells += [ProgressBar(1, share, width), Text(f"{share:4.0%}", "magenta")]
        cells.append(Text(amounts.duration(max(elapsed, 1)).rjust(5), "dim"))
        row = Table(
            # A terminal's echo of ^C needs room, or it would wrap and leave the bar behind.
            width=self._output.console.width - 5,
            box=None,
            show_header=False,
            pad_edge=False,
            collapse_padding=True,
        )
        for _ in cells:
            row.add_column(no_wrap=True)
        row.add_column(no_wrap=True, overflow="ellipsis", ratio=1)
        row.add_row(*cells, Text(self._summary()))
        return row

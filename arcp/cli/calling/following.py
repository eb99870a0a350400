"""Following a job to its end: its events and text to stderr, and its result to stdout or a file."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from enum import Enum, auto
from pathlib import Path
from typing import Any

from arcp import events
from arcp.cli import exits, text
from arcp.cli.calling.interviewer import Interviewer
from arcp.cli.display import amounts, narration
from arcp.cli.display.meter import Meter
from arcp.cli.display.model_calls import ModelCalls
from arcp.cli.display.output import Output
from arcp.client.invocation import with_helpers
from arcp.client.job import Job
from arcp.errors import ARCPError, PermissionDenied

_OF_QUESTIONS = (events.InputRequired, events.Answered, events.Withdrawn)


class Detail(Enum):
    """How much of a running job is shown."""

    NOTHING = auto()
    PROGRESS = auto()
    USUAL = auto()
    EVERYTHING = auto()


class Follower:
    """Shows one job as it runs, has it given what it waits for, and delivers its result."""

    def __init__(self, job: Job, output: Output, interviewer: Interviewer, detail: Detail) -> None:
        self._job = job
        self._output = output
        self._interviewer = interviewer
        self._detail = detail
        self._meter = Meter(output, job.agent, shown=detail is not Detail.NOTHING)
        self._models = ModelCalls(lambda line: output.note(*line))
        self._said = 0  # So many characters of the job's text stand.

    async def deliver(self, path: Path | None) -> None:
        """Raises a `Failure` if the job fails, and an `ARCPError` if only the session does."""
        attending = self._interviewer.attend(self._meter, self._models.release)
        try:
            await with_helpers(self._deliver(path), attending)
        finally:
            self._models.finish()
            self._output.make_room()

    async def _deliver(self, path: Path | None) -> None:
        output = self._output
        with self._meter:
            async with aclosing(self._chunks(path)) as chunks:
                first = await anext(chunks, None)
                if first is not None and not output.as_json:
                    await output.deliver(_chain(first, chunks), path)
                    self._say_saved(path)
                    return
                # JSON needs the result whole, so only the events are wanted from this pass.
                async for _ in chunks:
                    pass
        with self._as_job_failure():
            value = await self._job.result()
        self._models.finish()
        output.make_room()
        if isinstance(value, str | bytes) and not output.as_json:
            await output.deliver(_chain(value.encode() if isinstance(value, str) else value), path)
        elif path is None:
            output.json(value)
        else:
            await output.deliver(_chain(text.json(value).encode() + b"\n"), path)
        self._say_saved(path)

    def _say_saved(self, path: Path | None) -> None:
        self._meter.hide()
        if path and path.is_file() and self._output.interactive and self._detail != Detail.NOTHING:
            self._output.note((f"Saved {path} ({amounts.size(path.stat().st_size)})", ""))

    async def _chunks(self, path: Path | None) -> AsyncGenerator[bytes, None]:
        """Show the events, and yield a streamed result's pieces in their places between them."""
        size = 0
        reports_progress = False
        # Each piece is taken from `stream`, which checks that the result is whole.
        async with aclosing(self._job.stream()) as stream:
            async for event in self._job.events():
                await self._interviewer.screen_free()
                if not isinstance(event, events.ResultChunk):
                    if isinstance(event, events.Progress):
                        reports_progress = True
                    await self._show(event)
                elif event.data:
                    if path is None and not self._output.to_file:
                        self._models.absorb(event)
                        self._meter.hide()
                        if self._output.interactive:
                            self._output.make_room()
                    size += len(event.data)
                    if not reports_progress:
                        self._meter.update(size, None)
                    with self._as_job_failure():
                        piece = await anext(stream)
                    yield piece
            if size:
                with self._as_job_failure():
                    await anext(stream, None)

    async def _show(self, event: events.Event) -> None:
        if isinstance(event, events.Progress):
            self._meter.message = event.message
            self._meter.update(event.current, event.total, event.units)
        narrates = self._detail in (Detail.USUAL, Detail.EVERYTHING)
        if self._output.as_json:
            if narrates or isinstance(event, _OF_QUESTIONS):
                fields: dict[str, Any] = {"job_id": self._job.id} | narration.fields(event)
                self._output.note((text.json(fields), ""))
        elif narrates:
            self._narrate(event)
        self._interviewer.notice(event)

    def _narrate(self, event: events.Event) -> None:
        if self._models.absorb(event):
            return
        if isinstance(event, events.Text):
            self._meter.make_way()
            self._output.say(event.text)
            self._said += len(event.text)
        elif isinstance(event, events.Rewind):
            count = max(0, self._said - event.keep)
            self._said -= count
            if not self._output.unsay(count):
                last = "character is" if count == 1 else f"{count:,} characters are"
                self._output.note(*narration.line(event, f"the last {last} taken back"))
        elif self._detail is Detail.EVERYTHING or not (
            narration.is_detail(event) or self._interviewer.is_echo(event)
        ):
            self._models.release()
            self._output.note(*narration.line(event))

    @contextmanager
    def _as_job_failure(self) -> Iterator[None]:
        """Blame any error on the job, since an agent may itself fail with UNAVAILABLE."""
        try:
            yield
        except ARCPError as error:
            end = self._job._feed.outcome
            if (
                isinstance(error, PermissionDenied)
                and getattr(end, "final_status", "") == "success"
            ):
                message = (
                    f"{self._job.id} has succeeded, but its result is for its owner and watchers"
                )
                raise exits.Failure(message, error=error) from error
            raise exits.job_failed(self._job.id, error) from error


async def _chain(
    first: bytes, rest: AsyncGenerator[bytes, None] | None = None
) -> AsyncGenerator[bytes, None]:
    yield first
    if rest is not None:
        async for piece in rest:
            yield piece

"""What a job's log adds up to."""

import io
from collections.abc import Sequence
from typing import NamedTuple

from arcp import events
from arcp.runtime.doors.mcp.jobs import LARGEST_VALUE, Jobs, Record
from arcp.wire import bodies, records
from arcp.wire import messages as m

_SAID_WHILE_FOLLOWING = 4096
_SAID_IN_A_RESULT = 256 * 1024
_MOST_ARTIFACTS = 100
_SAID_IN_A_TURN = 2000
_GLANCE = 0.05  # A session is not woken by records that its caller may not see.
_CHUNK = "result_chunk"
_TOLD = ("status", "progress", "artifact_ref", records.TEXT_KIND)


class Question(NamedTuple):
    position: int
    event: events.InputRequired
    said: str


class Said:
    """The end of the text that stands. Of its `length`, at least `most` characters are kept."""

    def __init__(self, most: int) -> None:
        self.length = 0
        self._most = most
        self._kept = io.StringIO()

    @property
    def is_whole(self) -> bool:
        return self._kept.tell() == self.length

    def add(self, text: str) -> None:
        self.length += len(text)
        self._kept.write(text[-2 * self._most :])
        if self._kept.tell() > 2 * self._most:
            self._keep(self._kept.getvalue()[-self._most :])

    def rewind(self, keep: int) -> None:
        gone = max(0, self.length - keep)
        self.length -= gone
        self._keep(self._kept.getvalue()[: max(0, self._kept.tell() - gone)])

    def _keep(self, text: str) -> None:
        self._kept = io.StringIO()
        self._kept.write(text)

    def last(self, count: int) -> str:
        """An ellipsis stands for what is not kept."""
        text = self._kept.getvalue()[-count:] if count > 0 else ""
        return text if len(text) >= min(count, self.length) else "…" + text


class Story:
    """It is small for as long as its job runs. Only `in_full` has a streamed result."""

    def __init__(self, job_id: str, *, keeps_all: bool = False) -> None:
        self.job_id = job_id
        self.position = 0
        self.said = Said(_SAID_IN_A_RESULT if keeps_all else _SAID_WHILE_FOLLOWING)
        self.questions: dict[str, Question] = {}
        self.artifacts: dict[str, events.ArtifactRef] = {}
        # A message's form is for what was said or received up to here. Its wait may have timed out
        # since, which the log does not tell.
        self.turn_at = 0
        self._said_before_turn = 0
        self.stream = io.BytesIO() if keeps_all else None
        self.end: m.JobEnd | None = None
        self._streamed = 0

    @property
    def said_in_turn(self) -> str:
        """Since the last message or answer."""
        return self.said.last(min(self.said.length - self._said_before_turn, _SAID_IN_A_TURN))

    async def catch_up(self, jobs: Jobs, job: m.JobSummary) -> None:
        """Read on, as far as that row says the log goes."""
        async with jobs.follow(self.job_id, self.position) as log:
            while self.end is None and (job.finished_at or log.position < (job.log_length or 0)):
                self.take(await log.next(_GLANCE))

    def take(self, page: Sequence[Record]) -> list[tuple[int, events.Event]]:
        """Returns the events that a caller may be told of."""
        told = []
        for self.position, record in page:
            if isinstance(record, m.JobEnd):
                self.end = record
            elif record.kind == _CHUNK:
                self._take_chunk(record)
            elif record.kind in _TOLD:
                told.append((self.position, event := bodies.to_event(record)))
                self._take(event)
        return told

    def _take_chunk(self, record: m.JobEvent) -> None:
        self._streamed += len(record.body)
        if self.stream is not None and isinstance(
            chunk := bodies.to_event(record), events.ResultChunk
        ):
            self.stream.write(chunk.data)

    def _take(self, event: events.Event) -> None:
        match event:
            case events.Text():
                self.said.add(event.text)
                self.turn_at = self.position
            case events.Rewind():
                self.said.rewind(event.keep)
                self._said_before_turn = min(self._said_before_turn, self.said.length)
            case events.InputRequired():
                self.questions[event.request_id] = Question(self.position, event, self.said_in_turn)
            case events.Withdrawn():
                self.questions.pop(event.request_id, None)
            case events.Answered():
                self.questions.pop(event.request_id, None)
                self._said_before_turn = self.said.length
            case events.Received():
                self.turn_at, self._said_before_turn = self.position, self.said.length
            case events.ArtifactRef() if len(self.artifacts) < _MOST_ARTIFACTS:
                self.artifacts[event.uri] = event

    @property
    def result_size(self) -> int:
        """Of a job that has ended."""
        assert self.end is not None
        return self.end.result_size or len(self.end.result) or self._streamed

    async def in_full(self, jobs: Jobs) -> "Story":
        """It reads the log again, so that no caller holds a large value while it only waits."""
        if self.end is None or self.end.code is not None or self.result_size > LARGEST_VALUE:
            return self
        async with jobs.gathering(self.result_size + min(self.said.length, _SAID_IN_A_RESULT)):
            if self.end.result_id is None and self.said.is_whole:
                return self
            story = Story(self.job_id, keeps_all=True)
            async with jobs.follow(self.job_id) as log:
                while story.end is None:
                    story.take(await log.next(None))
            return story

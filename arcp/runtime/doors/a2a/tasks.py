"""A job as a task, from a bounded part of its log. What does not fit is given by a URL."""

from contextlib import suppress
from dataclasses import dataclass, field
from itertools import pairwise

from a2a.types import Artifact, Message, Part, Role, Task

from arcp import events
from arcp.errors import InvalidRequest
from arcp.runtime.doors.a2a import excerpts, outputs, statuses
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.rules import access
from arcp.runtime.rules.visibility import Sight
from arcp.store.rows import JobRow

ROOM = 1024 * 1024
LONGEST_HISTORY = 20

_MOST_PAGES = 16
_MOST_FILES = 100
_MOST_TURNS = 100
_HISTORY_ROOM = 16 * 1024
_TOLD = [excerpts.ANSWER, excerpts.MESSAGE]


async def task_of(call: Call, job: JobRow, history: int, room: int | None = ROOM) -> Task:
    """Call it in a turn to read. `room` is for the artifacts, which `None` leaves out."""
    task = Task(id=job.id, context_id=statuses.context_of(job))
    task.status.CopyFrom(await statuses.status_of(call, job))
    if history:
        task.history.extend((await _history(call, job))[-history:])
    if room is not None and access.require_sight(call.caller, job) >= Sight.LOG:
        task.artifacts.extend(await _artifacts(call, job, room))
    return task


async def _history(call: Call, job: JobRow) -> list[Message]:
    """The input, and the latest questions, answers and messages, as far as the caller sees them."""
    messages, user = [], Role.ROLE_USER
    if access.may_read_input(call.caller, job):
        with suppress(InvalidRequest):  # Release 0.1.0 did not store every input.
            input = await call.service.inputs.read(call.caller, job.id)
            if input.size <= _HISTORY_ROOM and input.data not in (b"", b"null"):
                messages.append(statuses.said(job, "input", outputs.part_of(input.data), role=user))
    kinds = [excerpts.QUESTION, *_TOLD]
    for at, event in await excerpts.latest(call, job, kinds, LONGEST_HISTORY - 1, _HISTORY_ROOM):
        if isinstance(event, events.InputRequired):
            messages.append(statuses.asked(job, event))
        elif isinstance(event, events.Answered | events.Received) and event.value is not None:
            messages.append(statuses.said(job, at, outputs.part_for(event.value), role=user))
    return messages


@dataclass
class _Output:
    """What the log holds of it, up to `position`."""

    position: int = 0
    text: str = ""
    turns: list[int] = field(default_factory=list)  # The text was this long at each reply.
    chunks: list[events.ResultChunk] = field(default_factory=list)
    files: list[events.ArtifactRef] = field(default_factory=list)

    def add(self, page: excerpts.Page) -> None:
        self.position, pieces, length = page.reached, [self.text], len(self.text)
        for _, event in page.found:
            if isinstance(event, events.Text):
                pieces.append(event.text)
                length += len(event.text)
            elif isinstance(event, events.Rewind):
                pieces = ["".join(pieces)[: event.keep]]
                length = len(pieces[0])
                while self.turns and self.turns[-1] > length:
                    self.turns.pop()
            elif isinstance(event, events.ResultChunk):
                self.chunks.append(event)
            elif isinstance(event, events.ArtifactRef):
                self.files.append(event)
            else:
                self.turns.append(length)
        self.text = "".join(pieces)

    def parts_of_text(self) -> list[Part]:
        edges = pairwise([0, *self.turns[-_MOST_TURNS:], len(self.text)])
        return [Part(text=self.text[start:end]) for start, end in edges if start < end]


async def _artifacts(call: Call, job: JobRow, room: int) -> list[Artifact]:
    state, found = job.state, _Output()
    end = await excerpts.end_of(call, job) if job.status == "success" else None
    # A failed job's part of a result must not pass for the whole.
    streams = state.streamed and (end is not None or not job.ended)
    text_fits, result_fits = state.said, streams and (end is None or (end.result_size or 0) <= room)
    for _ in range(_MOST_PAGES):
        kinds = [excerpts.TEXT, excerpts.REWIND, *_TOLD] if text_fits else []
        kinds += ["result_chunk"] * result_fits + ["artifact_ref"] * state.artifacts
        if not kinds or found.position >= job.log_length:
            break
        found.add(await excerpts.after(call, job, kinds, found.position, job.log_length))
        text_fits &= len(found.text.encode()) <= room
        result_fits &= sum(len(one.data) for one in found.chunks) <= room
    is_whole = found.position >= job.log_length

    artifacts = []
    if state.said and not (text_fits and is_whole):
        artifacts.append(outputs.link(call, job, outputs.TEXT, outputs.PLAIN))
    elif found.text:
        artifacts.append(outputs.named(outputs.TEXT, *found.parts_of_text()))
    if state.artifacts:
        artifacts += await _files(call, job, found, room)
    media_type = state.content_type if end is None else end.content_type
    if streams and result_fits and is_whole:
        artifacts.append(
            outputs.named(outputs.RESULT, outputs.chunk_part(found.chunks, media_type))
        )
    elif streams:
        artifacts.append(outputs.link(call, job, outputs.RESULT, media_type))
    elif end is not None:
        artifacts += await outputs.inline_result(call, job, end)
    return artifacts


async def _files(call: Call, job: JobRow, found: _Output, room: int) -> list[Artifact]:
    files, is_whole = found.files, found.position >= job.log_length
    if not is_whole:  # Most jobs make their files last.
        last = await excerpts.latest(call, job, ["artifact_ref"], _MOST_FILES)
        files += [e for at, e in last if at > found.position and isinstance(e, events.ArtifactRef)]
    artifacts = []
    for made in files[-_MOST_FILES:]:
        artifacts.append(await outputs.file(call, made, room))
        room -= len(artifacts[-1].parts[0].raw)
    if not is_whole or len(files) > _MOST_FILES:
        artifacts.append(outputs.link(call, job, outputs.FILES, "application/jsonl"))
    return artifacts

"""Reading from the store all that a job's next attempt needs of the earlier ones."""

import asyncio
from dataclasses import dataclass, field

import msgspec

from arcp import events
from arcp.piecewise import pacing
from arcp.runtime.calls.keepsakes import Keepsakes
from arcp.runtime.jobs import inbox
from arcp.runtime.jobs.inbox import Message
from arcp.runtime.rules import kept, recording, transcript
from arcp.runtime.rules.recording import Recording
from arcp.runtime.rules.streams import Streamed
from arcp.runtime.rules.transcript import Piece
from arcp.store import parts
from arcp.store.database import StoreError
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.wire import bodies, records


@dataclass(slots=True)
class Past:
    memos: dict[str, bytes] = field(default_factory=dict)
    messages: list[Message] = field(default_factory=list)
    recording: Recording = field(default_factory=lambda: Recording([]))
    said: list[Piece] = field(default_factory=list)
    streamed: Streamed | None = None
    keepsakes: Keepsakes | None = None


class _Body(msgspec.Struct, gc=False):
    text: str = ""
    scope: str = msgspec.field(default="", name="in")
    keep: int = 0


class _Said(msgspec.Struct, gc=False):
    body: _Body


_decode_said = msgspec.json.Decoder(_Said).decode


async def load(stored: Jobs, rows: list[JobRow]) -> dict[str, Past]:
    memos = await stored.memos([row.id for row in rows])
    pasts = {id: Past(found, inbox.read(found)) for id, found in memos.items()}
    begun = [row for row in rows if row.state.attempt]
    async for id, entries in stored.calls([row.id for row in begun]):
        recorded = pasts[id].recording
        recorded.extend(recording.decode(entries, after=recorded.length))
    for id, past in pasts.items():
        await _read_parts(stored, id, past)
    for row in rows:
        if row.spec.rerun_of is not None and kept.LINEAGE in (past := pasts[row.id]).memos:
            past.keepsakes = Keepsakes(row, past.recording)
            await pacing.run(past.keepsakes.read(past.memos), row.principal)
    for row in begun:
        if row.state.said or row.state.streamed:
            await _read_output(stored, row.id, pasts[row.id])
    return pasts


async def _read_parts(stored: Jobs, job_id: str, past: Past) -> None:
    """Put each large value in the place of its reference."""
    values: dict[bytes, bytes] = {}  # An answer's memo and its entry have the same reference.

    async def whole(reference: bytes) -> bytes:
        if (value := values.get(reference) or await stored.whole(job_id, reference)) is None:
            raise StoreError(f"a stored value of {job_id} lacks a part")
        values[reference] = value
        return value

    for name, data in past.memos.items():
        if parts.is_reference(data):
            past.memos[name] = await whole(data)
    for index, message in enumerate(past.messages):
        if parts.is_reference(message.value):
            past.messages[index] = message._replace(value=await whole(message.value))
    for end in past.recording.ends.values():
        if parts.is_reference(end.data) and end.kind == recording.ASK:
            end.data = await whole(end.data)


async def _read_output(stored: Jobs, job_id: str, past: Past) -> None:
    text, position = transcript.Standing(), 0
    while page := await stored.read(job_id, position):
        position += len(page)
        said: list[Piece | int] = []
        for record in page:
            if record[0] == records.TEXT:
                body = _decode_said(record[1:]).body
                said.append((body.scope, body.text))
            elif record[0] == records.REWIND:
                said.append(_decode_said(record[1:]).body.keep)
            elif record[0] == records.CHUNK:
                _add_chunk(past, record)
        text.extend(said)
        await asyncio.sleep(0)  # SQLite's reads do not suspend.
    past.said = text.pieces


def _add_chunk(past: Past, record: bytes) -> None:
    chunk = bodies.to_event(records.read_event(record))
    assert isinstance(chunk, events.ResultChunk)
    if past.streamed is None:
        standing = past.recording.streamed_by_finished_steps()
        past.streamed = Streamed(chunk.result_id, chunk.encoding == "utf8", standing)
    past.streamed.add_stored(chunk.data, more=chunk.more)

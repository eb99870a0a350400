"""Copying what a rerun keeps of an earlier job, so that it no longer depends on that job."""

import asyncio
from collections import deque
from itertools import chain

from arcp import events
from arcp.errors import InvalidRequest
from arcp.piecewise import pacing
from arcp.piecewise.pacing import Work
from arcp.runtime.calls import past
from arcp.runtime.core import artifacts
from arcp.runtime.jobs import memos
from arcp.runtime.rules import kept
from arcp.runtime.rules.limits import Limits
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.store.staging import Stage
from arcp.store.writes import AddMemo
from arcp.wire import bodies, records

_MEMO_WORK = 256  # A memo takes as long as this many more bytes would.


async def copy(stored: Jobs, first: JobRow, stage: Stage, limits: Limits) -> set[str]:
    """Returns the artifacts that the values name. Check afterwards that `first` is still there."""
    before, owner = (await past.load(stored, [first]))[first.id], first.principal
    gathering = kept.of(before.recording, before.said, first.state.content_type)
    values = await pacing.run(gathering, owner)
    handed_down = list(before.keepsakes.memos.values()) if before.keepsakes else []
    size = sum(map(len, handed_down)) + sum(map(_size_of, values))
    if size > limits.held_bytes:
        raise InvalidRequest(
            f"the steps of job {first.id} take {size} bytes, over the held_bytes limit of "
            f"{limits.held_bytes}; run it again without keep_steps"
        )
    await _read_streamed(stored, first.id, [value for value in values if value.spans])
    rows, referred = await pacing.run(_as_memos(stage.job_id, values, handed_down), owner)
    await stage.add(rows, limits.stored_bytes)
    await stage.inherit(sorted(referred))
    return referred


def _size_of(value: kept.Value) -> int:
    unread = sum(end - start for start, end in value.spans or ())
    return len(value.data) + len(value.said) + len(value.streamed) + unread


async def _read_streamed(stored: Jobs, job_id: str, values: list[kept.Value]) -> None:
    spans = deque(sorted((*span, at) for at, one in enumerate(values) for span in one.spans or ()))
    pieces: list[list[bytes]] = [[] for _ in values]
    position = offset = 0
    while spans and (page := await stored.read(job_id, position)):
        position += len(page)
        for record in page:
            if record[0] != records.CHUNK:
                continue
            chunk = bodies.to_event(records.read_event(record))
            assert isinstance(chunk, events.ResultChunk)
            data = chunk.data.encode() if isinstance(chunk.data, str) else chunk.data
            while spans and spans[0][0] < offset + len(data):
                start, end, at = spans[0]
                pieces[at].append(data[max(0, start - offset) : end - offset])
                values[at].is_text = chunk.encoding == "utf8"
                if end > offset + len(data):
                    break
                spans.popleft()
            offset += len(data)
        await asyncio.sleep(0)  # SQLite's reads do not suspend.
    for value, own in zip(values, pieces, strict=True):
        value.streamed = b"".join(own)


def _as_memos(
    job_id: str, values: list[kept.Value], handed_down: list[bytes]
) -> Work[tuple[list[AddMemo], set[str]]]:
    rows: list[AddMemo] = []
    referred: set[str] = set()
    work = 0
    for number, memo in enumerate(chain(map(kept.encode, values), handed_down), 1):
        rows += memos.in_parts(job_id, kept.name(number), memo)
        if len(memo) > pacing.STEP:
            referred |= yield from artifacts.referred_to_in_steps(memo)
        else:
            referred |= artifacts.referred_to(memo)
        if (work := work + len(memo) + _MEMO_WORK) > pacing.STEP:
            work = 0
            yield
    return rows, referred

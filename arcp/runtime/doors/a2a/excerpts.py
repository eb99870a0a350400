"""Reading some kinds of events from a job's log, a page at a time."""

import math
from collections.abc import AsyncIterator
from itertools import accumulate
from typing import NamedTuple

import msgspec

from arcp import events
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.service.browsing import LARGEST_PAGE
from arcp.store.rows import JobRow
from arcp.transport.share import work_of
from arcp.wire import bodies, records, teams
from arcp.wire import messages as m

TEXT = records.TEXT_KIND
REWIND = f"status.{records.REWOUND}"
QUESTION = f"status.{records.INPUT_REQUIRED}"
ANSWER = f"status.{records.INPUT_ANSWERED}"
WITHDRAWAL = f"status.{records.INPUT_WITHDRAWN}"
MESSAGE = f"status.{records.MESSAGE_RECEIVED}"

_PAGE = LARGEST_PAGE // 2  # Decoding it takes a few milliseconds.


class Page(NamedTuple):
    found: list[tuple[int, events.Event]]
    reached: int  # The next page in the same direction goes on from this position.


async def _read(call: Call, job: JobRow, request: teams.ReadLog, room: int) -> Page:
    page = await call.service.browsing.read_log(call.caller, job.id, request, room)
    listed = page.events or []
    call.desk.share.spend(work_of(sum(len(raw) for _, raw in listed)) + len(listed) // 8)
    found = [(at, bodies.to_event(msgspec.json.decode(raw, type=m.JobEvent))) for at, raw in listed]
    return Page(found, (page.through if request.before is None else page.after) or 0)


async def after(call: Call, job: JobRow, kinds: list[str], position: int, through: int) -> Page:
    page = await _read(call, job, teams.ReadLog(after=position, kinds=kinds), _PAGE)
    return Page([pair for pair in page.found if pair[0] <= through], page.reached)


async def latest(
    call: Call, job: JobRow, kinds: list[str], limit: int, room: int = _PAGE
) -> list[tuple[int, events.Event]]:
    """From the last few megabytes of the log that the row has, oldest first."""
    request = teams.ReadLog(before=job.log_length + 1, kinds=kinds, limit=limit)
    return (await _read(call, job, request, room)).found


async def end_of(call: Call, job: JobRow) -> m.JobEnd:
    request = teams.ReadLog(after=job.log_length - 1, kinds=[])
    page = await call.service.browsing.read_log(call.caller, job.id, request)
    return msgspec.json.decode(page.end, type=m.JobEnd)


async def question(call: Call, job: JobRow, id: str) -> events.InputRequired | None:
    """It need not be open."""
    wanted = m.JobSummary(job.id, questions=[id], log_length=job.log_length)
    found = [one async for one in call.desk.open_questions(wanted)]
    return found[0] if found else None


async def pages(
    call: Call, job: JobRow, kinds: list[str], through: int
) -> AsyncIterator[list[tuple[int, events.Event]]]:
    """All of them up to that position. Each page takes a turn to read."""
    position = 0
    while position < through:
        async with call.desk.turn_to_read():
            page = await after(call, job, kinds, position, through)
        if page.reached <= position:  # The store has been restored to an earlier time.
            return
        position = page.reached
        yield page.found


async def standing_text(call: Call, job: JobRow, through: int) -> AsyncIterator[str]:
    """What the agent had said by that position, less what it took back, in pieces."""
    rewinds = [
        (at, event.keep)
        async for page in pages(call, job, [REWIND], through)
        for at, event in page
        if isinstance(event, events.Rewind)
    ]
    # A piece stands as far as every rewind after it keeps. The next rewind is last in this list.
    keeps = accumulate((keep for _, keep in reversed(rewinds)), min)
    ahead = [(math.inf, -1), *zip((at for at, _ in reversed(rewinds)), keeps, strict=True)]
    length = 0
    async for page in pages(call, job, [TEXT], through):
        pieces = []
        for at, event in page:
            while ahead[-1][0] < at:
                ahead.pop()
            if isinstance(event, events.Text):
                keep = ahead[-1][1]
                pieces.append(event.text if keep < 0 else event.text[: max(0, keep - length)])
                length += len(pieces[-1])
        if text := "".join(pieces):
            yield text

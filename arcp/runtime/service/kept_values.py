"""Copying what a rerun keeps of an earlier job, so that it no longer depends on that job."""

import asyncio
from collections import deque

import msgspec

from arcp import events
from arcp.errors import InvalidRequest
from arcp.piecewise import pacing
from arcp.runtime.calls import past
from arcp.runtime.core import artifacts
from arcp.runtime.jobs import memos
from arcp.runtime.rules import kept
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.places import Survey
from arcp.runtime.rules.recording import CHILD
from arcp.store import parts
from arcp.store.jobs import Jobs
from arcp.store.rows import JobRow
from arcp.store.staging import Stage
from arcp.store.writes import AddMemo
from arcp.wire import bodies, records

_MEMO_WORK = 2048  # A memo takes as long as this many more bytes would.


class Copy:
    """It fills a new job's stage. Each `folder` is where in that job's memos a copy goes."""

    def __init__(self, stored: Jobs, stage: Stage, limits: Limits) -> None:
        self._stored = stored
        self._stage = stage
        self._limits = limits
        self._rows: list[AddMemo] = []
        self._size = 0
        self._referred: set[str] = set()

    async def of_job(self, first: JobRow) -> set[str]:
        """Returns the artifacts that it names. Check afterwards that `first` is still there."""
        await self._copy_steps(first, "", [])
        await self._flush()
        await self._stage.inherit(sorted(self._referred))
        return self._referred

    async def of_folder(self, parent_id: str, folder: str) -> None:
        """For a new child, whose parent keeps the artifacts."""
        await self._hand_down(parent_id, folder, "")
        above = await self._stored.memo(parent_id, kept.ANCESTORS) or b""
        await self._add(kept.ANCESTORS, b"%b %b" % (parent_id.encode(), above))
        await self._flush()

    async def _copy_steps(self, job: JobRow, folder: str, above: list[str]) -> None:
        before, owner = (await past.load(self._stored, [job]))[job.id], job.principal
        given, ids = before.keepsakes, [job.id, *above]
        survey = Survey(job.id, given.places if given else {}, job.state.content_type)
        numbers = await pacing.run(survey.run(before.recording, before.said), owner)
        lineage = kept.Lineage(ids, given.aliases if given else {})
        await self._add(folder + kept.LINEAGE, msgspec.json.encode(lineage))
        del before, given
        await self._complete(job, [survey.values[one] for one in numbers if one in survey.values])
        renumbered, children = {0: 0}, {}
        for number, old in enumerate(numbers, 1):
            place, renumbered[old] = survey.places.pop(old), number
            place.within = renumbered[place.within]
            if (value := survey.values.pop(old, None)) is not None:
                place.memo = kept.encode(value)
            await self._add_value(owner, folder, kept.name(number), kept.encode_place(place))
            if place.likeness.startswith(CHILD):
                children[old] = folder + kept.folder(number)
        for old, target in children.items():
            if (child := await self._child_of(job, survey.children[old])) is not None:
                await self._copy_child(child, target, ids)
            else:
                await self._hand_down(job.id, kept.folder(old), target)
                await pacing.turn(owner)

    async def _child_of(self, parent: JobRow, calls: list[str]) -> JobRow | None:
        """Of a child and its retries, one that succeeded, or else the last that is still stored."""
        last = None
        for call in calls:
            found = await self._stored.by_keys(parent.principal, [f"{parent.id}/{call}"])
            for id in found.values():
                child = await self._stored.get(id)
                if isinstance(child, JobRow) and child.spec.parent_id == parent.id:
                    if child.status == "success":
                        return child
                    if last is None or last.created_at < child.created_at:
                        last = child
            await pacing.turn(parent.principal)  # SQLite's reads do not suspend.
        return last

    async def _hand_down(self, job_id: str, folder: str, target: str) -> None:
        async for page in self._stored.memos_under(job_id, folder):
            for name, data in page:
                self._referred |= artifacts.referred_to(data)
                await self._add(target + name.removeprefix(folder), data)

    async def _copy_child(self, child: JobRow, folder: str, above: list[str]) -> None:
        if not child.ended:
            raise InvalidRequest(f"the child {child.id} is still ending; try again", retryable=True)
        await self._add(folder + kept.SOURCE, child.id.encode())
        # One that has had messages must be there to get them again.
        if child.status == "success" and not child.state.messages:
            result = await self._result_of(child)
        else:
            result = await memos.read(self._stored, child.id, kept.RESULT)
        if result is not None:
            await self._add_value(child.principal, folder, kept.RESULT, result)
        elif child.spec.durable and child.spec.ordered:
            await self._copy_steps(child, folder, above)
        if not isinstance(await self._stored.get(child.id), JobRow):
            raise InvalidRequest(f"the child {child.id} expired while it was read", retryable=True)

    async def _result_of(self, job: JobRow) -> bytes | None:
        if not (last := await self._stored.read(job.id, job.log_length - 1)):
            return None
        end = records.read_end(last[0])
        value = kept.Value(bytes(end.result), content_type=end.content_type)
        if end.result_size:
            value.spans = [(0, end.result_size)]
        await self._complete(job, [value])
        return kept.encode(value)

    async def _complete(self, job: JobRow, values: list[kept.Value]) -> None:
        if (size := sum(map(_size_of, values))) > (limit := self._limits.held_bytes):
            raise InvalidRequest(
                f"what job {job.id} would keep takes {size} bytes, over the held_bytes limit of "
                f"{limit}; run it again without keep_steps"
            )
        await _read_streamed(self._stored, job.id, [value for value in values if value.spans])

    async def _add_value(self, owner: str, folder: str, name: str, memo: bytes) -> None:
        if len(memo) > pacing.STEP:
            self._referred |= await pacing.run(artifacts.referred_to_in_steps(memo), owner)
        else:
            self._referred |= artifacts.referred_to(memo)
        for part in memos.in_parts(self._stage.job_id, name, memo):
            await self._add(folder + part.name, part.data)

    async def _add(self, name: str, data: bytes | memoryview) -> None:
        self._rows.append(AddMemo(self._stage.job_id, name, data))
        self._size += len(data) + _MEMO_WORK
        if self._size >= parts.PART_SIZE:
            await self._flush()

    async def _flush(self) -> None:
        rows, self._rows, self._size = self._rows, [], 0
        await self._stage.add(rows, self._limits.stored_bytes)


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

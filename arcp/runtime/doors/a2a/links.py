"""What a task gives by a URL: all of its text, its streamed result, or the list of its files."""

from collections.abc import AsyncIterator

import msgspec
from starlette.responses import Response, StreamingResponse

from arcp import events
from arcp.errors import InvalidRequest
from arcp.runtime.doors import downloads
from arcp.runtime.doors.a2a import excerpts, outputs
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.rules import access
from arcp.store.rows import JobRow


async def response(call: Call, task_id: str, what: str, through: str | None) -> Response:
    job = await call.job(task_id)
    access.require_log(call.caller, job)
    if through is not None and not (through.isdecimal() and len(through) < 19):
        raise InvalidRequest(f"through is a position in the job's log, not {through[:80]!r}")
    last = min(int(through or job.log_length), job.log_length)
    if what == outputs.TEXT:
        return StreamingResponse(excerpts.standing_text(call, job, last), media_type=outputs.PLAIN)
    if what == outputs.FILES:
        return StreamingResponse(_files(call, job, last), media_type="application/jsonl")
    if not job.state.streamed or (job.ended and job.status != "success"):
        raise InvalidRequest(f"task {job.id} has no streamed result; get the task")
    named = (await excerpts.end_of(call, job) if job.ended else job.state).content_type
    headers = {"Content-Type": downloads.media_type(named)}
    return StreamingResponse(_result(call, job, last), headers=headers)


async def _result(call: Call, job: JobRow, through: int) -> AsyncIterator[bytes]:
    async for page in excerpts.pages(call, job, ["result_chunk"], through):
        yield b"".join(one.data for _, one in page if isinstance(one, events.ResultChunk))


async def _files(call: Call, job: JobRow, through: int) -> AsyncIterator[bytes]:
    async for page in excerpts.pages(call, job, ["artifact_ref"], through):
        made = (one for _, one in page if isinstance(one, events.ArtifactRef))
        yield msgspec.json.Encoder().encode_lines(
            {"url": outputs.url_of(call, one), "filename": one.name, "mediaType": one.content_type}
            for one in made
        )

"""A job's result: its value once it has ended, or its stream from the first piece."""

import asyncio
from http import HTTPStatus

from starlette.responses import Response

from arcp import events
from arcp.runtime.doors import downloads
from arcp.runtime.doors.feed import Entry, Feed
from arcp.runtime.doors.http import jobs, replies
from arcp.runtime.doors.http.call import Call
from arcp.runtime.rules import access
from arcp.wire import failures, records
from arcp.wire import messages as m


async def result(call: Call) -> Response | None:
    with call.visit.ending_with_caller():
        desk = call.desk
        job = await desk.service.directory.find(desk.caller, call.id)
        access.require_log(desk.caller, job)
        is_streaming = job.state.streamed and not job.ended
        async with desk.follow(job.id, after=0 if is_streaming else job.log_length) as feed:
            try:
                async with asyncio.timeout(
                    None if job.state.streamed or job.ended else call.query.timeout
                ):
                    first, *rest = await _first_of_result(feed)
            except TimeoutError:
                return await jobs.describe(call, 202)
            if not first.is_end:
                await replies.begin(call.visit, await _type_so_far(call, first))
                await _pass_on(call, [first, *rest], feed)
                return None
        if (end := first.end()).code is not None:
            error = failures.to_error(end, job.id)
            return replies.refusal(error, HTTPStatus.FAILED_DEPENDENCY)
        if end.result_id is None:
            return Response(bytes(end.result or m.NULL) + b"\n", media_type=replies.JSON)
        async with desk.follow(job.id) as feed:
            await replies.begin(call.visit, downloads.media_type(end.content_type), end.result_size)
            await _pass_on(call, [], feed)
    return None


async def _first_of_result(feed: Feed) -> list[Entry]:
    """The rest of the first page that has a chunk or the end, from there."""
    while True:
        page = await feed.next()
        for index, entry in enumerate(page):
            if entry.is_end or entry.record[0] == records.CHUNK:
                return page[index:]


async def _type_so_far(call: Call, first: Entry) -> str:
    desk, chunk = call.desk, first.event()
    assert isinstance(chunk, events.ResultChunk)
    named = (await desk.service.directory.find(desk.caller, call.id, followed=True)).state
    default = records.default_type(is_text=chunk.encoding == "utf8")
    return downloads.media_type(named.content_type or default)


async def _pass_on(call: Call, page: list[Entry], feed: Feed) -> None:
    """A job that fails leaves the response unfinished, so that no caller takes it for whole."""
    while call.visit.request.method != "HEAD":
        chunks = (entry.event() for entry in page if entry.record[0] == records.CHUNK)
        if data := b"".join(one.data for one in chunks if isinstance(one, events.ResultChunk)):
            await replies.write(call.visit, data)
        if feed.ended:
            if page[-1].end().code is not None:
                return
            break
        page, data = [], b""  # A wait may be long, and holds nothing.
        page = await feed.next()
    await replies.write(call.visit, more=False)

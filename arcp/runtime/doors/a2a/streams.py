"""Sending the SDK's server-sent events.

Its own response ends cleanly when a server gets a signal, which looks like the task's end. It also
leaves a task on the loop for good. So only its events are used, and the feed ends the stream.
"""

import asyncio
from typing import Any

from sse_starlette import EventSourceResponse, ServerSentEvent

from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors.a2a.call import Call

KEEP_ALIVE = 4.0  # The official client's default timeout for a read is 5 seconds.


async def send(call: Call, response: EventSourceResponse) -> None:
    visit, writing = call.visit, asyncio.Lock()
    stream: Any = response.body_iterator
    call.cleanups.push_async_callback(stream.aclose)

    async def write(data: bytes, *, more: bool = True) -> None:
        async with writing:
            await visit.send({"type": "http.response.body", "body": data, "more_body": more})

    async def keep_alive() -> None:
        while True:
            await asyncio.sleep(KEEP_ALIVE)
            await write(b":\r\n\r\n")

    # For version 0.3 this starts the job, which a caller that leaves at once must not lose.
    event = await anext(stream, None)
    await visit.send(
        {"type": "http.response.start", "status": 200, "headers": response.raw_headers}
    )
    pinging = ProtectedTask(keep_alive())
    try:
        with visit.ending_with_caller():
            while event is not None:
                await write(
                    (ServerSentEvent(**event) if isinstance(event, dict) else event).encode()
                )
                event = await anext(stream, None)
    finally:
        pinging.cancel()
    await write(b"", more=False)

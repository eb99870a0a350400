"""Failing a call to a model that waits for the very event loop which its own agent blocks.

All of this runs on the watchdog's thread.
"""

import socket
import time
from collections.abc import Callable
from contextlib import suppress

import h11

from arcp.errors import InvalidRequest
from arcp.runtime.models import refusals
from arcp.runtime.models.channel import LONGEST_HEAD, Channel
from arcp.runtime.models.exchange import headers_of, last_answer
from arcp.runtime.models.listener import Listener

_PATIENCE = 0.7  # The watchdog notices a block about 0.3 s after it began.
# The agent is less likely to wait for an async client's call, or for one that is under way.
_LONG_PATIENCE = 5.0
_LINGER = 2.0

_BLOCKED = (
    "this call cannot be served, since its `async def` agent blocks the event loop that the model "
    "gateway runs on. Await an async client (AsyncOpenAI, AsyncAnthropic, `ainvoke`) or "
    "`asyncio.to_thread(...)`, or make the agent a plain `def`"
)


class Sentry:
    """`job_of` takes a request's headers, and must be safe to call from another thread."""

    def __init__(self, listener: Listener, job_of: Callable[[dict[str, str]], str | None]) -> None:
        self._listener = listener
        self._job_of = job_of

    def relieve(self, job_id: str, waited: float) -> None:
        """The job has blocked the loop for `waited` seconds. Other jobs' calls are left alone."""
        if waited < _PATIENCE:
            return
        overdue = waited >= _LONG_PATIENCE
        for channel in self._listener.channels():
            under_way = channel.request
            if (request := under_way or _waiting_on(channel)) is None:
                continue
            headers = headers_of(request)
            if self._job_of(headers) != job_id:
                continue
            blocking = not headers.get("x-stainless-async", "").startswith("async")
            if under_way is None and (blocking or overdue):
                _refuse(channel)
            elif under_way is not None and blocking and overdue:
                channel.sever(under_way)


def _waiting_on(channel: Channel) -> h11.Request | None:
    if not (start := channel.peek()):
        return None
    http = h11.Connection(h11.SERVER, max_incomplete_event_size=LONGEST_HEAD)
    http.receive_data(start)
    with suppress(h11.RemoteProtocolError):
        if isinstance(request := http.next_event(), h11.Request):
            return request
    return None


def _refuse(channel: Channel) -> None:
    http = h11.Connection(h11.SERVER)
    events = last_answer(*refusals.answer(InvalidRequest(_BLOCKED)))
    with suppress(OSError):
        if (taken := channel.take()) is not None:
            with taken:
                taken.settimeout(_LINGER)
                taken.sendall(b"".join(http.send(event) or b"" for event in events))
                taken.shutdown(socket.SHUT_WR)
                _discard_the_rest(taken)


def _discard_the_rest(taken: socket.socket) -> None:
    """A client reads no answer until it has sent its whole body."""
    deadline = time.monotonic() + _LINGER
    while taken.recv(1024**2) and time.monotonic() < deadline:
        pass

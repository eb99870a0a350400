"""One call at its provider. It may outlast the client that asked, and be joined by a repeat.

The answer is read at the provider's pace, so a client that does not read holds no money back.
Its last bytes go out only after the charge, and in a durable job after the commit of both that
and the record.
"""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager

from arcp.errors import ARCPError, Cancelled, InternalError
from arcp.runtime.calls.model_calls import NewCall
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.job import Job
from arcp.runtime.models import refusals
from arcp.runtime.models.bill import Bill
from arcp.runtime.models.listener import Exchange
from arcp.runtime.models.meter import Meter
from arcp.runtime.models.requests import ModelRequest
from arcp.runtime.models.routes import Route
from arcp.runtime.models.upstream import Reply, UpstreamError
from arcp.runtime.rules.model_records import BROKEN, LEFT, Answer

_REPEAT_WITHIN = 10.0  # The SDKs pause for up to 8 s before they try again.
_STREAM = "text/event-stream"


class Flight:
    def __init__(
        self,
        job: Job,
        request: ModelRequest,
        route: Route,
        bill: Bill,
        record: NewCall | None,
        basics: Basics,
    ) -> None:
        self.request = request
        self.is_orphan = False  # Its client has timed out, and may come back for it.
        self._job = job
        self._route = route
        self._bill = bill
        self._record = record
        self._basics = basics
        self._meter: Meter | None = None
        self._status = 0
        self._headers: dict[str, str] = {}
        self._chunks: list[bytes] = []
        self._last = b""  # This is what must wait for the charge.
        self._size = self._delivered = 0
        self._is_stream = self._has_begun = self._is_done = self._was_served = False
        self._ending = ""
        self._grown = asyncio.Event()
        self._released = asyncio.Event()  # No client wants it any more.
        self._settled = asyncio.Event()  # It is an orphan no more, one way or the other.
        self._deadline: asyncio.Timeout | None = None
        self._grace: asyncio.TimerHandle | None = None

    def start(
        self, reply: AbstractAsyncContextManager[Reply], on_end: Callable[["Flight"], object]
    ) -> None:
        self._task = self._basics.tasks.spawn(self._fly(reply))
        self._task.add_done_callback(lambda _: self._end(on_end))

    def _end(self, on_end: Callable[["Flight"], object]) -> None:
        self.cut()
        if self._grace is not None:
            self._grace.cancel()
        self._job.keep(-self._size)
        on_end(self)

    def cut(self) -> None:
        """Its job is stopping."""
        self._bill.close(self._meter, Cancelled("the job stopped before the answer had ended"))
        self._task.cancel()
        self._grown.set()
        self._released.set()

    # The provider's side

    async def _fly(self, reply: AbstractAsyncContextManager[Reply]) -> None:
        error: ARCPError | None
        is_free = False
        try:
            async with asyncio.timeout(None) as self._deadline:
                if self._record is not None:  # After a crash, only the store tells of this call.
                    await self._basics.journal.committed()
                async with reply as opened:
                    error = await self._read(opened)
                    self._deadline.reschedule(None)
                    self._deadline = None
            is_free = self._status != 200
        except TimeoutError:
            error, self._ending = Cancelled("the client stopped waiting for the answer"), LEFT
            del self._chunks[self._delivered :]
        except UpstreamError as failure:
            error = InternalError(self._route.redact(str(failure).encode()).decode())
            is_free = not failure.sent or self._status not in (0, 200)
            self._break_off(error)
        except InternalError as too_large:
            self._break_off(error := too_large)
        finally:
            self._deadline = None
        await self._conclude(error, is_free=is_free)
        await self._released.wait()
        if self._record is not None and not (self._has_begun or self._was_served):
            self._record.abandon()

    async def _read(self, reply: Reply) -> ARCPError | None:
        self._status, self._headers = reply.status, reply.headers
        content_type = reply.headers.get("content-type", "")
        if reply.status != 200:
            self._last = self._route.redact(b"".join([data async for data in self._bounded(reply)]))
            # Its text may quote the prompt, which stays out of the log.
            problem = f"the provider of {self.request.model} answered {reply.status}"
            if reply.status == 404:
                problem += "; check the model's name, and the path of its route's base_url"
            details = {"http_status": reply.status}
            return InternalError(problem, retryable=_may_pass(reply.status), details=details)
        meter = self._meter = Meter(self.request, content_type)
        self._is_stream = content_type.lower().startswith(_STREAM)
        if self._is_stream:
            self._grown.set()
        async for data in self._bounded(reply):
            if ready := meter.feed(data):
                self._chunks.append(self._route.redact(ready))
                self._grown.set()
        self._last = self._route.redact(meter.finish())
        if meter.complete:
            return None
        # A stream that ended well would pass for a whole answer.
        self._ending = BROKEN if self._is_stream else ""
        return InternalError(f"the answer of {self.request.model} is not whole")

    async def _bounded(self, reply: Reply) -> AsyncIterator[bytes]:
        limit = self._basics.settings.limits.model_response_size
        async for data in reply:
            self._size += len(data)
            self._job.keep(len(data))
            if self._size > limit:
                problem = f"the answer has passed the model_response_size limit of {limit}"
                raise InternalError(problem, retryable=False)
            yield data

    def _break_off(self, error: ARCPError) -> None:
        if self._is_stream:
            self._ending = BROKEN
        else:
            self._status, self._headers, self._last = refusals.answer(error)

    async def _conclude(self, error: ARCPError | None, *, is_free: bool) -> None:
        record = self._record if self._has_begun or self._ending != LEFT else None
        if record is not None:
            body = b"".join([*self._chunks, self._last])
            answer = Answer(self._status, self._headers, body, self._ending)
            await record.prepare(answer, failed=error is not None)
        self._bill.close(self._meter, error, is_free=is_free)
        while record is not None and self.is_orphan:
            # The agent may have gone on without the answer, and a replay must then do so too.
            self._settled.clear()
            await self._settled.wait()
        if record is not None and (self._has_begun or not self._released.is_set()):
            record.keep()
            await self._basics.journal.committed()
        self._is_done = True
        self._grown.set()

    # The client's side

    async def deliver(self, exchange: Exchange) -> bool:
        """False if the job has stopped before any of the answer could go out."""
        self.is_orphan = False
        self._settled.set()
        if self._grace is not None:
            self._grace.cancel()
        began = self._basics.tasks.loop.time()
        try:
            return await self._deliver(exchange)
        finally:
            waited = self._basics.tasks.loop.time() - began
            if self._has_begun or self._was_served or not _may_come_back(exchange, waited):
                self._release()
            elif not self._released.is_set():
                self.is_orphan = True
                self._grace = self._basics.tasks.loop.call_later(_REPEAT_WITHIN, self._release)

    async def _deliver(self, exchange: Exchange) -> bool:
        while not self._is_done:
            if self._released.is_set():
                return self._has_begun
            self._grown.clear()
            await self._send_what_is_ready(exchange)
            await self._grown.wait()
        if not self._is_stream:
            self._was_served = True
            await exchange.respond(self._status, self._headers, self._last)
            return True
        self._chunks.append(self._last)
        await self._send_what_is_ready(exchange)
        if not self._ending:
            exchange.end()
        return True

    async def _send_what_is_ready(self, exchange: Exchange) -> None:
        if self._is_stream and not self._has_begun:
            self._has_begun = True
            exchange.begin(self._status, self._headers)
        ready, self._delivered = self._chunks[self._delivered :], len(self._chunks)
        if data := b"".join(ready):
            await exchange.write(data)

    def _release(self) -> None:
        self.is_orphan = False
        self._settled.set()
        self._released.set()
        if self._deadline is not None and not self._deadline.expired():
            self._deadline.reschedule(0)


def _may_pass(status: int) -> bool:
    return status in (408, 409, 429) or status >= 500


def _may_come_back(exchange: Exchange, waited: float) -> bool:
    """The SDKs try again after a timeout. One that leaves well before its timeout was cancelled."""
    if "x-stainless-retry-count" not in exchange.headers:
        return False
    try:
        return waited > float(exchange.headers["x-stainless-read-timeout"]) / 2
    except (KeyError, ValueError):
        return True

"""A call of a tool as its transport knows it. Only that can tell a cancel from a lost client."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from typing import Any, TypeVar

from arcp.errors import ARCPError, Cancelled
from arcp.runtime.core.tasks import ProtectedTask
from arcp.runtime.doors.mcp.incoming import Incoming
from arcp.runtime.doors.mcp.jobs import Jobs
from arcp.wire.messages import ABSENT

T = TypeVar("T")

_REASON = "cancelled by the MCP client"
_MOST_REMEMBERED = 2000


class Call:
    """It outlasts its request, since a cancel may come after its connection has dropped."""

    def __init__(self, message: Incoming, key: str | None = None, trace: str | None = None) -> None:
        self.arguments, self.replies = message.arguments, message.replies
        self.key, self.trace = key, trace
        self.job_id: str | None = None
        self.is_answered = False
        self._is_left = False
        self._submit: asyncio.Task[None] | None = None
        self._work: asyncio.Task[Any] | None = None

    @property
    def is_over(self) -> bool:
        return self.is_answered or self._is_left

    async def run(self, work: Coroutine[Any, Any, T]) -> T:
        """The SDK cancels a handler again at each wait, so `work` has a task of its own."""
        task = ProtectedTask(work)
        self._work = task
        try:
            if self._is_left:
                task.cancel()
            await asyncio.wait([task])
        finally:
            task.cancel()
        if task.cancelled():
            raise Cancelled("the request has ended")
        self.is_answered = True
        return task.result()

    async def submit(self, submitting: Callable[[], Awaitable[str]]) -> None:
        """It is seen through, since only its reply names the job that a cancel is meant for."""

        async def note_job() -> None:
            self.job_id = await submitting()

        self._submit = ProtectedTask(note_job())
        await asyncio.shield(self._submit)

    async def leave(self) -> None:
        """Stop following the job, and leave it running."""
        self._is_left, self.arguments, self.replies = True, ABSENT, ABSENT
        if self._work is not None:
            self._work.cancel()
        if self._submit is not None and (own := asyncio.current_task()) and own.cancelling():
            self._submit.cancel()  # The runtime has ended the request, and waits for that.
        tasks = [task for task in (self._work, self._submit) if task is not None]
        if tasks:
            await asyncio.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.exception()  # Nobody is left to hear of it.
        self._work = self._submit = None

    async def cancel(self, jobs: Jobs) -> None:
        """MCP has no reply to a cancel, so a refusal goes unsaid."""
        if self._submit is not None and not self._is_left:
            jobs.withdraw(self._submit)
        await self.leave()
        if self.job_id is not None and not self.is_answered:
            with suppress(ARCPError):
                await jobs.cancel(self.job_id, _REASON)


class Calls:
    """The latest calls that have had no answer, by their session and request id."""

    def __init__(self) -> None:
        self._calls: dict[tuple[str, str | None], Call] = {}
        self._left: dict[tuple[str, str | None], None] = {}

    def add(self, session: str, request_id: str | None, call: Call) -> None:
        self._calls[session, request_id] = call
        self._left.pop((session, request_id), None)

    def get(self, session: str, request_id: str | None) -> Call | None:
        return self._calls.get((session, request_id))

    def retire(self, session: str, request_id: str | None, call: Call) -> None:
        """Its request has ended."""
        if self._calls.get(name := (session, request_id)) is not call:
            return
        if call.is_answered or call.job_id is None:
            del self._calls[name]
            return
        self._left[name] = None
        if len(self._left) > _MOST_REMEMBERED:
            oldest = next(iter(self._left))
            del self._left[oldest], self._calls[oldest]

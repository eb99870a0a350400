"""Running a caller's callbacks over a job's events."""

import asyncio
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from arcp import events
from arcp.client.job import Job
from arcp.errors import AgentVersionNotAvailable, InvalidRequest, JobExpired

OnEvent = Callable[[events.Event], object] | None
OnInput = Callable[[events.InputRequired], Any] | None

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 5.0


async def run_callbacks(job: Job, on_event: OnEvent, on_input: OnInput) -> None:
    """Return when the job has ended; raise what a callback raises."""
    if on_input is None:
        await _report(job, on_event)
        return
    # They run side by side, so that a question left open cannot outlast the job or the session.
    questions = _Questions(job, on_input)
    await with_helpers(_report(job, on_event), questions.collect(), questions.answer())


async def with_helpers(
    main: Coroutine[Any, Any, None], *helpers: Coroutine[Any, Any, None]
) -> None:
    """Run `helpers` for as long as `main` runs. The first error of any of them ends them all."""
    tasks = [asyncio.create_task(one) for one in (main, *helpers)]
    try:
        running = set(tasks)
        while tasks[0] in running:
            done, running = await asyncio.wait(running, return_when=asyncio.FIRST_COMPLETED)
            for task in done:
                task.result()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def _report(job: Job, on_event: OnEvent) -> None:
    async for event in job.events():
        if on_event is not None and inspect.isawaitable(pending := on_event(event)):
            await pending


class _Questions:
    """Puts a job's questions to a callback one at a time, while it reads on for withdrawals."""

    def __init__(self, job: Job, on_input: Callable[[events.InputRequired], Any]) -> None:
        self._job = job
        self._on_input = on_input
        self._waiting: deque[events.InputRequired] = deque()
        self._arrived = asyncio.Event()
        self._asking: dict[str, asyncio.Task[None]] = {}
        self._answered: set[str] = set()

    async def collect(self) -> None:
        async for event in self._job.events():
            if isinstance(event, events.InputRequired):
                self._waiting.append(event)
                self._arrived.set()
            elif isinstance(event, events.Withdrawn):
                id = event.request_id
                self._waiting = deque(one for one in self._waiting if one.request_id != id)
                if asking := self._asking.pop(id, None):
                    asking.cancel()

    async def answer(self) -> None:
        while True:
            while not self._waiting:
                self._arrived.clear()
                await self._arrived.wait()
            question = self._waiting.popleft()
            if (id := question.request_id) in self._answered:
                continue
            asking = self._asking[id] = asyncio.create_task(self._ask(question))
            try:
                await asyncio.wait([asking])
            finally:
                withdrawn = self._asking.pop(id, None) is None
                asking.cancel()
                await asyncio.gather(asking, return_exceptions=True)
            if not (withdrawn and asking.cancelled()):
                asking.result()

    async def _ask(self, question: events.InputRequired) -> None:
        value = self._on_input(question)
        value = await value if inspect.isawaitable(value) else value
        if await offer(lambda: self._job.answer(question.request_id, value)):
            self._answered.add(question.request_id)


async def offer(give: Callable[[], Awaitable[None]]) -> bool:
    """Give a job an answer or a message. False if its question has closed, or it has ended.

    While no node has the job's agent, as in the middle of a deploy, it tries again.
    """
    pause = _FIRST_PAUSE
    while True:
        try:
            await give()
        except JobExpired:  # Its end still comes to a caller that follows it.
            return False
        except InvalidRequest as error:
            if "status" not in error.details:
                raise
            return False
        except AgentVersionNotAvailable as error:
            if not error.retryable:
                raise
            await asyncio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
        else:
            return True

"""Running a caller's callbacks over a job's events."""

import asyncio
import inspect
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
    await with_helpers(_report(job, on_event), questions.watch(), questions.answer())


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
    """Puts a job's questions to a callback one at a time, while it watches for their close."""

    def __init__(self, job: Job, on_input: Callable[[events.InputRequired], Any]) -> None:
        self._job = job
        self._on_input = on_input
        self._answered: set[str] = set()
        # A question may be asked again after its withdrawal, so each goes with its event's number.
        self._closed_at: dict[str, int] = {}
        self._asking: tuple[int, str, asyncio.Task[None]] | None = None

    async def watch(self) -> None:
        number = 0
        async for event in self._job.events():
            number += 1
            if isinstance(event, events.Withdrawn | events.Answered) or (
                isinstance(event, events.InputRequired) and self._is_for_others(event)
            ):
                self._closed_at[event.request_id] = number
                if self._asking is not None:
                    asked_at, id, task = self._asking
                    if id == event.request_id and self._is_closed(id, asked_at):
                        task.cancel()

    async def answer(self) -> None:
        number = 0
        async for event in self._job.events():
            number += 1
            if not isinstance(event, events.InputRequired) or self._is_for_others(event):
                continue
            if (id := event.request_id) in self._answered or self._is_closed(id, number):
                continue
            task = asyncio.create_task(self._ask(event))
            self._asking = number, id, task
            # Unlike a plain await, this tells the task's cancellation from our own.
            await asyncio.gather(task, return_exceptions=True)
            if not (task.cancelled() and self._is_closed(id, number)):
                task.result()

    def _is_for_others(self, question: events.InputRequired) -> bool:
        name = self._job._exchange.terms.principal
        return question.approvers is not None and name not in question.approvers

    def _is_closed(self, id: str, asked_at: int) -> bool:
        return self._closed_at.get(id, 0) > asked_at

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

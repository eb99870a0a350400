"""Running a caller's callbacks over a job's events."""

import asyncio
import inspect
from collections.abc import Callable
from typing import Any

from arcp import events
from arcp.client.job import Job
from arcp.errors import InvalidRequest, JobExpired

OnEvent = Callable[[events.Event], object] | None
OnInput = Callable[[events.InputRequired], Any] | None


async def run_callbacks(job: Job, on_event: OnEvent, on_input: OnInput) -> None:
    """Return when the job has ended; raise what a callback raises."""
    if on_input is None:
        await _report(job, on_event)
        return
    # They run side by side, so that a question left open cannot outlast the job or the session.
    reporting = asyncio.create_task(_report(job, on_event))
    answering = asyncio.create_task(_answer(job, on_input))
    try:
        await asyncio.wait([reporting, answering], return_when=asyncio.FIRST_COMPLETED)
        if answering.done():
            answering.result()
        await reporting
    finally:
        reporting.cancel()
        answering.cancel()
        await asyncio.gather(reporting, answering, return_exceptions=True)


async def _report(job: Job, on_event: OnEvent) -> None:
    async for event in job.events():
        if on_event is not None and inspect.isawaitable(pending := on_event(event)):
            await pending


async def _answer(job: Job, on_input: Callable[[events.InputRequired], Any]) -> None:
    answered: set[str] = set()
    async for event in job.events():
        if isinstance(event, events.InputRequired) and event.request_id not in answered:
            value = on_input(event)
            value = await value if inspect.isawaitable(value) else value
            try:
                if await answer_if_open(job, event.request_id, value):
                    answered.add(event.request_id)
            except JobExpired:  # The job ended meanwhile, and its end is on the way.
                return


async def answer_if_open(job: Job, request_id: str, value: Any) -> bool:
    """False if the question had closed meanwhile."""
    try:
        await job.answer(request_id, value)
    except InvalidRequest as error:
        if "status" not in error.details:
            raise
        return False
    return True

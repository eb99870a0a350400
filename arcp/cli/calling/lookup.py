"""Finding jobs, and their open questions, at a runtime."""

from collections.abc import Sequence
from contextlib import aclosing
from typing import Any

from arcp.cli.exits import Failure
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.events import InputRequired
from arcp.values import JobInfo


async def newest(session: Session, limit: int | None, **filters: Any) -> list[JobInfo]:
    found = []
    async with aclosing(session.jobs(**filters)) as jobs:
        async for job in jobs:
            found.append(job)
            if len(found) == limit:
                break
    return found


async def job_id(session: Session, written: str, *, own: bool = False) -> str:
    """The id that a JOB argument stands for. With `own`, `last` prefers the caller's jobs."""
    if written != "last":
        return written.strip()
    found = await newest(session, 1, principal=session.principal) if own else []
    if not (found := found or await newest(session, 1)):
        raise Failure("there is no job yet")
    return found[0].id


async def open_questions(job: Job, ids: Sequence[str]) -> list[InputRequired]:
    """The questions of those ids, from the job's history."""
    found: dict[str, InputRequired] = {}
    if ids:
        async for event in job.events():
            if isinstance(event, InputRequired) and event.request_id in ids:
                found[event.request_id] = event
                if len(found) == len(set(ids)):
                    break
    return list(found.values())

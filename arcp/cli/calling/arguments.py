"""Arguments that name an agent or a job, which the shell completes by asking the runtime."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from pathlib import Path
from typing import Annotated, Any

import typer

from arcp.cli.calling.client import Client
from arcp.cli.exits import Failure
from arcp.client.session import Session
from arcp.errors import ARCPError
from arcp.values import JobInfo

Offers = list[tuple[str, str]]

_PATIENCE = 2.0


async def newest(session: Session, limit: int | None, **filters: Any) -> list[JobInfo]:
    found = []
    async with aclosing(session.jobs(**filters)) as jobs:
        async for job in jobs:
            found.append(job)
            if len(found) == limit:
                break
    return found


async def job_id(session: Session, written: str) -> str:
    if written != "last":
        return written.strip()
    if not (found := await newest(session, 1)):
        raise Failure("there is no job yet")
    return found[0].id


def _offer(context: typer.Context, ask: Callable[[Session], Awaitable[Offers]]) -> Offers:
    async def fetch() -> Offers:
        url, token, ca = map(context.params.get, ("url", "token", "ca"))
        async with asyncio.timeout(_PATIENCE), Client(url, token, ca and Path(ca)).connect() as one:
            return await ask(one)

    try:
        found = asyncio.run(fetch())
    except (ARCPError, Failure, TimeoutError):
        return []
    # Some shells evaluate what they are offered, so only plain words pass.
    return [
        (name, re.sub(r"[^\w .,@-]", "", note))
        for name, note in found
        if re.fullmatch(r"[\w.@-]+", name)
    ]


def complete_agent(context: typer.Context) -> Offers:
    async def agents(session: Session) -> Offers:
        return [(one.name, (one.description or "").partition("\n")[0]) for one in session.agents]

    return _offer(context, agents)


def _complete_job(context: typer.Context) -> Offers:
    async def jobs(session: Session) -> Offers:
        return [(job.id, f"{job.agent} {job.status}") for job in await newest(session, 50)]

    return _offer(context, jobs)


JobArgument = Annotated[
    str,
    typer.Argument(
        metavar="JOB", help="A job's id, or `last` for the newest.", autocompletion=_complete_job
    ),
]
OutputOption = Annotated[
    Path | None,
    typer.Option("--output", "-o", metavar="FILE", help="Write it there, whole or not at all."),
]

"""`arcp logs`: a job's events."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

import typer

from arcp.cli import text
from arcp.cli.calling.arguments import JobArgument, job_id
from arcp.cli.calling.client import Client, command
from arcp.cli.display import narration
from arcp.client.session import Session
from arcp.events import Event

_LULL = 1.0


@command
async def logs(
    client: Client,
    job: JobArgument,
    follow: Annotated[bool, typer.Option("--follow", "-f", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's events."""
    async with client.connect() as session:
        id = await job_id(session, job)
        client.interruption = f"interrupted; {id} is not cancelled"
        events = (await session.subscribe(id)).events() if follow else _so_far(session, id)
        async for event in events:
            if client.as_json:
                client.output.line((text.json(narration.fields(event)), ""))
            else:
                client.output.line(*narration.line(event))


async def _so_far(session: Session, id: str) -> AsyncIterator[Event]:
    # A subscription from now says how many events came before it.
    count = getattr((await session.subscribe(id, history=False))._feed.opening, "after", None)
    events = (await session.subscribe(id)).events()
    while count != 0:
        try:
            # Other runtimes do not mark the end of the history: only a lull shows it.
            async with asyncio.timeout(_LULL if count is None else None):
                event = await anext(events)
        except (StopAsyncIteration, TimeoutError):
            return
        yield event
        count = count and count - 1

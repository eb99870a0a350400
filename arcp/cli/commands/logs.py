"""`arcp logs`: a job's events."""

import asyncio
from collections.abc import AsyncIterator

from arcp.cli import text
from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id
from arcp.cli.display import narration
from arcp.cli.display.model_calls import ModelCalls
from arcp.cli.display.output import Line, Output
from arcp.cli.display.running_text import RunningText
from arcp.cli.parsing.declarations import Option
from arcp.client.session import Session
from arcp.events import Event, Text

_LULL = 1.0
_GLANCE = 0.05


@client_command(JOB, Option("--follow", "-f", help="Go on until it ends."))
async def logs(client: Client, job: str, follow: bool) -> None:
    """Print a job's events."""
    async with client.connect() as session:
        id = await job_id(session, job)
        client.interruption = f"interrupted; {id} is not cancelled"
        events = (await session.subscribe(id)).events() if follow else _so_far(session, id)
        if client.as_json:
            async for event in events:
                client.output.line((text.json(narration.fields(event)), ""))
        else:
            await _narrate(events, client.output)


async def _narrate(events: AsyncIterator[Event], output: Output) -> None:
    said = RunningText(output.write, indent=narration.INDENT)

    def show(line: Line) -> None:
        said.end()
        output.line(*line)

    models = ModelCalls(show)
    try:
        async for event in events:
            if models.absorb(event):
                continue
            if isinstance(event, Text):
                said.add(event.text, heading=narration.heading(event))
            else:
                models.release()
                show(narration.line(event))
    finally:
        models.finish()
        said.end()


async def _so_far(session: Session, id: str) -> AsyncIterator[Event]:
    count = None
    # A subscription from now says how many events came before it. On other runtimes it does not,
    # and the next subscription would share its feed and get no history.
    if session._exchange.terms.positions:
        count = getattr((await session.subscribe(id, history=False))._feed.opening, "after", None)
    job = await session.subscribe(id)
    events, feed, taken = job.events(), job._feed, 0
    while taken != count:
        try:
            async with asyncio.timeout(_LULL if count is None else _GLANCE):
                event = await anext(events)
        except StopAsyncIteration:
            return
        except TimeoutError:
            # Other runtimes do not mark the end of the history: only a lull shows it. Ours also
            # counts the events that it keeps from this caller, and those only move the position.
            if count is None or ((feed.position or 0) >= count and not feed.read(taken)):
                return
        else:
            yield event
            taken += 1

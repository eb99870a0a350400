"""`arcp result`, `cancel` and `answer`: acting on a job that was started before."""

from typing import Annotated

import typer

from arcp.cli import text
from arcp.cli.calling.arguments import JobArgument, OutputOption, job_id
from arcp.cli.calling.client import Client, command
from arcp.cli.calling.following import Detail, Follower
from arcp.cli.calling.questions import Interviewer, open_questions
from arcp.cli.display.output import destination
from arcp.cli.exits import Failure
from arcp.cli.reading import schemas


@command
async def result(client: Client, job: JobArgument, file: OutputOption = None) -> None:
    """Wait for a job, and print its result. Ctrl-C leaves the job running."""
    path, output = destination(file), client.output
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job))
        client.interruption = f"interrupted; {found.id} is not cancelled"
        await Follower(found, output, Interviewer(session, output), Detail.PROGRESS).deliver(path)


@command
async def cancel(
    client: Client,
    job: JobArgument,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="For the job's record.")
    ] = "cancelled by the caller",
) -> None:
    """Cancel a job and its children."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job), history=False)
        await found.cancel(reason)
    if client.as_json:
        client.output.json({"id": found.id, "status": "cancelled"})
    else:
        client.output.note((f"Cancelled {found.id}", ""))


@command
async def answer(
    client: Client,
    job: JobArgument,
    value: Annotated[
        str,
        typer.Argument(metavar="VALUE", help="Text, yes or no, or JSON, as the question needs."),
    ],
    question: Annotated[
        str | None, typer.Option(metavar="ID", help="Which one, if several are open.")
    ] = None,
) -> None:
    """Answer a job's question."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job))
        info = await found.info()
        asked = await open_questions(found, info.questions)
        if not asked:
            raise Failure(f"{found.id} has no open question; its status is {info.status}")
        chosen = [one for one in asked if question in (None, one.request_id)]
        if len(chosen) != 1:
            listed = "; ".join(f"{one.request_id} {text.json(one.prompt)}" for one in asked)
            raise Failure(f"choose with --question one of: {listed}")
        await found.answer(chosen[0].request_id, schemas.value_of(value, chosen[0].schema))
    if client.as_json:
        client.output.json({"id": found.id, "request_id": chosen[0].request_id})
    else:
        client.output.note((f"Answered: {text.one_line(chosen[0].prompt)}", ""))

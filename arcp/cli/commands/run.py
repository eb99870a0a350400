"""`arcp run`: submit a job and follow it, or cancel it if the command is interrupted."""

import asyncio
import logging
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, redirect_stdout
from pathlib import Path
from typing import Annotated, Any

import typer

from arcp import threads
from arcp.cli import exits, text
from arcp.cli.calling.arguments import OutputOption, complete_agent
from arcp.cli.calling.client import Client, checked, command
from arcp.cli.calling.following import Detail, Follower
from arcp.cli.calling.questions import Interviewer, Unanswerable
from arcp.cli.commands.artifacts import upload
from arcp.cli.display.output import destination
from arcp.cli.exits import Failure
from arcp.cli.reading import quantities, requests
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.client.submission import SubmitOptions
from arcp.errors import AgentNotAvailable, ARCPError, InvalidRequest

_CANCEL_TIMEOUT = 10.0


def _term(name: str, metavar: str, help: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help, rich_help_panel="The job's terms")


@command
async def run(
    client: Client,
    agent: Annotated[
        str,
        typer.Argument(
            metavar="AGENT", help="name or name@version.", autocompletion=complete_agent
        ),
    ],
    input: Annotated[
        str | None, typer.Argument(metavar="INPUT", help="JSON, @FILE, or - for stdin.")
    ] = None,
    as_text: Annotated[bool, typer.Option("--text", help="INPUT is plain text.")] = False,
    attach: Annotated[
        list[str] | None,
        typer.Option(metavar="[FIELD=]FILE", help="Upload a file, as INPUT or a field of it."),
    ] = None,
    answer: Annotated[
        list[str] | None,
        typer.Option(metavar="VALUE", help="Answer the next question. Repeatable."),
    ] = None,
    app: Annotated[
        str | None,
        typer.Option("--app", metavar="APP", help="Run it in this process, with no server."),
    ] = None,
    detach: Annotated[
        bool, typer.Option("--detach", "-d", help="Print the job's id, and leave it running.")
    ] = False,
    file: OutputOption = None,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no events.")] = False,
    verbose: Annotated[bool, typer.Option("--verbose", "-v", help="Show every event.")] = False,
    lease: Annotated[
        list[str] | None, _term("--lease", "NS=GLOB", "Grant this, or an @FILE. Repeatable.")
    ] = None,
    budget: Annotated[
        list[str] | None, _term("--budget", "USD:5", "What it may spend. Repeatable.")
    ] = None,
    expires_in: Annotated[str | None, _term("--expires-in", "DURATION", "Its lease ends.")] = None,
    expires_at: Annotated[str | None, _term("--expires-at", "TIME", "The same, by date.")] = None,
    max_runtime: Annotated[str | None, _term("--max-runtime", "DURATION", "It times out.")] = None,
    ttl: Annotated[str | None, _term("--ttl", "DURATION", "Keep it so long from its end.")] = None,
    key: Annotated[
        str | None, _term("--idempotency-key", "KEY", "A repeat gets the first job.")
    ] = None,
) -> None:
    """Run an agent, and print its result. Ctrl-C cancels the job."""
    if detach and (app or file or answer):
        raise Failure("--detach cannot go with --app, --output or --answer, which need it to stay")
    options = SubmitOptions(
        lease=requests.read_lease(lease or ()),
        budget=["".join(one.split()) for one in budget] if budget else None,
        expires_in=checked(quantities.duration, expires_in, "--expires-in"),
        expires_at=checked(quantities.moment, expires_at, "--expires-at"),
        max_runtime=checked(quantities.duration, max_runtime, "--max-runtime"),
        ttl=checked(quantities.duration, ttl, "--ttl"),
        idempotency_key=key,
    )
    path, output = destination(file), client.output
    value = await threads.run(requests.read_input, input, as_text=as_text)
    files, value = requests.read_attachments(attach or (), value)
    detail = Detail.NOTHING if quiet else Detail.EVERYTHING if verbose else Detail.USUAL

    async with _embedded(app, verbose) if app else client.connect() as session:
        for field, attached in files.items():
            ref = await upload(session, output, attached, shown=not quiet)
            value = ref if field is None else value | {field: ref}
        job = await _submit(client, session, agent, value, options)
        if detach:
            if client.as_json:
                output.json({"id": job.id, "agent": job.agent})
            else:
                output.line((job.id, ""))
            return
        if output.interactive and not (quiet or app):
            output.note((job.id, "dim"))
        interviewer = Interviewer(session, output, answer or (), alone=bool(app))
        try:
            await Follower(job, output, interviewer, detail).deliver(path)
        except (asyncio.CancelledError, BrokenPipeError, Unanswerable):
            client.interruption = await _cancel(job)
            raise
        except (ARCPError, OSError) as error:
            failure = exits.failure_of(error)
            if not app:
                failure.message += f"; the job is left to `arcp result {job.id}`"
            raise failure from error


@asynccontextmanager
async def _embedded(app: str, verbose: bool) -> AsyncIterator[Session]:
    from arcp.cli.hosting import apps

    async with AsyncExitStack() as stack:
        stack.enter_context(redirect_stdout(sys.stderr))  # an agent's prints are not its result
        if not verbose:  # without a handler, Python would print an agent's traceback
            logger, silence = logging.getLogger("arcp"), logging.NullHandler()
            logger.addHandler(silence)
            stack.callback(logger.removeHandler, silence)
        else:
            from arcp.cli.hosting import logbook

            logbook.start(None, None)
        yield await stack.enter_async_context(apps.load(app, Path.cwd()).connect())


async def _submit(
    client: Client, session: Session, agent: str, value: Any, options: SubmitOptions
) -> Job:
    submitting = asyncio.create_task(session.submit(agent, value, **options))
    try:
        return await asyncio.shield(submitting)
    except AgentNotAvailable as error:
        names = [one.name for one in session.agents]
        if (name := agent.partition("@")[0]) in names or not names:
            raise
        message = f"no agent named {name!r}; {text.suggestion(name, names)}"
        raise Failure(message, error=error) from None
    except asyncio.CancelledError:
        # The request has left, and only its acceptance will name the job to cancel.
        if not client.as_json:
            client.output.note(("Cancelling as soon as the job is accepted", "dim"))
        try:
            client.interruption = await _cancel(await asyncio.wait_for(submitting, _CANCEL_TIMEOUT))
        except (ARCPError, TimeoutError) as error:
            if exits.failure_of(error).status != exits.USAGE or isinstance(error, TimeoutError):
                client.interruption = "interrupted; the job may have started: see `arcp jobs`"
        raise


async def _cancel(job: Job) -> str:
    """Returns what to tell the user."""
    try:
        async with asyncio.timeout(_CANCEL_TIMEOUT):
            await job.cancel("the command was interrupted")
    except InvalidRequest:
        return f"interrupted; {job.id} had already ended"
    except (ARCPError, TimeoutError):
        return f"interrupted; the job may still run: try `arcp cancel {job.id}`"
    return f"interrupted; {job.id} is cancelled"

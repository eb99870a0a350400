"""`arcp delete`: erasing jobs that have ended."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from arcp.cli import exits, text
from arcp.cli.calling.arguments import complete_job
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id
from arcp.cli.display.output import Output
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument
from arcp.cli.reading.lines import Lines
from arcp.client.job import Job, erase
from arcp.errors import ARCPError


@client_command(
    Argument(
        "jobs",
        nargs=-1,
        required=True,
        help="Whole ids, or `last` for your newest job.",
        shell_complete=complete_job,
    )
)
async def delete(client: Client, jobs: Sequence[str]) -> None:
    """Erase ended jobs, with their children, inputs, events and artifacts."""
    found: dict[str, None] = {}
    deleted: list[str] = []
    refusals: list[Failure] = []
    async with client.connect() as session:
        # All are found first, or `last` would move on as jobs go.
        for written in dict.fromkeys(jobs):
            with _noting(refusals):
                id = await job_id(session, written, own=True)
                if written == "last":
                    await _confirm(await session.subscribe(id, history=False), client.output)
                found[id] = None
        try:
            for id in found:
                with _noting(refusals):
                    await erase(session._exchange, id)
                    deleted.append(id)
                    if not client.as_json:
                        client.output.note((f"Deleted {id}", ""))
        finally:
            if client.as_json and deleted:
                client.output.json({"deleted": deleted})
    if refusals:
        for refusal in refusals[:-1]:
            exits.report(refusal, as_json=client.as_json)
        raise refusals[-1]


@contextmanager
def _noting(refusals: list[Failure]) -> Iterator[None]:
    """One job's refusal does not stop the others. A runtime that is away does."""
    try:
        yield
    except (ARCPError, Failure) as error:
        if (failure := exits.failure_of(error)).status != exits.USAGE:
            raise
        refusals.append(failure)


async def _confirm(job: Job, output: Output) -> None:
    """The newest job may be another than the one that the user saw last."""
    lines = Lines()
    if not (output.interactive and lines.on_terminal):
        return
    lines.discard_typeahead()
    question = f"Delete {job.id} of {text.one_line(job.agent)}?"
    output.prompt(("? ", "bold yellow"), (question, "bold"), (" (y/n) ", "dim"))
    if (line := await lines.next()) is not None:
        output.prompt_answered()
    output.make_room()
    if (line or "").strip().lower() not in ("y", "yes"):
        raise Failure(f"{job.id} is kept")

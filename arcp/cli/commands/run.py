"""`arcp run`: submit a job and follow it, or cancel it if the command is interrupted."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from arcp import threads
from arcp.cli import exits, text
from arcp.cli.calling import needs
from arcp.cli.calling.arguments import APP, complete_agent, complete_label, grant_options
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.running import OPTIONS, Running
from arcp.cli.calling.uploads import upload
from arcp.cli.exits import Failure
from arcp.cli.hosting import embedding
from arcp.cli.parsing.declarations import Argument, Option
from arcp.cli.reading import quantities, requests
from arcp.cli.reading.quantities import from_flag
from arcp.client.job import Job
from arcp.client.session import Session
from arcp.client.submission import SubmitOptions
from arcp.errors import AgentNotAvailable

if TYPE_CHECKING:
    from arcp.runtime.app import Runtime

_TERMS = "The job's terms"


def _with_app_loaded(app: str | None, **others: Any) -> dict[str, Any]:
    """An app may call `asyncio.run` as it is imported."""
    if others["detach"] and app:
        raise Failure("--detach cannot go with --app, which needs the command to stay")
    return {"app": embedding.load(app) if app else None, **others}


@client_command(
    Argument("agent", help="name or name@version.", shell_complete=complete_agent),
    Argument("input", required=False, help="JSON, @FILE, or - for stdin."),
    Option("--text", "as_text", help="INPUT is plain text."),
    Option(
        "--attach",
        metavar="[FIELD=]FILE",
        multiple=True,
        help="Upload a file, as INPUT or a field of it.",
    ),
    APP,
    *OPTIONS,
    *grant_options(_TERMS),
    Option("--expires-in", metavar="DURATION", help="Its lease ends.", section=_TERMS),
    Option("--expires-at", metavar="TIME", help="The same, by date.", section=_TERMS),
    Option("--max-runtime", metavar="DURATION", help="It times out.", section=_TERMS),
    Option("--ttl", metavar="DURATION", help="Keep it so long from its end.", section=_TERMS),
    Option("--priority", metavar="N", help="Higher goes first, of your jobs.", section=_TERMS),
    Option("--idempotency-key", metavar="KEY", help="A repeat gets the first job.", section=_TERMS),
    Option(
        "--label",
        metavar="KEY=VALUE",
        multiple=True,
        help="To find it by. Repeatable.",
        section=_TERMS,
        shell_complete=complete_label,
    ),
    Option("--delay", metavar="DURATION", help="It starts so much later.", section=_TERMS),
    Option("--start-at", metavar="TIME", help="The same, by date.", section=_TERMS),
    prepare=_with_app_loaded,
)
async def run(
    client: Client,
    agent: str,
    input: str | None,
    as_text: bool,
    attach: Sequence[str],
    answer: Sequence[str],
    app: "Runtime | None",
    detach: bool,
    file: Path | None,
    quiet: bool,
    verbose: bool,
    lease: Sequence[str],
    grant_needs: bool,
    budget: Sequence[str],
    expires_in: str | None,
    expires_at: str | None,
    max_runtime: str | None,
    ttl: str | None,
    priority: str | None,
    idempotency_key: str | None,
    label: Sequence[str],
    start_at: str | None,
    delay: str | None,
) -> None:
    """Run an agent, and print its result. Ctrl-C cancels the job."""
    if start_at is not None and delay is not None:
        raise Failure("give --start-at or --delay, not both")
    own = requests.read_grants(lease, budget)
    options = SubmitOptions(
        lease=own,
        expires_in=from_flag(quantities.duration, expires_in, "--expires-in"),
        expires_at=from_flag(quantities.moment, expires_at, "--expires-at"),
        max_runtime=from_flag(quantities.duration, max_runtime, "--max-runtime"),
        ttl=from_flag(quantities.duration, ttl, "--ttl"),
        priority=from_flag(quantities.integer, priority, "--priority"),
        idempotency_key=idempotency_key,
        labels=requests.read_labels(label),
        start_at=from_flag(quantities.moment, start_at, "--start-at"),
        delay=from_flag(quantities.duration, delay, "--delay"),
    )
    running, output = Running(client, answer, detach, file, quiet, verbose), client.output
    value = await threads.run(requests.read_input, input, as_text=as_text)
    files, value = requests.read_attachments(attach, value)

    async with embedding.session(app, verbose) if app else client.connect() as session:
        grant = needs.Grant(session, agent, own, output) if grant_needs else None
        for field, attached in files.items():
            ref = await upload(session, output, attached, shown=not quiet)
            value = ref if field is None else value | {field: ref}
        if grant:
            options["lease"] = grant.lease
            grant.announce()
        job = await running.accepted(_submit(session, agent, value, options))
        if grant:
            grant.report(job)
        if not quiet:
            needs.report_lost_paths(own, job, output)
        try:
            delayed = bool(options["start_at"] or options["delay"])
            await running.attend(session, job, alone=bool(app), delayed=delayed)
        except Failure as ended:
            error = ended.error if ended.status == exits.JOB_FAILED else None
            if error is not None and needs.may_have_lacked(error) and not grant:
                ended.message += needs.advice(session, job, own, error)
            raise


async def _submit(session: Session, agent: str, value: Any, options: SubmitOptions) -> Job:
    try:
        return await session.submit(agent, value, **options)
    except AgentNotAvailable as error:
        names = [one.name for one in session.agents]
        if (name := agent.partition("@")[0]) in names or not names:
            raise
        message = f"no agent named {name!r}; {text.suggestion(name, names)}"
        raise Failure(message, error=error) from None

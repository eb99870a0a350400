"""`arcp show`: one job in full."""

from collections.abc import Iterator

from msgspec import Raw

from arcp import lease as leases
from arcp.cli import text
from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id, open_questions
from arcp.cli.display import amounts, job_info
from arcp.cli.display.output import Span
from arcp.cli.parsing.declarations import Option
from arcp.cli.reading import schemas
from arcp.client.job import Job
from arcp.errors import ARCPError, InvalidRequest
from arcp.values import JobInfo

_LONGEST_INPUT = 2000


@client_command(JOB, Option("--input", "only_input", help="Print only its input, as JSON."))
async def show(client: Client, job: str, only_input: bool) -> None:
    """Describe a job: its status, input, times, lease, spending, children and open questions."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job), history=False)
        if only_input:
            client.output.json(await found.input(Raw))
            return
        info, input, asked = await found.info(), await _input_if_readable(found), []
        if info.questions:
            asked = await open_questions(await session.subscribe(found.id), info.questions)
    if client.as_json:
        fields = job_info.fields(info) | {"questions": asked}
        client.output.json(fields if input is None else fields | {"input": input})
        return
    rows = [*_details(info), ("input", _shortened(input, info.id))]
    for one in asked:
        expected = schemas.summary(one.schema, one.schema)
        rows.append(("question", (f"{one.prompt} ({expected})  {one.request_id}", "yellow")))
        names = info.approvers.get(one.request_id, ())
        rows.append(("approvers", ", ".join(map(text.literal, names))))
    client.output.table(None, (((name, "dim"), value) for name, value in rows if value))


async def _input_if_readable(job: Job) -> Raw | None:
    """It may be kept from the caller, or not kept at all. `--input` says which."""
    try:
        return await job.input(Raw)
    except ARCPError:
        return None


def _shortened(input: Raw | None, id: str) -> str | None:
    shown = "null" if input is None else text.json(input)
    if len(shown) > _LONGEST_INPUT:
        return f"{shown[:_LONGEST_INPUT]}…\n(cut short; `arcp show {id} --input` has it all)"
    return None if shown == "null" else shown


def _details(job: JobInfo) -> Iterator[tuple[str, Span | str | None]]:
    yield "job", job.id
    yield "agent", job.agent
    yield "status", job_info.status(job)
    yield "waits for", _awaited(job)
    yield "error", (f"{job.error.code}: {job.error.message}", "red") if job.error else None
    yield "cancelled by", _canceller(job)
    yield "principal", text.literal(job.principal)
    yield "labels", "\n".join(job_info.labels(job))
    yield "rerun of", job.rerun_of
    yield "created", amounts.time(job.created_at)
    yield "start at", (amounts.coming if job_info.starts_later(job) else amounts.time)(job.start_at)
    yield "started", amounts.time(job.started_at)
    yield "finished", amounts.time(job.finished_at)
    yield "took", job_info.took(job)
    yield "attempt", str(job.attempt) if (job.attempt or 0) > 1 else None
    grants = [f"{name} {one}" for name, patterns in job.lease.items() for one in patterns]
    yield "lease", "\n".join(grants)
    yield "expires", amounts.time(job.expires_at)
    yield "spent", amounts.by_currency(job.spent)
    yield "budget used", amounts.by_currency(_used(job))
    yield "budget left", amounts.by_currency(job.budget)
    yield "parent", job.parent_id
    yield "children", "\n".join(job.children)
    yield "trace", job.trace_id


def _used(job: JobInfo) -> leases.Budget:
    """It includes what children have spent, or still hold."""
    try:
        granted = leases.parse_budget(job.lease.get(leases.BUDGET, ()))
    except InvalidRequest:  # Another runtime may spell amounts in its own way.
        return {}
    known = (name for name in job.budget if name in granted)
    return {name: leases.EXACT.subtract(granted[name], job.budget[name]) for name in known}


def _canceller(job: JobInfo) -> str | None:
    by = job.error.details.get("by") if job.error and job.status == "cancelled" else None
    return text.literal(by) if isinstance(by, str) else None


def _awaited(job: JobInfo) -> str | None:
    if job.message_schema is None:
        return job.waiting_for
    return f"{job.waiting_for} ({schemas.summary(job.message_schema, job.message_schema)})"

"""`arcp show`: one job in full."""

from collections.abc import Iterator

from arcp import lease as leases
from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id, open_questions
from arcp.cli.display import amounts, job_info
from arcp.cli.display.output import Span
from arcp.cli.reading import schemas
from arcp.errors import InvalidRequest
from arcp.values import JobInfo


@client_command(JOB)
async def show(client: Client, job: str) -> None:
    """Describe a job: its status, times, lease, budget, children and open questions."""
    async with client.connect() as session:
        id = await job_id(session, job)
        info = await (await session.subscribe(id, history=False)).info()
        asked = []
        if info.questions:
            asked = await open_questions(await session.subscribe(id), info.questions)
    if client.as_json:
        client.output.json(job_info.fields(info) | {"questions": asked})
        return
    rows = list(_details(info))
    for one in asked:
        expected = schemas.summary(one.schema, one.schema)
        rows.append(("question", (f"{one.prompt} ({expected})  {one.request_id}", "yellow")))
    client.output.table(None, (((name, "dim"), value) for name, value in rows if value))


def _details(job: JobInfo) -> Iterator[tuple[str, Span | str | None]]:
    yield "job", job.id
    yield "agent", job.agent
    yield "status", job_info.status(job)
    yield "waits for", _awaited(job)
    yield "error", (f"{job.error.code}: {job.error.message}", "red") if job.error else None
    yield "principal", job.principal
    yield "created", amounts.time(job.created_at)
    yield "started", amounts.time(job.started_at)
    yield "finished", amounts.time(job.finished_at)
    yield "took", job_info.took(job)
    yield "attempt", str(job.attempt) if (job.attempt or 0) > 1 else None
    grants = [f"{name} {one}" for name, patterns in job.lease.items() for one in patterns]
    yield "lease", "\n".join(grants)
    yield "expires", amounts.time(job.expires_at)
    yield "budget used", _money(_used(job))
    yield "budget left", _money(job.budget)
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


def _money(budget: leases.Budget) -> str:
    return ", ".join(f"{name} {amounts.money(amount)}" for name, amount in budget.items())


def _awaited(job: JobInfo) -> str | None:
    if job.message_schema is None:
        return job.waiting_for
    return f"{job.waiting_for} ({schemas.summary(job.message_schema, job.message_schema)})"

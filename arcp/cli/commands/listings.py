"""`arcp jobs` and `arcp show`."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Annotated, Any

import msgspec
import typer

from arcp.cli import exits, text
from arcp.cli.calling.arguments import JobArgument, complete_agent, job_id, newest
from arcp.cli.calling.client import Client, checked, command
from arcp.cli.calling.questions import open_questions
from arcp.cli.display.output import Span
from arcp.cli.reading import quantities, schemas
from arcp.values import LIVE, TERMINAL, JobInfo

_STYLES = {
    "running": "cyan",
    "input_required": "bold yellow",
    "success": "green",
    "error": "red",
    "timed_out": "red",
}


@command
async def jobs(
    client: Client,
    status: Annotated[
        list[str] | None,
        typer.Option(
            "--status",
            metavar="STATUS",
            help=f"Repeatable: {', '.join(LIVE + TERMINAL)}.",
            autocompletion=lambda: LIVE + TERMINAL,
        ),
    ] = None,
    agent: Annotated[
        str | None, typer.Option(metavar="NAME", help="Its jobs.", autocompletion=complete_agent)
    ] = None,
    since: Annotated[
        str | None, typer.Option(metavar="WHEN", help="Created in the last 2h, or after a time.")
    ] = None,
    limit: Annotated[
        int, typer.Option("--limit", "-n", min=0, metavar="N", help="At most so many; 0 for all.")
    ] = 50,
) -> None:
    """List jobs, the newest first."""
    after = checked(quantities.past_moment, since, "--since")
    statuses = re.findall(r"[^\s,]+", " ".join(status or ()).lower().replace("-", "_"))
    async with client.connect() as session:
        found = await newest(
            session, limit + 1 if limit else None, status=statuses, agent=agent, created_after=after
        )
    shown, output = found[: limit or None], client.output
    if client.as_json:
        output.json([_fields(job) for job in shown])
    elif shown:
        output.table(("JOB", "STATUS", "AGE", "TOOK", "AGENT"), map(_row, shown))
    else:
        output.note(("No jobs", "dim"))
    if len(shown) < len(found) and not client.as_json:
        output.note((f"These are the newest {limit}; --limit 0 lists all", "dim"))


@command
async def show(client: Client, job: JobArgument) -> None:
    """Describe a job: its status, times, lease, budget, children and open questions."""
    async with client.connect() as session:
        id = await job_id(session, job)
        info = await (await session.subscribe(id, history=False)).info()
        asked = []
        if info.questions:
            asked = await open_questions(await session.subscribe(id), info.questions)
    if client.as_json:
        client.output.json(_fields(info) | {"questions": asked})
        return
    rows = list(_details(info))
    for one in asked:
        expected = schemas.summary(one.schema, one.schema)
        rows.append(("question", (f"{one.prompt} ({expected})  {one.request_id}", "yellow")))
    client.output.table(None, (((name, "dim"), value) for name, value in rows if value))


def _fields(job: JobInfo) -> dict[str, Any]:
    return msgspec.structs.asdict(job) | {"error": job.error and exits.error_fields(job.error)}


def _row(job: JobInfo) -> tuple[Span | str, ...]:
    age = _between(job.created_at, None)
    return text.one_line(job.id), _status(job), age, _took(job), text.one_line(job.agent)


def _details(job: JobInfo) -> Iterator[tuple[str, Span | str | None]]:
    yield "job", job.id
    yield "agent", job.agent
    yield "status", _status(job)
    yield "error", (f"{job.error.code}: {job.error.message}", "red") if job.error else None
    yield "principal", job.principal
    yield "created", quantities.shown_time(job.created_at)
    yield "started", quantities.shown_time(job.started_at)
    yield "finished", quantities.shown_time(job.finished_at)
    yield "took", _took(job)
    yield "attempt", str(job.attempt) if (job.attempt or 0) > 1 else None
    yield "lease", "\n".join(f"{name} {one}" for name, all in job.lease.items() for one in all)
    yield "expires", quantities.shown_time(job.expires_at)
    yield "budget left", ", ".join(f"{name} {left}" for name, left in job.budget.items())
    yield "parent", job.parent_id
    yield "children", "\n".join(job.children)
    yield "trace", job.trace_id


def _status(job: JobInfo) -> Span:
    return text.one_line(job.status), _STYLES.get(job.status, "dim")


def _took(job: JobInfo) -> str:
    unknown = job.finished_at is None and job.status in TERMINAL
    return "" if unknown else _between(job.started_at, job.finished_at)


def _between(start: datetime | None, end: datetime | None) -> str:
    if start is None:
        return ""
    return quantities.shown_duration(((end or datetime.now(UTC)) - start).total_seconds())

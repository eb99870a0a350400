"""`arcp jobs`: the newest jobs, as a table."""

import re
from collections.abc import Sequence

import click

from arcp.cli import text
from arcp.cli.calling.arguments import (
    complete_agent,
    complete_among,
    complete_label,
    complete_principal,
)
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import newest
from arcp.cli.display import amounts, job_info
from arcp.cli.display.output import Span
from arcp.cli.parsing.declarations import Option
from arcp.cli.reading import quantities, requests
from arcp.cli.reading.quantities import from_flag
from arcp.values import LIVE, TERMINAL, JobInfo

_STATUSES = LIVE + TERMINAL


@client_command(
    Option(
        "--status",
        metavar="STATUS",
        multiple=True,
        help=f"Repeatable: {', '.join(_STATUSES)}.",
        shell_complete=complete_among(_STATUSES),
    ),
    Option("--agent", metavar="NAME", help="Its jobs.", shell_complete=complete_agent),
    Option(
        "--label",
        metavar="KEY=VALUE",
        multiple=True,
        help="Jobs with this label. Repeatable: all must match.",
        shell_complete=complete_label,
    ),
    Option("--principal", metavar="NAME", help="Its jobs.", shell_complete=complete_principal),
    Option("--roots", help="Leave out children."),
    Option("--since", metavar="WHEN", help="Created in the last 2h, or after a time."),
    Option(
        "--limit",
        "-n",
        metavar="N",
        type=click.IntRange(min=0),
        default=50,
        help="At most so many; 0 for all.",
    ),
)
async def jobs(
    client: Client,
    status: Sequence[str],
    agent: str | None,
    label: Sequence[str],
    principal: str | None,
    roots: bool,
    since: str | None,
    limit: int,
) -> None:
    """List jobs, the newest first."""
    after = from_flag(quantities.past_moment, since, "--since")
    statuses = re.findall(r"[^\s,]+", " ".join(status).lower().replace("-", "_"))
    labels = requests.read_labels(label)
    async with client.connect() as session:
        found = await newest(
            session,
            limit + 1 if limit else None,  # One more shows whether there are others.
            status=statuses,
            agent=agent,
            created_after=after,
            labels=labels,
            principal=principal,
            roots=roots,
        )
        caller = session.principal
    shown, output = found[: limit or None], client.output
    if client.as_json:
        output.json([job_info.fields(job) for job in shown])
    elif shown:
        has_others = len({caller, *(job.principal for job in shown)} - {None}) > 1
        rows = [_row(job, has_others) for job in shown]
        output.listing(rows, optional=("OWNER", "SPENT", "WAITS FOR", "LABELS"))
    else:
        output.note(("No jobs", "dim"))
    if len(shown) < len(found) and not client.as_json:
        output.note((f"These are the newest {limit}; --limit 0 lists all", "dim"))


def _row(job: JobInfo, with_owner: bool) -> dict[str, Span | str]:
    return {
        "JOB": text.one_line(job.id),
        "STATUS": job_info.status(job),
        "AGE": job_info.age(job),
        "TOOK": job_info.took(job),
        "AGENT": text.one_line(job.agent),
        "OWNER": text.literal(job.principal) if with_owner else "",
        "SPENT": amounts.by_currency(job.spent),
        "WAITS FOR": _awaited(job),
        "LABELS": ", ".join(job_info.labels(job)),
    }


def _awaited(job: JobInfo) -> str:
    if job_info.starts_later(job):
        return f"start at {amounts.time(job.start_at)}"
    awaited = text.one_line(job.waiting_for or "")
    if names := job_info.approvers(job):
        more = f" +{len(names) - 3}" if len(names) > 3 else ""
        awaited += f" ({', '.join(map(text.literal, names[:3]))}{more})"
    return awaited.strip()

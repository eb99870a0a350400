"""`arcp jobs`: the newest jobs, as a table."""

import re
from collections.abc import Sequence

import click

from arcp.cli import text
from arcp.cli.calling.arguments import complete_agent
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import newest
from arcp.cli.display import job_info
from arcp.cli.display.output import Span
from arcp.cli.parsing.declarations import Option
from arcp.cli.reading import quantities
from arcp.cli.reading.quantities import from_flag
from arcp.values import LIVE, TERMINAL, JobInfo

_STATUSES = LIVE + TERMINAL
_HEADINGS = ("JOB", "STATUS", "AGE", "TOOK", "AGENT", "WAITS FOR")


def _complete_status(context: click.Context, parameter: click.Parameter, begun: str) -> list[str]:
    return [status for status in _STATUSES if status.startswith(begun)]


@client_command(
    Option(
        "--status",
        metavar="STATUS",
        multiple=True,
        help=f"Repeatable: {', '.join(_STATUSES)}.",
        shell_complete=_complete_status,
    ),
    Option("--agent", metavar="NAME", help="Its jobs.", shell_complete=complete_agent),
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
    client: Client, status: Sequence[str], agent: str | None, since: str | None, limit: int
) -> None:
    """List jobs, the newest first."""
    after = from_flag(quantities.past_moment, since, "--since")
    statuses = re.findall(r"[^\s,]+", " ".join(status).lower().replace("-", "_"))
    async with client.connect() as session:
        # One more than the limit shows whether there are others.
        found = await newest(
            session, limit + 1 if limit else None, status=statuses, agent=agent, created_after=after
        )
    shown, output = found[: limit or None], client.output
    if client.as_json:
        output.json([job_info.fields(job) for job in shown])
    elif shown:
        columns = len(_HEADINGS) if any(job.waiting_for for job in shown) else -1
        output.table(_HEADINGS[:columns], (_row(job)[:columns] for job in shown))
    else:
        output.note(("No jobs", "dim"))
    if len(shown) < len(found) and not client.as_json:
        output.note((f"These are the newest {limit}; --limit 0 lists all", "dim"))


def _row(job: JobInfo) -> tuple[Span | str, ...]:
    return (
        text.one_line(job.id),
        job_info.status(job),
        job_info.age(job),
        job_info.took(job),
        text.one_line(job.agent),
        text.one_line(job.waiting_for or ""),
    )

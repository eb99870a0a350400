"""`arcp schedules`: what the runtime starts by itself, and when."""

from arcp.cli import text
from arcp.cli.calling.client import Client, client_command
from arcp.cli.display import amounts
from arcp.cli.display.output import Span
from arcp.values import ScheduleInfo


@client_command()
async def schedules(client: Client) -> None:
    """List the schedules, with their last and next runs."""
    async with client.connect() as session:
        found = await session.schedules()
    if client.as_json:
        client.output.json(found)
    elif found:
        client.output.listing(
            [_row(one) for one in found], optional=("LAST JOB", "STATUS", "PROBLEM")
        )
    else:
        client.output.note(("No schedules", "dim"))


def _row(schedule: ScheduleInfo) -> dict[str, Span | str]:
    problem = text.literal(schedule.last_problem)
    status = text.literal(schedule.last_job_status)
    return {
        "SCHEDULE": text.literal(schedule.name),
        "AGENT": text.literal(schedule.agent),
        "OWNER": text.literal(schedule.principal),
        "CRON": text.literal(f"{schedule.cron} {schedule.timezone}"),
        "NEXT": amounts.coming(schedule.next_at),
        "LAST": amounts.time(schedule.last_at) or ("never", "dim"),
        "LAST JOB": text.literal(schedule.last_job_id),
        "STATUS": (status, "red") if status in ("error", "timed_out") else status,
        "PROBLEM": problem and (problem, "red"),
    }

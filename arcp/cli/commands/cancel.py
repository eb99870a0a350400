"""`arcp cancel`: ending a job early."""

from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id
from arcp.cli.parsing.declarations import Option
from arcp.values import NO_REASON


@client_command(
    JOB,
    Option("--reason", metavar="TEXT", default=NO_REASON, help="For the job's record."),
)
async def cancel(client: Client, job: str, reason: str) -> None:
    """Cancel a job and its children."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job, own=True), history=False)
        await found.cancel(reason)
    if client.as_json:
        client.output.json({"id": found.id, "status": "cancelled"})
    else:
        client.output.note((f"Cancelled {found.id}", ""))

"""`arcp rerun`: a new job with the request of an earlier one."""

from typing import Any

from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id
from arcp.cli.calling.running import OPTIONS, Running
from arcp.cli.parsing.declarations import Option


@client_command(
    JOB,
    Option("--keep-steps", help="Take the values of the steps that had succeeded."),
    Option("--idempotency-key", metavar="KEY", help="A repeat gets the first rerun."),
    *OPTIONS,
)
async def rerun(
    client: Client, job: str, keep_steps: bool, idempotency_key: str | None, **options: Any
) -> None:
    """Run a job again, and print the new one's result. Ctrl-C cancels that."""
    running = Running(client, **options)
    async with client.connect() as session:
        earlier = await session.subscribe(await job_id(session, job, own=True), history=False)
        submit = earlier.rerun(keep_steps=keep_steps, idempotency_key=idempotency_key)
        await running.attend(session, await running.accepted(submit))

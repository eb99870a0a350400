"""`arcp send`: a message for a job's inbox."""

from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id
from arcp.cli.parsing.declarations import Argument, Option
from arcp.cli.reading import schemas


@client_command(
    JOB,
    Argument("value", help="Text, yes or no, or JSON, as the job needs."),
    Option("--text", "as_text", help="VALUE is plain text."),
)
async def send(client: Client, job: str, value: str, as_text: bool) -> None:
    """Send a job a message. One that it does not wait for yet is kept for it."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job, own=True), history=False)
        if as_text:
            await found.send(value)
        else:
            schema = (await found.info()).message_schema
            await found.send(schemas.value_of(value, schema, "the message"))
    if client.as_json:
        client.output.json({"id": found.id})
    else:
        client.output.note((f"Sent to {found.id}", ""))

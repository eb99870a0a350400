"""`arcp result`: waiting for a job that was started before."""

from pathlib import Path

from arcp.cli.calling.arguments import JOB, OUTPUT_FILE
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.following import Detail, Follower
from arcp.cli.calling.interviewer import Interviewer
from arcp.cli.calling.lookup import job_id
from arcp.cli.display.output import destination


@client_command(JOB, OUTPUT_FILE)
async def result(client: Client, job: str, file: Path | None) -> None:
    """Wait for a job, and print its result. Ctrl-C leaves the job running."""
    path, output = destination(file), client.output
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job))
        client.interruption = f"interrupted; {found.id} is not cancelled"
        interviewer = Interviewer(session, found, output)
        await Follower(found, output, interviewer, Detail.PROGRESS).deliver(path)

"""`arcp answer`: answering a job that waits for input."""

from arcp.cli import text
from arcp.cli.calling.arguments import JOB
from arcp.cli.calling.client import Client, client_command
from arcp.cli.calling.lookup import job_id, open_questions
from arcp.cli.display import job_info
from arcp.cli.exits import Failure
from arcp.cli.parsing.declarations import Argument, Option
from arcp.cli.reading import schemas
from arcp.client.job import Job
from arcp.errors import PermissionDenied
from arcp.events import Answered, InputRequired
from arcp.values import JobInfo


@client_command(
    JOB,
    Argument("value", help="Text, yes or no, or JSON, as the question needs."),
    Option("--question", metavar="ID", help="Which one, so that no other gets the answer."),
)
async def answer(client: Client, job: str, value: str, question: str | None) -> None:
    """Answer a job's question."""
    async with client.connect() as session:
        found = await session.subscribe(await job_id(session, job))
        info = await found.info()
        asked = await open_questions(found, info.questions)
        if not asked:
            whose = " for you" if info.status == "input_required" else ""
            raise Failure(f"{found.id} has no open question{whose}; its status is {info.status}")
        if question is None:
            chosen = _meant(asked, info, session.principal)
        else:
            chosen = [one for one in asked if one.request_id == question]
        if len(chosen) != 1:
            listed = "; ".join(
                f"{one.request_id} {text.json(one.prompt)}" for one in chosen or asked
            )
            raise Failure(f"choose with --question one of: {listed}")
        if question is None and (taken := await _just_taken(found, chosen[0], session.principal)):
            raise Failure(
                f"{text.literal(taken.by or 'someone')} has answered the question before this one. "
                f"To answer {text.json(chosen[0].prompt)}, add --question {chosen[0].request_id}"
            )
        await found.answer(chosen[0].request_id, schemas.value_of(value, chosen[0].schema))
    if client.as_json:
        client.output.json({"id": found.id, "request_id": chosen[0].request_id})
    else:
        client.output.note((f"Answered: {text.one_line(chosen[0].prompt)}", ""))


async def _just_taken(job: Job, meant: InputRequired, caller: str | None) -> Answered | None:
    """Another's answer to the caller's last question, which the caller may still have in mind."""
    own: set[str] = set()
    latest = None
    async for event in job.events():
        if isinstance(event, InputRequired) and event.request_id == meant.request_id:
            break
        if isinstance(event, InputRequired) and (not event.approvers or caller in event.approvers):
            own.add(event.request_id)
        elif isinstance(event, Answered) and event.request_id in own:
            latest = event
    return latest if latest is not None and latest.by != caller else None


def _meant(asked: list[InputRequired], job: JobInfo, caller: str | None) -> list[InputRequired]:
    """The questions that are the caller's to answer."""
    named = [one for one in asked if caller in job.approvers.get(one.request_id, ())]
    unnamed = [one for one in asked if one.request_id not in job.approvers]
    if named and caller != job.principal:
        return named
    if not (named or unnamed):
        names = text.alternatives(job_info.approvers(job))
        raise PermissionDenied(f"{job.id} waits for an answer from {names}, not from {caller}")
    return named + unnamed

"""Where a message to a task goes. One that names no question must not answer an unseen one."""

import hashlib
from contextlib import suppress
from typing import NamedTuple

import msgspec
from a2a.types import Message

from arcp import events
from arcp.errors import InvalidRequest
from arcp.runtime.doors.a2a import excerpts, statuses
from arcp.runtime.doors.a2a.bodies import INBOX, QUESTION_ID
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.rules import access
from arcp.store.rows import JobRow

_LATE = "!"  # It begins the stored destination of a late message, and the reason follows.
_DROPPED = "has timed out or was withdrawn"


class Destination(NamedTuple):
    question_id: str  # It is empty for the inbox.
    is_retry: bool


class _Missed(NamedTuple):
    key: str  # Something is stored under it once the caller is past this news.
    news: str


def digest(*scope: object) -> str:
    return hashlib.sha256(msgspec.json.encode(scope)).hexdigest()[:32]


async def find(call: Call, job: JobRow, message: Message, key: str) -> Destination:
    """`job` was read first, so it cannot show the effect of a message that has no destination."""
    named, earlier = _named_in(message), await call.service.control.destination(job, key)
    if named is not None:
        if earlier is None and _may_go_to(call, job, named):
            with suppress(InvalidRequest):  # A short answer is taken even past `stored_bytes`.
                await call.service.control.fix_destination(job, key, named)
                await _pass(call, job, await _untold(call, job, await _missed(call, job)))
        return Destination(named, named == earlier)
    found = await _choose(call, job, key) if earlier is None else earlier
    if found.startswith(_LATE):
        raise await _refusal(call, job, found.removeprefix(_LATE))
    return Destination(found, earlier is not None)


def _named_in(message: Message) -> str | None:
    marks = message.metadata.fields
    if QUESTION_ID in marks:
        if not (named := marks[QUESTION_ID].string_value) or not named.isprintable():
            raise InvalidRequest(f"the metadata's {QUESTION_ID} is the id of a question")
        return str(named)
    return "" if INBOX in marks and marks[INBOX].bool_value else None


def _may_go_to(call: Call, job: JobRow, question_id: str) -> bool:
    if question_id:
        return question_id in access.answerable(call.caller, job)
    return access.owns(call.caller, job) and not job.ended


async def _choose(call: Call, job: JobRow, key: str) -> str:
    fix, missed = call.service.control.fix_destination, await _missed(call, job)
    chosen = next(iter(access.answerable(call.caller, job)), "")
    untold, may_go = await _untold(call, job, missed), _may_go_to(call, job, chosen)
    if untold or (missed and not may_go):
        late = _LATE + "; ".join(one.news for one in untold or missed)
        if job.ended:
            return late
        found = await fix(job, key, late)  # This comes first, or a retry could pass as told.
        await _pass(call, job, untold)
        return found
    others = statuses.open_questions(call, job)
    if others and not chosen and not statuses.awaits_message(job):
        return others[0]  # The service refuses it, and says who may answer.
    return await fix(job, key, chosen) if may_go else ""


async def _missed(call: Call, job: JobRow) -> list[_Missed]:
    """The latest of the caller's questions that have closed without it, since its last answer."""
    name, for_owner = call.caller.name, access.answers_for_owner(call.caller, job)
    if not (for_owner or access.is_approver(call.caller, job)):
        return []
    asked: dict[str, str] = {}
    missed: list[_Missed] = []
    kinds = [excerpts.QUESTION, excerpts.ANSWER, excerpts.WITHDRAWAL]
    async for page in excerpts.pages(call, job, kinds, job.log_length):
        for at, event in page:
            if isinstance(event, events.InputRequired):
                if name in event.approvers if event.approvers else for_owner:
                    asked[event.request_id] = f"the question {event.prompt[:200]!r}"
            elif isinstance(event, events.Answered | events.Withdrawn):
                by = event.by if isinstance(event, events.Answered) else None
                if (question := asked.pop(event.request_id, None)) and by != name:
                    fate = f"was already answered by {by}" if by else _DROPPED
                    missed = [_Missed(digest(name, at), f"{question} {fate}")]
                elif by == name:
                    missed = []
    # A job that is not durable drops a question without an event, unless it names approvers.
    if dropped := [id for id in asked if id not in (job.state.questions or ())]:
        missed.append(_Missed(digest(name, dropped), f"{asked[dropped[-1]]} {_DROPPED}"))
    return missed


async def _untold(call: Call, job: JobRow, missed: list[_Missed]) -> list[_Missed]:
    return [one for one in missed if await call.service.control.destination(job, one.key) is None]


async def _pass(call: Call, job: JobRow, missed: list[_Missed]) -> None:
    for one in missed:
        await call.service.control.fix_destination(job, one.key, "")


async def _refusal(call: Call, job: JobRow, news: str) -> InvalidRequest:
    now, mine = "You have no open question.", access.answerable(call.caller, job)
    if job.ended:
        now = f"The task has ended as {job.status}."
    elif mine and (question := await excerpts.question(call, job, mine[0])):
        now = (
            f"The open question is {question.prompt[:2000]!r}, with the {QUESTION_ID} "
            f"{question.request_id}. To answer it, send a message with a new messageId."
        )
    elif access.owns(call.caller, job):
        now += " To reach the task's inbox, send a message with a new messageId."
    return InvalidRequest(
        f"the message is not taken: {news}. {now}", details={"status": job.status}
    )

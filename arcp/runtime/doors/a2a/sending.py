"""A caller's message: it starts a job, answers a question or goes to an inbox, and only once."""

import hashlib
import re

import msgspec
from a2a.types import Message
from a2a.utils.errors import UnsupportedOperationError
from msgspec import Raw

from arcp.errors import ARCPError, DuplicateKey, InvalidRequest
from arcp.runtime.doors.a2a import excerpts, inputs, statuses
from arcp.runtime.doors.a2a.bodies import INBOX, QUESTION_ID, Content
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.doors.a2a.refusals import as_a2a
from arcp.runtime.rules import access
from arcp.store.rows import JobRow
from arcp.wire import messages as m

_ARTIFACT_ID = re.compile(rb"art_[0-9A-Z]{26}")


async def deliver(call: Call, message: Message) -> tuple[JobRow, int]:
    """The job as it was before the message, and the position after which its effects begin."""
    content, call.content = call.content, Content()  # A stream must not keep it alive.
    if not message.task_id:
        return await _start(call, message, content), 0
    job = await call.job(message.task_id)
    if message.context_id not in ("", statuses.context_of(job)):
        raise InvalidRequest(f"task {job.id} has another contextId: {statuses.context_of(job)}")
    try:
        await _continue(call, job, message, content)
    except InvalidRequest as error:
        if error.details.get("status") in statuses.ENDS:
            raise as_a2a(error, UnsupportedOperationError) from None
        raise
    return job, job.log_length


def _digest(*scope: str) -> str:
    return hashlib.sha256(msgspec.json.encode(scope)).hexdigest()[:32]


async def _start(call: Call, message: Message, content: Content) -> JobRow:
    offer = call.service.descriptions.offer(call.caller, call.agent)
    key = _digest(call.caller.principal.name, call.agent, message.context_id, message.message_id)
    headers = call.visit.request.headers
    request = m.Submit(
        call.agent,
        idempotency_key=f"a2a:{key}",
        labels={statuses.CONTEXT: message.context_id or f"ctx_{key}"},
        tracestate=headers.get("tracestate"),
        for_needs=True,
    )
    kinds, is_blank = inputs.kinds_of(offer.input_schema), inputs.is_blank(content)
    reading = inputs.Reading(call.desk, offer.input_schema or inputs.TEXT, "the agent")
    # A message needs a part, so an agent that takes no input gets the text in its inbox.
    converses = kinds == {"null"} and not is_blank and not content.data
    if converses:
        opening = await inputs.Reading(call.desk, inputs.TEXT, "the agent").value_of(content)
    try:
        if not converses and not (is_blank and "null" in kinds):
            request.input = await reading.value_of(content)
        job = await call.desk.submit(request, headers.get("traceparent"))
    except ARCPError as error:
        if not error.retryable:  # Otherwise the job may have been stored.
            await reading.discard()
        if not isinstance(error, DuplicateKey):
            raise
        job = await call.job(error.details["job_id"])
        if not (reading.uploads and await _differs_only_in_ids(call, job, request.input)):
            problem = f"this messageId has started task {job.id} with other content"
            raise DuplicateKey(problem) from None
    if converses:
        try:
            await call.desk.send(job.id, f"a2a:{key}", opening)
        except InvalidRequest as error:
            if error.retryable:
                raise
            # The job has begun, and its caller must learn of it. Its status says what it takes.
    return job


async def _differs_only_in_ids(call: Call, job: JobRow, input: Raw) -> bool:
    """A retry stores its files again, under new ids but with the same hashes."""
    first = await call.service.inputs.read(call.caller, job.id)
    again = bytes(memoryview(input)[: len(first.data)])
    is_alike = _ARTIFACT_ID.sub(b"", first.data) == _ARTIFACT_ID.sub(b"", again)
    return is_alike and first.size == len(input)


async def _continue(call: Call, job: JobRow, message: Message, content: Content) -> None:
    key = _digest(call.caller.principal.name, job.id, message.message_id)
    if question_id := await _destination(call, job, message, key):
        question = await excerpts.question(call, job, question_id)
        reading = inputs.Reading(call.desk, question.schema if question else None, "the question")
    else:
        access.require_owner(call.caller, job, "send to")
        reading = inputs.Reading(call.desk, job.state.message_schema or inputs.TEXT, "the job")
    try:
        value = await reading.value_of(content)
        if question_id:
            await call.desk.answer(job.id, question_id, value)
        else:
            await call.desk.send(job.id, f"a2a:{key}", value)
    except ARCPError as error:
        if not error.retryable:
            await reading.discard()
        raise


async def _destination(call: Call, job: JobRow, message: Message, key: str) -> str:
    """A question's id, or an empty text for the inbox.

    `job` was read first, so it cannot show the effect of a message with no stored destination.
    """
    marks = message.metadata.fields
    if QUESTION_ID in marks:
        if not (named := marks[QUESTION_ID].string_value) or not named.isprintable():
            raise InvalidRequest(f"the metadata's {QUESTION_ID} is the id of a question")
        return str(named)
    if INBOX in marks and marks[INBOX].bool_value:
        return ""
    if (earlier := await call.service.control.destination(job, key)) is not None:
        return earlier
    if mine := access.answerable(call.caller, job):
        return await call.service.control.fix_destination(job, key, mine[0])
    if (others := statuses.open_questions(call, job)) and not statuses.awaits_message(job):
        return others[0]  # The service refuses it, and says who may answer.
    if job.ended or not access.owns(call.caller, job):
        return ""
    return await call.service.control.fix_destination(job, key, "")

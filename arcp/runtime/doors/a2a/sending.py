"""A caller's message: it starts a job, answers a question or goes to an inbox, and only once."""

import asyncio
import re
from contextlib import suppress

from a2a.types import ContentTypeNotSupportedError, Message
from a2a.utils.errors import UnsupportedOperationError
from msgspec import Raw

from arcp.errors import ARCPError, DuplicateKey, InternalError, InvalidRequest
from arcp.runtime.doors.a2a import destinations, excerpts, inputs, statuses, updates
from arcp.runtime.doors.a2a.bodies import Content
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.doors.a2a.destinations import digest
from arcp.runtime.doors.a2a.refusals import as_a2a, invalid
from arcp.runtime.rules import access
from arcp.store.rows import JobRow
from arcp.wire import messages as m

LONGEST_WAIT = 2.0  # The official client's default timeout for a read is 5 seconds.

_ARTIFACT_ID = re.compile(rb"art_[0-9A-Z]{26}")


async def deliver(call: Call, message: Message) -> tuple[JobRow, int]:
    """The job as it was before the message, and the position after which its effects begin."""
    content, call.content = call.content, Content()  # A stream must not keep it alive.
    if not message.task_id:
        return await _start(call, message.message_id, message.context_id, content), 0
    job = await call.job(message.task_id)
    if message.context_id not in ("", statuses.context_of(job)):
        raise InvalidRequest(f"task {job.id} has another contextId: {statuses.context_of(job)}")
    opening = _opening_key(call, message.message_id, statuses.context_of(job))
    if job.idempotency_key == f"a2a:{opening}":
        job = await _start(call, message.message_id, statuses.context_of(job), content)
        return job, job.log_length
    try:
        await _continue(call, job, message, content)
    except InvalidRequest as error:
        if error.details.get("status") in statuses.ENDS:
            raise as_a2a(error, UnsupportedOperationError) from None
        raise
    return job, job.log_length


def _opening_key(call: Call, message_id: str, context: str) -> str:
    """A retry may come with the `contextId` that its first try was given."""
    name = call.caller.principal.name
    bare = digest(name, call.agent, "", message_id)
    return bare if context == f"ctx_{bare}" else digest(name, call.agent, context, message_id)


async def _start(call: Call, message_id: str, context: str, content: Content) -> JobRow:
    offer = call.service.descriptions.offer(call.caller, call.agent)
    key = _opening_key(call, message_id, context)
    headers = call.visit.request.headers
    request = m.Submit(
        call.agent,
        idempotency_key=f"a2a:{key}",
        labels={statuses.CONTEXT: context or f"ctx_{key}"},
        tracestate=headers.get("tracestate"),
        for_needs=True,
    )
    kinds, is_blank = inputs.kinds_of(offer.input_schema), inputs.is_blank(content)
    reading = inputs.Reading(call.desk, offer.input_schema or inputs.TEXT, "the agent")
    # A message needs a part, so an agent that takes no input gets it in its inbox.
    converses = kinds == {"null"} and not is_blank and content.data != [m.NULL]
    reading.check(content)
    try:
        if not converses and not (is_blank and "null" in kinds and "string" not in kinds):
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
    if converses and not await call.service.control.has_message(job, f"a2a:{key}"):
        await _open_chat(call, job, key, content)
    return job


async def _open_chat(call: Call, job: JobRow, key: str, content: Content) -> None:
    """Only a job that waits in `receive` can say how to read the message, or refuse it."""
    with suppress(TimeoutError, InternalError):  # A node that stops may still store the message.
        async with asyncio.timeout(LONGEST_WAIT):
            await updates.settled(call, job.id)
    begun = f"task {job.id} has begun, but without this message, so send it another: "
    try:
        await _put(call, await call.job(job.id), "", key, content)
    except ContentTypeNotSupportedError as error:
        raise invalid(ContentTypeNotSupportedError, begun + error.message) from None
    except InvalidRequest as error:
        if error.retryable:
            raise
        if error.details.get("status") not in statuses.ENDS:  # An agent need not receive at all.
            raise InvalidRequest(begun + error.message) from None


async def _differs_only_in_ids(call: Call, job: JobRow, input: Raw) -> bool:
    """A retry stores its files again, under new ids but with the same hashes."""
    first = await call.service.inputs.read(call.caller, job.id)
    again = bytes(memoryview(input)[: len(first.data)])
    is_alike = _ARTIFACT_ID.sub(b"", first.data) == _ARTIFACT_ID.sub(b"", again)
    return is_alike and first.size == len(input)


async def _continue(call: Call, job: JobRow, message: Message, content: Content) -> None:
    key = digest(call.caller.principal.name, job.id, message.message_id)
    question_id, is_retry = await destinations.find(call, job, message, key)

    async def is_taken() -> bool:
        """A retry's bytes may differ, in the order of its keys or in the ids of its files."""
        if question_id:
            return is_retry and await call.service.control.has_answer(job, question_id, call.caller)
        return await call.service.control.has_message(job, f"a2a:{key}")

    try:
        if not await is_taken():
            await _put(call, job, question_id, key, content)
    except InvalidRequest:
        if not await is_taken():  # The first try may have been on its way.
            raise


async def _put(call: Call, job: JobRow, question_id: str, key: str, content: Content) -> None:
    if question_id:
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

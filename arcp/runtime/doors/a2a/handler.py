"""A2A's operations over the service, as the SDK calls them."""

from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import Any, NoReturn

from a2a import types
from a2a.server.context import ServerCallContext
from a2a.server.events import Event
from a2a.server.request_handlers import RequestHandler
from a2a.utils import errors
from a2a.utils.proto_utils import validate_proto_required_fields
from a2a.utils.task import validate_history_length, validate_page_size

from arcp.errors import InvalidRequest
from arcp.runtime.doors.a2a import listing, sending, statuses, tasks, updates
from arcp.runtime.doors.a2a.call import Call, current
from arcp.runtime.doors.a2a.refusals import as_a2a, invalid, translating
from arcp.store.rows import JobRow

_ROOM_IN_A_STREAM = 64 * 1024  # The SDK keeps a stream's first event until its last.


class Handler(RequestHandler):
    async def on_message_send(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> types.Task:
        call, terms = current.get(), params.configuration
        with translating():
            job, _ = await _deliver(call, params)
            if terms.return_immediately:
                return await _task(call, await call.job(job.id), terms)
            with call.visit.ending_with_caller():
                return await _task(call, await updates.settled(call, job.id), terms)

    def on_message_send_stream(
        self, params: types.SendMessageRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        return _closed_at_last(_send_and_follow(current.get(), params))

    def on_subscribe_to_task(
        self, params: types.SubscribeToTaskRequest, context: ServerCallContext
    ) -> AsyncGenerator[Event, None]:
        return _closed_at_last(_subscribe(current.get(), params))

    async def on_get_task(
        self, params: types.GetTaskRequest, context: ServerCallContext
    ) -> types.Task:
        validate_proto_required_fields(params)
        validate_history_length(params)
        call = current.get()
        with translating():
            return await _task(call, await call.job(params.id), params)

    async def on_list_tasks(
        self, params: types.ListTasksRequest, context: ServerCallContext
    ) -> types.ListTasksResponse:
        validate_history_length(params)
        if params.HasField("page_size"):
            validate_page_size(params.page_size)
        call = current.get()
        with translating():
            async with call.desk.turn_to_read():
                return await listing.page_of(call, params)

    async def on_cancel_task(
        self, params: types.CancelTaskRequest, context: ServerCallContext
    ) -> types.Task:
        validate_proto_required_fields(params)
        call = current.get()
        with translating():
            try:
                await call.desk.cancel((await call.job(params.id)).id)
            except InvalidRequest as error:
                raise as_a2a(error, errors.TaskNotCancelableError) from None
            return await _task(call, await call.job(params.id), types.GetTaskRequest())

    async def on_get_extended_agent_card(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise invalid(errors.UnsupportedOperationError, "the agent has only its one card")

    async def _refuse_push(self, params: Any, context: ServerCallContext) -> NoReturn:
        raise _no_push()

    on_create_task_push_notification_config = _refuse_push
    on_get_task_push_notification_config = _refuse_push
    on_list_task_push_notification_configs = _refuse_push
    on_delete_task_push_notification_config = _refuse_push


def _no_push() -> Exception:
    problem = "push notifications are not supported; subscribe to the task"
    return invalid(errors.PushNotificationNotSupportedError, problem)


def _closed_at_last(stream: AsyncGenerator[Event, None]) -> AsyncGenerator[Event, None]:
    """The SDK would leave an unfinished stream, and its hold on the log, to the collector."""
    current.get().cleanups.push_async_callback(stream.aclose)
    return stream


async def _deliver(call: Call, params: types.SendMessageRequest) -> tuple[JobRow, int]:
    validate_proto_required_fields(params)
    validate_history_length(params.configuration)
    if params.configuration.HasField("task_push_notification_config"):
        raise _no_push()
    return await sending.deliver(call, params.message)


async def _task(
    call: Call,
    job: JobRow,
    terms: types.GetTaskRequest | types.SendMessageConfiguration,
    room: int = tasks.ROOM,
) -> types.Task:
    history = terms.history_length if terms.HasField("history_length") else tasks.LONGEST_HISTORY
    async with call.desk.turn_to_read():
        return await tasks.task_of(call, job, history, room)


async def _send_and_follow(
    call: Call, params: types.SendMessageRequest
) -> AsyncGenerator[Event, None]:
    with translating():
        job, position = await _deliver(call, params)
        if not params.message.task_id:
            first = types.Task(id=job.id, context_id=statuses.context_of(job))
            first.status.CopyFrom(statuses.status(statuses.SUBMITTED, job.created_at))
        elif job.ended:
            yield await _task(call, job, params.configuration)
            return
        else:  # All that the message leads to comes as updates.
            first = await _task(call, job, params.configuration, _ROOM_IN_A_STREAM)
            first.status.state = statuses.WORKING
            first.status.ClearField("message")
        yield first
        following = updates.Updates(call, job, first).after(position, past_input=False)
        async with aclosing(following):
            async for update in following:
                yield update


async def _subscribe(
    call: Call, params: types.SubscribeToTaskRequest
) -> AsyncGenerator[Event, None]:
    validate_proto_required_fields(params)
    with translating():
        if (job := await call.job(params.id)).ended:
            problem = f"task {job.id} has ended as {job.status}; get the task to read it"
            raise invalid(errors.UnsupportedOperationError, problem)
        yield (first := await _task(call, job, types.GetTaskRequest(), _ROOM_IN_A_STREAM))
        following = updates.Updates(call, job, first).after(job.log_length, past_input=True)
        async with aclosing(following):
            async for update in following:
                yield update

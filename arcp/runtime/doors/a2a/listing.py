"""A page of an agent's tasks, newest first."""

from a2a.types import ListTasksRequest, ListTasksResponse, Task, TaskState

from arcp.errors import InvalidRequest
from arcp.runtime.doors.a2a import statuses, tasks
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.service.directory import cursor_after
from arcp.store.rows import JobRow
from arcp.values import LIVE
from arcp.wire import messages as m

DEFAULT_SIZE = 50

_MOST_SEARCHES = 10  # Some filters are applied here, and so a page may be short.
_MOST_MESSAGES = 200
_ROOM_OF_A_TASK = 64 * 1024
_ROOM_OF_A_PAGE = 64 * 1024  # The SDK encodes a page in one call, and an item takes a few bytes.


async def page_of(call: Call, request: ListTasksRequest) -> ListTasksResponse:
    """Call it in a turn to read. A token holds the count so far, and the directory's cursor."""
    count, _, cursor = (request.page_token or "0").partition(":")
    if not (count.isascii() and count.isdecimal() and len(count) < 10) or (
        request.page_token and not cursor
    ):
        raise InvalidRequest("the pageToken is not one that this runtime gave out")
    size = request.page_size or DEFAULT_SIZE
    wanted = m.JobFilter(agent=call.agent)
    if request.context_id:
        wanted.labels = {statuses.CONTEXT: request.context_id}
    if request.status:
        ends = [status for status, state in statuses.ENDS.items() if state == request.status]
        wanted.status = ends or list(LIVE)
    found: list[Task] = []
    room, messages = _ROOM_OF_A_PAGE, 0
    for _ in range(_MOST_SEARCHES):
        page = await call.service.directory.search(call.caller, wanted, limit=size, cursor=cursor)
        cursor = page.next_cursor or ""
        for job in page.jobs:
            if (task := await _if_wanted(call, job, request)) is not None:
                found.append(task)
                room -= task.ByteSize()
                messages += len(task.history) + len(task.artifacts)
            if len(found) == size or room < 0 or messages > _MOST_MESSAGES:
                return _reply(
                    found, int(count), cursor if job is page.jobs[-1] else cursor_after(job)
                )
        if not cursor:
            break
    return _reply(found, int(count), cursor)


async def _if_wanted(call: Call, job: JobRow, request: ListTasksRequest) -> Task | None:
    if request.status not in (TaskState.TASK_STATE_UNSPECIFIED, statuses.state_of(call, job)):
        return None
    room = _ROOM_OF_A_TASK if request.include_artifacts else None
    task = await tasks.task_of(call, job, request.history_length, room)
    since = request.status_timestamp_after.ToNanoseconds()
    return task if task.status.timestamp.ToNanoseconds() >= since else None


def _reply(found: list[Task], before: int, cursor: str) -> ListTasksResponse:
    """To count all would take a scan, so the total is exact only on the last page."""
    count = before + len(found)
    token = f"{count}:{cursor}" if cursor else ""
    total = count + bool(cursor)
    return ListTasksResponse(
        tasks=found, next_page_token=token, page_size=len(found), total_size=total
    )

"""A job's row as a task's status."""

from datetime import UTC, datetime
from itertools import chain

from a2a.types import Message, Part, Role, TaskState, TaskStatus

from arcp import events
from arcp.errors import JobNotFound
from arcp.runtime.doors.a2a import excerpts, outputs
from arcp.runtime.doors.a2a.bodies import QUESTION_ID
from arcp.runtime.doors.a2a.call import Call
from arcp.runtime.rules import access, visibility
from arcp.store.rows import JobRow
from arcp.wire import failures
from arcp.wire import messages as m

CONTEXT = "a2a.context"  # This label holds the task's `contextId`.
ENDS = {
    "success": TaskState.TASK_STATE_COMPLETED,
    "error": TaskState.TASK_STATE_FAILED,
    "timed_out": TaskState.TASK_STATE_FAILED,
    "cancelled": TaskState.TASK_STATE_CANCELED,
}
SUBMITTED, WORKING = TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING
INPUT_REQUIRED = TaskState.TASK_STATE_INPUT_REQUIRED
AUTH_REQUIRED = TaskState.TASK_STATE_AUTH_REQUIRED

_LATEST_LINES = 20


def context_of(job: JobRow) -> str:
    """A job that came by another way is its own context."""
    return (job.spec.labels or {}).get(CONTEXT) or job.id


def awaits_message(job: JobRow) -> bool:
    return "message" in (job.state.waiting or ()) and not job.state.unread


def live_children(call: Call, job: JobRow) -> list[str]:
    """Those that the row has, which are the latest, if the caller may know of them."""
    if access.require_sight(call.caller, job) < visibility.Sight.LOG:
        return []
    return [id for id, has_ended in (job.state.children or {}).items() if not has_ended]


def open_questions(call: Call, job: JobRow) -> list[str]:
    """Those that the caller sees, oldest first."""
    if job.status != "input_required":
        return []
    seen = m.JobSummary(job.id, questions=job.state.questions, approvers=job.state.approvers)
    if (sight := access.require_sight(call.caller, job)) < visibility.Sight.LOG:
        visibility.narrow_summary(seen, sight, call.caller.principal.name)
    return seen.questions or []


def state_of(call: Call, job: JobRow) -> TaskState:
    """A job that waits only for other approvers must not invite its caller to answer."""
    if job.ended:
        return ENDS[job.status]
    if access.answerable(call.caller, job) or awaits_message(job):
        return INPUT_REQUIRED
    if job.status == "input_required":
        are_named = set(job.state.questions or ()) <= set(job.state.approvers or ())
        return AUTH_REQUIRED if are_named else INPUT_REQUIRED
    return SUBMITTED if job.state.started_at is None else WORKING


def said(job: JobRow, mark: object, *parts: Part, role: Role = Role.ROLE_AGENT) -> Message:
    """`mark` tells it from the task's other messages."""
    ids = {"message_id": f"{job.id}:{mark}", "task_id": job.id, "context_id": context_of(job)}
    return Message(role=role, parts=parts, **ids)


def status(state: TaskState, time: datetime | float, message: Message | None = None) -> TaskStatus:
    made = TaskStatus(state=state, message=message)
    moment = time if isinstance(time, datetime) else datetime.fromtimestamp(time, UTC)
    made.timestamp.FromDatetime(moment)
    return made


def working(job: JobRow, position: int, event: events.Progress | events.Status) -> TaskStatus:
    data: dict[str, object]
    if isinstance(event, events.Status):
        text, data = event.message or event.phase, {"phase": event.phase}
    else:
        amount = f"{event.current}" + ("" if event.total is None else f" of {event.total}")
        text = event.message or f"{amount} {event.units or ''}".strip()
        given = {"current": event.current, "total": event.total, "units": event.units}
        data = {name: value for name, value in given.items() if value is not None}
    message = said(job, position, Part(text=text), outputs.part_for(data))
    return status(WORKING, event.ts or job.created_at, message)


def asked(job: JobRow, question: events.InputRequired, **more: object) -> Message:
    given = {"schema": question.schema, "approvers": question.approvers, **more}
    data = {QUESTION_ID: question.request_id} | {k: it for k, it in given.items() if it}
    return said(job, question.request_id, Part(text=question.prompt), outputs.part_for(data))


def ended(job: JobRow, end: m.JobEnd) -> TaskStatus:
    """A success has a code too, for a caller who may not see the result."""
    message = None
    if end.code is not None:
        error = failures.to_error(end)
        data = {"code": error.code, "retryable": error.retryable, "details": error.details}
        message = said(job, "end", Part(text=error.message), outputs.part_for(data))
    time = datetime.fromisoformat(end.completed_at) if end.completed_at else job.created_at
    return status(ENDS[end.final_status or job.status], time, message)


async def status_of(call: Call, job: JobRow) -> TaskStatus:
    if job.ended:
        return ended(job, await excerpts.end_of(call, job))
    state, mine = state_of(call, job), access.answerable(call.caller, job)
    ids = [] if awaits_message(job) and not mine else open_questions(call, job)
    if ids and (question := await excerpts.question(call, job, next(chain(mine, ids)))):
        others = [id for id in ids if id != question.request_id]
        message = asked(job, question, otherQuestionIds=others)
        if question.approvers and not mine:
            waits = f"The task waits for {' or '.join(question.approvers)} to answer: "
            message.parts[0].text = waits + question.prompt
        return status(state, question.ts or job.created_at, message)
    time: datetime | float = job.state.started_at or job.created_at
    progress = None
    for position, event in await excerpts.latest(call, job, ["progress", "status"], 1):
        if state == WORKING and isinstance(event, events.Progress | events.Status):
            progress = working(job, position, event)
        time = event.ts or time
    if state in (SUBMITTED, WORKING):
        return await _with_child(call, job, progress or status(state, time))
    if not awaits_message(job):
        return status(state, time, said(job, "wait", Part(text="The task waits for others.")))
    parts = [Part(text="The task waits for a message.")]
    if access.require_sight(call.caller, job) >= visibility.Sight.LOG:
        parts.append(outputs.part_for({"schema": job.state.message_schema or {}}))
        parts[0].text += await _last_refusal(call, job)
    return status(state, time, said(job, f"wait{job.state.messages}", *parts))


async def _with_child(call: Call, job: JobRow, plain: TaskStatus) -> TaskStatus:
    """A child's question does not show in its parent's row, so the caller is told where to look."""
    if not (children := live_children(call, job)):
        return plain
    try:
        child = await call.service.directory.find(call.caller, children[0])
    except JobNotFound:  # It is noted before it is stored.
        return plain
    # Only a job that can run again notes that it waits for a child.
    waits = "waits" if "child" in (job.state.waiting or ()) else "may be waiting"
    text = f"The task {waits} for its child, task {child.id} of the agent {child.agent}."
    data = {"childTaskId": child.id, "agent": child.agent, "otherChildTaskIds": children[1:]}
    parts = [*plain.message.parts, Part(text=text), outputs.part_for(data)]
    mark = f"{child.id}+{len(children)}{plain.message.message_id.removeprefix(job.id)}"
    plain.message.CopyFrom(said(job, mark, *parts))
    return plain


async def _last_refusal(call: Call, job: JobRow) -> str:
    """A message that came before its `receive` could be refused only in the log."""
    if job.state.messages:
        start = f"message {job.state.messages} is refused: "
        for _, event in await excerpts.latest(call, job, ["log"], _LATEST_LINES):
            if isinstance(event, events.Log) and event.message.startswith(start):
                return f" The last one was refused: {event.message.removeprefix(start)[:1000]}"
    return ""

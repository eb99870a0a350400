"""Cancelling a job (§7.4) and answering its questions, wherever it runs."""

from typing import TYPE_CHECKING

from arcp.errors import PermissionDenied
from arcp.runtime.jobs import signals
from arcp.runtime.service import lookup
from arcp.store.rows import JobRow, Signal
from arcp.wire import features
from arcp.wire import messages as m

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection


async def signal(connection: "Connection", frame: m.Frame) -> None:
    assert isinstance(frame.message, m.Cancel | m.Answer)
    node, request = connection.node, frame.message
    reply: m.Message
    if isinstance(request, m.Cancel):
        job_id = frame.job_id or request.job_id
        reason = (request.reason or "cancelled by the caller")[:1024]
        order, reply = Signal(reason), m.CancelAccepted(reason, frame.id)
    else:
        connection.require(features.INPUT, "an answer")
        job_id = frame.job_id
        order = Signal(None, request.question_id, bytes(request.value or m.NULL))
        reply = m.Done(frame.id)
    node.journal.require_store()
    local = node.jobs.get(job_id or "")
    row = local.row if local else await lookup.find(connection, job_id, following=True)
    _require_control(connection, row)
    if row.ended:
        await signals.refuse_unless_repeat(node, row, order)
    elif local is None or not signals.apply(local, order):
        # The acknowledgement must come before the job's end.
        paused = connection.delivery.pause(row.id)
        try:
            await node.signals.send(row.id, order)
            connection.send(reply, row.id)
        finally:
            connection.delivery.proceed(paused)
        return
    connection.reply_once_committed(frame, reply, row.id)


def _require_control(connection: "Connection", job: JobRow) -> None:
    if job.principal != connection.principal.name:
        raise PermissionDenied(f"job {job.id} belongs to another principal")
    follow = connection.delivery.follows.get(job.id)
    submitted = job.session_id == connection.delivery.session_id or (
        follow is not None and follow.route.submitted
    )
    if not submitted and features.CONTROL not in connection.features:
        raise PermissionDenied(f"only the session that submitted job {job.id} may cancel it")

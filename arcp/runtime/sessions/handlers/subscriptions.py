"""Attaching a session to a job that exists (§7.6)."""

import logging
from functools import partial
from typing import TYPE_CHECKING

from arcp.errors import PermissionDenied
from arcp.runtime.service import lookup
from arcp.runtime.sessions import views
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import Route

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

audit = logging.getLogger("arcp.audit")


async def subscribe(connection: "Connection", frame: m.Frame) -> None:
    connection.require(features.SUBSCRIBE, "job.subscribe")
    node, delivery, name = connection.node, connection.delivery, connection.principal.name
    assert isinstance(frame.message, m.Subscribe)
    request = frame.message
    job_id = request.job_id or frame.job_id
    try:
        job = await lookup.find(connection, job_id, following=request.reattach)
    except PermissionDenied:
        audit.warning("%s may not subscribe to %s", name, job_id, extra={"job_id": job_id})
        raise
    audit.debug("%s subscribes to %s of %s", name, job.id, job.principal, extra={"job_id": job.id})
    cursor = await _start(connection, request, job)
    submitter = request.submitter and job.principal == name
    reply = views.subscribed(job, connection.features)
    (reply.subscribed_from,) = await node.store.jobs.last_seqs([job])
    reply.replayed, reply.request_id = request.history, frame.id
    if features.POSITIONS in connection.features:
        reply.after = cursor
    if submitter and job.state.credentials and features.CREDENTIALS in connection.features:
        reply.credentials = list((await node.vault.held_by(job.id)).values()) or None
    node.journal.require_store()
    known = job.id in delivery.follows
    delivery.follow(Route(job.id, frame.id, submitter), cursor, job.log_length)
    delay = connection.codec.profile.history_delay
    paused = delivery.pause(job.id) if delay else None

    def answer(error: StoreError | None) -> None:
        if error is None:
            connection.send(reply, job.id)
        else:
            connection.refuse(frame, error)
            if not known:
                delivery.unfollow(job.id)
        if paused is not None:
            node.loop.call_later(delay, partial(delivery.proceed, paused))

    # The follow is committed first, or a resume after a crash would be without it.
    node.journal.reply(answer)


async def _start(connection: "Connection", request: m.Subscribe, job: JobRow) -> int:
    if request.after is not None:
        cursor = request.after
    elif not request.history:
        cursor = job.log_length
    elif request.from_event_seq:
        cursor = await connection.node.store.jobs.position_of(job.id, request.from_event_seq)
    else:
        cursor = 0
    return min(cursor, job.log_length - job.ended)  # every follower gets the end


async def unsubscribe(connection: "Connection", frame: m.Frame) -> None:
    assert isinstance(frame.message, m.Unsubscribe)
    job_id = frame.message.job_id or frame.job_id or ""
    follow = connection.delivery.follows.get(job_id)
    if follow is not None and not follow.route.submitted:
        connection.delivery.unfollow(job_id)

"""Attaching a session to a job that exists (§7.6)."""

from functools import partial

from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.vault import Vault
from arcp.runtime.rules import access, views, visibility
from arcp.runtime.rules.visibility import Sight
from arcp.runtime.service.directory import Directory
from arcp.runtime.service.following import require_same_log, starting_cursor
from arcp.runtime.sessions.session import Session
from arcp.store.database import StoreError
from arcp.store.rows import JobRow
from arcp.wire import features
from arcp.wire import messages as m
from arcp.wire.codec import Route


class Subscriptions:
    def __init__(self, basics: Basics, directory: Directory, vault: Vault) -> None:
        self._stored = basics.store.jobs
        self._journal = basics.journal
        self._directory = directory
        self._vault = vault

    async def subscribe(self, session: Session, frame: m.Frame, request: m.Subscribe) -> None:
        caller, peer, delivery = session.caller, session.peer, session.delivery
        caller.require(features.SUBSCRIBE, "job.subscribe")
        job_id = request.job_id or frame.job_id
        if peer.codec.profile.subscriptions_are_handles:
            await self._make_way_for_handle(session, job_id)
        job = await self._directory.find_to_follow(caller, job_id, followed=request.reattach)
        if request.after and (request.reattach or request.after_ts):
            await require_same_log(self._stored, job, request.after, request.after_ts)
        cursor = starting_cursor(job, await self._asked_position(request, job))
        submitter = request.submitter and access.owns(caller, job)
        reply = views.subscribed(job, caller.features)
        if (sight := access.require_sight(caller, job)) < Sight.LOG:
            visibility.narrow_subscribed(reply)
        (reply.subscribed_from,) = await self._stored.last_seqs([job])
        reply.replayed, reply.request_id = request.history, frame.id
        if features.POSITIONS in caller.features:
            reply.after = cursor
        if submitter and job.state.credentials and features.CREDENTIALS in caller.features:
            reply.credentials = list((await self._vault.held_by(job.id)).values()) or None
        self._journal.require_store()
        known = job.id in delivery.follows
        delivery.follow(Route(job.id, frame.id, submitter, sight), cursor, job.log_length)
        paused = delivery.pause(job.id) if peer.codec.profile.history_delay else None

        def answer(error: StoreError | None) -> None:
            if error is None:
                peer.send(reply, job.id)
            else:
                peer.refuse(frame, error)
                if not known:
                    delivery.unfollow(job.id)
            if paused is not None and peer.calls is not None:
                peer.calls.once_listening(partial(delivery.proceed, paused))

        # The follow is committed first, or a resume after a crash would be without it.
        self._journal.reply(answer)

    async def _make_way_for_handle(self, session: Session, job_id: str | None) -> None:
        await session.delivery.replayed()  # It would take the replay's rest as the history.
        follow = session.delivery.follows.get(job_id or "")
        if follow is not None and follow.pauses:  # The handle that it displaces cannot be told yet.
            await self._journal.committed()
            await session.peer.wait_listening()

    async def _asked_position(self, request: m.Subscribe, job: JobRow) -> int:
        if request.after is not None:
            return request.after
        if not request.history:
            return job.log_length
        if request.from_event_seq:
            return await self._stored.position_of(job.id, request.from_event_seq)
        return 0

    async def unsubscribe(self, session: Session, frame: m.Frame, request: m.Unsubscribe) -> None:
        job_id = request.job_id or frame.job_id or ""
        if not session.delivery.is_submitter_of(job_id):
            session.delivery.unfollow(job_id)
            if session.peer.calls is not None:
                session.peer.calls.unsubscribed(job_id)

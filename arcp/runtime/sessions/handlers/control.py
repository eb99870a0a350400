"""A session's cancels (§7.4), answers and messages."""

import asyncio
from weakref import WeakValueDictionary

from arcp.runtime.core.journal import Journal
from arcp.runtime.service import control
from arcp.runtime.sessions.session import Session
from arcp.store.database import StoreError
from arcp.store.rows import AnswerSignal, CancelSignal, MessageSignal, Signal
from arcp.wire import features
from arcp.wire import messages as m


class ControlRequests:
    """Each reply goes out before the frames that its request causes, such as the job's end."""

    def __init__(self, signals: control.Control, journal: Journal) -> None:
        self._control = signals
        self._journal = journal
        self._turns: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = (
            WeakValueDictionary()
        )

    async def cancel(self, session: Session, frame: m.Frame, request: m.Cancel) -> None:
        reason = control.reason_of(request.reason)
        job_id, reply = frame.job_id or request.job_id, m.CancelAccepted(reason, frame.id)
        await self._signal(session, frame, job_id, CancelSignal(reason), reply)

    async def answer(self, session: Session, frame: m.Frame, request: m.Answer) -> None:
        session.caller.require(features.INPUT, "an answer")
        signal = AnswerSignal(request.question_id, await control.copied(request.value))
        await self._signal(session, frame, frame.job_id, signal, m.Done(frame.id))

    async def send(self, session: Session, frame: m.Frame, request: m.Send) -> None:
        session.caller.require(features.CONVERSATION, "a message")
        control.check_message_id(request.message_id)
        # A session's messages to one job keep their order, even if it does not wait for each.
        async with self._turns.setdefault((session.id, frame.job_id), asyncio.Lock()):
            signal = MessageSignal(request.message_id, await control.copied(request.value))
            await self._signal(session, frame, frame.job_id, signal, m.Done(frame.id))

    async def _signal(
        self, session: Session, frame: m.Frame, job_id: str | None, signal: Signal, reply: m.Message
    ) -> None:
        peer, delivery = session.peer, session.delivery

        def send_reply(error: StoreError | None) -> None:
            if error is None:
                peer.send(reply, job_id)
            elif isinstance(signal, MessageSignal) and error.retryable:
                # It will commit, so a refusal would double it.
                self._journal.reply_about(job_id, send_reply)
            else:
                peer.refuse(frame, error)

        submitted = job_id is not None and delivery.is_submitter_of(job_id)
        if await self._control.apply_here(session.caller, job_id, signal, submitted=submitted):
            self._journal.reply_about(job_id, send_reply)
            return
        assert job_id is not None
        with delivery.paused_for_signal(job_id):
            await self._control.forward(job_id, signal)
            send_reply(None)

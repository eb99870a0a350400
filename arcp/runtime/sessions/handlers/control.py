"""A session's cancels (§7.4), answers and messages."""

import asyncio
import io
from weakref import WeakValueDictionary

from msgspec import Raw

from arcp.errors import InvalidRequest
from arcp.runtime.core.journal import Journal
from arcp.runtime.service.control import Control
from arcp.runtime.sessions.session import Session
from arcp.store.database import StoreError
from arcp.store.parts import PART_SIZE
from arcp.store.rows import AnswerSignal, CancelSignal, MessageSignal, Signal
from arcp.values import NO_REASON
from arcp.wire import features
from arcp.wire import messages as m

_LONGEST_REASON = 1024
_LONGEST_ID = 256  # It becomes part of a key in the store.


class ControlRequests:
    """Each reply goes out before the frames that its request causes, such as the job's end."""

    def __init__(self, control: Control, journal: Journal) -> None:
        self._control = control
        self._journal = journal
        self._turns: WeakValueDictionary[tuple[str, str | None], asyncio.Lock] = (
            WeakValueDictionary()
        )

    async def cancel(self, session: Session, frame: m.Frame, request: m.Cancel) -> None:
        reason = (request.reason or NO_REASON)[:_LONGEST_REASON]
        job_id, reply = frame.job_id or request.job_id, m.CancelAccepted(reason, frame.id)
        await self._signal(session, frame, job_id, CancelSignal(reason), reply)

    async def answer(self, session: Session, frame: m.Frame, request: m.Answer) -> None:
        session.caller.require(features.INPUT, "an answer")
        signal = AnswerSignal(request.question_id, await _copy(request.value))
        await self._signal(session, frame, frame.job_id, signal, m.Done(frame.id))

    async def send(self, session: Session, frame: m.Frame, request: m.Send) -> None:
        session.caller.require(features.CONVERSATION, "a message")
        if len(request.message_id) > _LONGEST_ID:
            raise InvalidRequest(f"a message_id takes at most {_LONGEST_ID} characters")
        # A session's messages to one job keep their order, even if it does not wait for each.
        async with self._turns.setdefault((session.id, frame.job_id), asyncio.Lock()):
            signal = MessageSignal(request.message_id, await _copy(request.value))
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


async def _copy(value: Raw) -> bytes:
    """Take the value out of its frame. Filling a large one's new memory takes several turns."""
    view = memoryview(value or m.NULL)
    if len(view) <= PART_SIZE:
        return bytes(view)
    copy = io.BytesIO()
    for start in range(0, len(view), PART_SIZE):
        copy.write(view[start : start + PART_SIZE])
        await asyncio.sleep(0)
    return copy.getvalue()

"""Cancels and answers. For a job that is queued or on another node, they travel as rows."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

import msgspec

from arcp.errors import ARCPError, Cancelled, InternalError, InvalidRequest
from arcp.ids import new_id
from arcp.store import rows
from arcp.store.batch import Write
from arcp.store.database import StoreError
from arcp.store.rows import JobRow, Signal
from arcp.wire import failures
from arcp.wire.messages import Failure

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job
    from arcp.runtime.node import Node

_PATIENCE = 60.0
_POLL = 0.5


def apply(job: "Job", signal: Signal) -> bool:
    """Act on a job that is owned here. False if it is too early to; raises if it is refused."""
    id = signal.question_id
    if job.over or not job.stored:
        return False
    if id is None:
        job.fail(Cancelled(signal.reason or "the job was cancelled"))
    elif job.questions is not None and id in job.questions.open:
        job.questions.answer(id, signal.value)
    elif id in (job.row.state.questions or ()):  # a lost attempt asked it, and this one will
        return False
    elif job.memos.get(id) != signal.value:
        raise _closed(job.row)
    return True


async def refuse_unless_repeat(node: "Node", job: JobRow, signal: Signal) -> None:
    """For a job that has no open question: only an answer that it has taken already is in order."""
    id = signal.question_id
    if (
        id is None
        or not id.startswith("ask_")
        or await node.store.jobs.memo(job.id, id) != signal.value
    ):
        raise _closed(job)


def _closed(job: JobRow) -> InvalidRequest:
    problem = f"has ended as {job.status}" if job.ended else "has no open question of that id"
    return InvalidRequest(f"job {job.id} {problem}", details={"status": job.status})


class Signals:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._replied: dict[str, asyncio.Event] = {}

    def post(self, job_id: str, signal: Signal) -> str:
        node, id = self._node, new_id("sig")
        node.journal.write(Write.SIGNAL, (job_id, id, rows.encode(signal)))
        node.journal.after(node.dispatcher.signal_sent)
        node.journal.after(partial(node.cluster.hint, "signal"))
        return id

    async def send(self, job_id: str, signal: Signal) -> None:
        """Post `signal`, and wait for the job's owner to act on it or refuse it."""
        id = self.post(job_id, signal)
        replied = self._replied[id] = asyncio.Event()
        try:
            async with asyncio.timeout(_PATIENCE):
                reply = await self._reply_to(job_id, id, replied)
        except TimeoutError:
            raise InternalError(
                f"no node has acted on job {job_id} yet; the request stands"
            ) from None
        finally:
            del self._replied[id]
        if reply:
            raise failures.to_error(msgspec.json.decode(reply, type=Failure))

    async def _reply_to(self, job_id: str, id: str, replied: asyncio.Event) -> bytes:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_POLL):
                    await replied.wait()
            replied.clear()
            with suppress(StoreError):
                if (reply := await self._node.store.jobs.signal_reply(job_id, id)) is not None:
                    return reply

    def reply(self, job_id: str, id: str, refusal: ARCPError | None) -> None:
        node = self._node
        body = rows.encode(failures.to_failure(refusal)) if refusal else b""
        node.journal.write(Write.REPLY, (body, job_id, id))
        node.journal.after(partial(self.heard, id))
        node.journal.after(partial(node.cluster.hint, id))

    def heard(self, id: str) -> None:
        if id in self._replied:
            self._replied[id].set()

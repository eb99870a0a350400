"""A job's open questions, each with its own deadline."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

from arcp import typed
from arcp.clock import Timer
from arcp.errors import ARCPError, Cancelled, Timeout
from arcp.futures import resolve

if TYPE_CHECKING:
    from arcp.runtime.jobs.job import Job


@dataclass(frozen=True, slots=True)
class _Question:
    kind: Any
    timer: Timer
    outcome: asyncio.Future[tuple[Any, ARCPError | None]]


class Questions:
    def __init__(self, job: "Job") -> None:
        self._job = job
        self.open: dict[str, _Question] = {}
        job.on_end(self._close_all)

    async def wait(self, id: str, kind: Any, timeout: float) -> Any:
        job, node = self._job, self._job.node
        late = Timeout(f"no answer came within {timeout:g} s", details={"request_id": id})
        timer = node.clock.call_later(timeout, partial(self._close, id, None, late))
        question = self.open[id] = _Question(kind, timer, node.loop.create_future())
        self._record(id)
        if job.row.state.attempt > 1:  # its answer may have come while the job was away
            node.dispatcher.signal_sent()
        async with node.slots.resting(job):
            try:
                value, error = await question.outcome
            finally:
                self._close(id, None, None)
        if error is not None:
            raise error
        await node.journal.committed()  # the agent acts only on an answer that a retry would see
        return value

    def answer(self, id: str, data: bytes) -> None:
        """Raises `InvalidRequest`, and leaves the question open, if `data` is of the wrong type."""
        value = typed.decode(data, self.open[id].kind, "the answer")
        self._job.memos[id] = data
        self._job.remember(id, data)
        self._close(id, value, None)

    def _close(self, id: str, value: Any, error: ARCPError | None) -> None:
        if (question := self.open.pop(id, None)) is not None:
            question.timer.cancel()
            self._record(id)
            resolve(question.outcome, (value, error))

    def _close_all(self) -> None:
        for id in list(self.open):
            self._close(id, None, Cancelled("the job ended before the answer came"))

    def _record(self, id: str) -> None:
        # The row keeps a lost attempt's questions too, until this attempt asks them again.
        if not self._job.over:
            state = self._job.row.state
            others = [other for other in state.questions or () if other != id]
            state.questions = [*others, id] if id in self.open else others or None
            self._job.park(bool(self.open))

"""An attempt's open questions, each with its own deadline."""

import asyncio
from dataclasses import dataclass
from functools import partial
from typing import Any

from arcp import typed
from arcp.clock import Clock, Timer
from arcp.errors import ARCPError, Cancelled, Timeout
from arcp.futures import resolve
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.journal import Journal
from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.replay import Memos
from arcp.runtime.jobs.slots import Slots
from arcp.store.rows import AnswerSignal


@dataclass(frozen=True, slots=True)
class _Question:
    kind: Any
    timer: Timer
    outcome: asyncio.Future[tuple[Any, ARCPError | None]]


class Questions:
    """While any is open, the job is `input_required` and holds no slot."""

    def __init__(
        self,
        job: Job,
        memos: Memos,
        *,
        slots: Slots,
        agenda: Agenda,
        journal: Journal,
        clock: Clock,
    ) -> None:
        self._job = job
        self._memos = memos
        self._slots = slots
        self._agenda = agenda
        self._journal = journal
        self._clock = clock
        self._open: dict[str, _Question] = {}
        job.on_stop(self._close_all)

    async def wait(self, id: str, kind: Any, timeout: float) -> Any:
        late = Timeout(f"no answer came within {timeout:g} s", details={"request_id": id})
        timer = self._clock.call_later(timeout, partial(self._close, id, error=late))
        outcome = asyncio.get_running_loop().create_future()
        self._open[id] = _Question(kind, timer, outcome)
        self._job.note_question(id, is_open=True, waiting=True)
        if self._job.row.state.attempt > 1:  # Its answer may have come between the attempts.
            self._agenda.add(Chore.SIGNALLED)
        async with self._slots.lent_out(self._job):
            try:
                value, error = await outcome
            finally:
                self._close(id)
        if error is not None:
            raise error
        await self._journal.committed()  # The agent acts only on an answer that a retry would see.
        return value

    def answer(self, answer: AnswerSignal) -> bool:
        """Whether the answer is taken, now or earlier.

        Raises `InvalidRequest`, and leaves the question open, if it is of the wrong type.
        """
        id = answer.question_id
        if id not in self._open:
            return self._memos.answer_to(id) == answer.value
        value = typed.decode(answer.value, self._open[id].kind, "the answer")
        self._memos.record_answer(id, answer.value)
        self._close(id, value=value)
        return True

    def _close(self, id: str, *, value: Any = None, error: ARCPError | None = None) -> None:
        if (question := self._open.pop(id, None)) is not None:
            question.timer.cancel()
            self._job.note_question(id, is_open=False, waiting=bool(self._open))
            resolve(question.outcome, (value, error))

    def _close_all(self) -> None:
        for id in list(self._open):
            self._close(id, error=Cancelled("the job ended before the answer came"))

"""A stranger's `job.error` for an unknown job, which may mean either of two things.

It may refuse a submit, as TypeScript's does. Or its job failed so fast that the acceptance is yet
to come, as on Ruby. Answers that name no request are matched by their order, so those that follow
such an error wait with it until its meaning is clear.
"""

import asyncio
from collections import deque
from collections.abc import Callable

from arcp.client.compat.attribution import OF_A_SUBMIT
from arcp.client.pending import PendingTable
from arcp.wire import messages as m

GRACE = 0.5  # An error whose job is not accepted within this time is a refusal.
_LONGEST_QUEUE = 4096


class Doubts:
    """Passes the answers to `deliver` in the order in which they came."""

    def __init__(self, table: PendingTable, deliver: Callable[[m.Frame], None]) -> None:
        self._table = table
        self._deliver = deliver
        self._loop = asyncio.get_running_loop()
        self._queue: deque[tuple[m.Frame, float]] = deque()  # The first one is in doubt.
        self._timer: asyncio.TimerHandle | None = None

    def add(self, answer: m.Frame) -> None:
        """Take an acceptance, a `session.error` or a seeming refusal that names no request."""
        if self._queue or _is_in_doubt(answer):
            self._queue.append((answer, self._loop.time() + GRACE))
            self._advance()
        else:
            self._deliver(answer)

    def job_accepted(self, job_id: str) -> None:
        """If the job's error is in doubt, it was the job's end and answers no submit."""
        for entry in self._queue:
            if entry[0].job_id == job_id and _is_in_doubt(entry[0]):
                self._queue.remove(entry)
                self._advance()
                return

    def clear(self) -> None:
        self._queue.clear()
        self._advance()

    def _advance(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None
        while self._queue:
            answer, due = self._queue[0]
            in_doubt = _is_in_doubt(answer)
            if in_doubt and self._loop.time() < due and len(self._queue) <= _LONGEST_QUEUE:
                self._timer = self._loop.call_at(due, self._advance)
                return
            self._queue.popleft()
            if not in_doubt or self._has_submit_to_spare():
                self._deliver(answer)

    def _has_submit_to_spare(self) -> bool:
        """If each has its acceptance, the error was of a job whose submit an earlier link lost."""
        accepted = sum(isinstance(answer.message, m.Accepted) for answer, _ in self._queue)
        return sum(isinstance(one.message, m.Submit) for one in self._table.unanswered()) > accepted


def _is_in_doubt(answer: m.Frame) -> bool:
    return isinstance(answer.message, m.JobEnd) and answer.message.code not in OF_A_SUBMIT

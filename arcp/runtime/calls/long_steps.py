"""Noting in a job's row which steps have been running for a while. A short one costs no write."""

import asyncio
from contextvars import Context
from itertools import islice
from time import monotonic

from arcp.runtime.calls.call import Call
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.step_views import LONGEST_NAME

_LONG = 1.0
_SLACK = 0.25  # The timer waits at least this share of `_LONG`.
_MOST_NAMES = 10
_REDACTED = 16 * 1024  # A secret that begins in the part of a name that shows ends within this.


class LongSteps:
    """One timer serves all of an attempt's steps, and a step's end leaves it running."""

    _timer: asyncio.TimerHandle | None = None
    _has_begun = False
    _has_noted = False

    def __init__(self, job: Job) -> None:
        self._job = job
        self._began: dict[Call, float] = {}  # The oldest comes first.

    def began(self, step: Call) -> None:
        self._began[step] = monotonic()
        if self._timer is None:
            self._look_in(_LONG)

    def ended(self, step: Call) -> None:
        took = monotonic() - self._began.pop(step)
        step.took = took * 1000 // 1 / 1000  # Whole milliseconds keep its entry short.
        if self._has_noted and took >= _LONG:
            self._note()

    def _look_in(self, delay: float) -> None:
        if self._job.over:
            return
        # With the job's context, the timer would be taken for one that its agent waits for.
        self._timer = asyncio.get_running_loop().call_later(delay, self._look, context=Context())
        if not self._has_begun:
            self._has_begun = True
            self._job.on_stop(self._stop)

    def _look(self) -> None:
        self._timer = None
        self._note()

    def _note(self) -> None:
        if self._job.over:
            return
        now, names = monotonic(), list[str]()
        for step, began in islice(self._began.items(), _MOST_NAMES):
            if now - began < _LONG:
                if self._timer is None:
                    self._look_in(max(began + _LONG - now, _LONG * _SLACK))
                break
            name = self._job.redact(step.name[:_REDACTED].encode()).decode()
            names.append(name[:LONGEST_NAME])
        self._has_noted = bool(names)
        self._job.note(running_steps=names or None)

    def _stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
            self._timer = None

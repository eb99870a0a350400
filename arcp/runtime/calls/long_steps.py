"""Noting in a job's row which steps have been running for a while. A short one costs no write."""

import asyncio
from collections.abc import Mapping
from contextvars import Context
from time import monotonic

from arcp.runtime.calls.call import Call
from arcp.runtime.calls.scope import Scope
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules.recording import STEP
from arcp.runtime.rules.step_views import LONGEST_NAME

_LONG = 1.0
_SLACK = 0.25  # The timer waits at least this share of `_LONG`.
_MOST_NAMES = 10
_REDACTED = 16 * 1024  # A secret that begins in the part of a name that shows ends within this.


class LongSteps:
    """One timer serves all of an attempt's steps, so a short one only reads two attributes."""

    def __init__(self, job: Job, running: Mapping[Scope, Call]) -> None:
        """`running` has the oldest first."""
        self.timer: asyncio.TimerHandle | None = None  # Without one, a new step must `watch`.
        self.noted: tuple[Scope, ...] = ()  # The end of one of these must `note` again.
        self._job = job
        self._running = running
        self._has_watched = False

    def watch(self) -> None:
        self._look_in(_LONG)
        if not self._has_watched:
            self._has_watched = True
            self._job.on_stop(self._stop)

    def _look_in(self, delay: float) -> None:
        if self.timer is None and not self._job.over:
            # With the job's context, the timer would be taken for one that its agent waits for.
            self.timer = asyncio.get_running_loop().call_later(delay, self._look, context=Context())

    def _look(self) -> None:
        self.timer = None
        self.note()

    def note(self) -> None:
        now, names = monotonic(), dict[Scope, str]()
        for scope, call in self._running.items():
            if len(names) == _MOST_NAMES:
                break
            if (left := call.began_at + _LONG - now) > 0:
                self._look_in(max(left, _LONG * _SLACK))
                break
            if call.kind == STEP:
                name = self._job.redact(call.name[:_REDACTED].encode()).decode()
                names[scope] = name[:LONGEST_NAME]
        self.noted = tuple(names)
        self._job.note(running_steps=list(names.values()) or None)

    def _stop(self) -> None:
        self.noted = ()
        if self.timer is not None:
            self.timer.cancel()
            self.timer = None

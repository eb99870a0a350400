"""Starting apart the jobs that were running at two crashes, so that only the guilty one runs out.

A trial lasts until its jobs end, only wait, or have run for as long as they had at the last crash.
A job that runs on after that is a bystander: a crash in a later trial costs it nothing.
"""

import asyncio

from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.jobs.job import Job
from arcp.runtime.rules import lifecycle

_POLL = 0.02
_SHORTEST, _LONGEST = 1.0, 30.0
_MOST_ROUNDS = 32  # Even jobs on their last retry share a trial, where there are very many.
_SHARED_CRASH = 3  # A job with this many crashes had its last one in a trial, with others.


class Trials:
    """Each trial that passes lets twice as many into the next. A last retry is never shared."""

    def __init__(self, agenda: Agenda) -> None:
        self._agenda = agenda
        self._loop = asyncio.get_running_loop()
        self._held: list[Job] = []
        self._on_trial: dict[Job, float] = {}  # Each has the time at which it has passed.
        self._bystanders: list[Job] = []
        self._width = 1
        self._most_held = 0
        self._timer: asyncio.TimerHandle | None = None

    def hold(self, job: Job) -> None:
        """The job stays pending, so a crash meanwhile costs it nothing."""
        self._held.append(job)
        self._most_held = max(self._most_held, len(self._held))
        self._look_again()

    def is_held(self, job: Job) -> bool:
        return job in self._held

    def next_up(self) -> list[Job]:
        """The jobs to start now. Call `begun` for each."""
        self._judge()
        for job in self._held:
            job.expire_if_due()
        self._held = [job for job in self._held if not job.over]
        if not self._held and not self._on_trial:
            for job in self._bystanders:
                job.note(bystander=False)
            self._bystanders, self._width, self._most_held = [], 1, 0
            return []
        self._look_again()
        if self._on_trial:
            return []
        self._held.sort(key=lambda job: (-job.row.state.crashes, lifecycle.retries_left(job.row)))
        if lifecycle.retries_left(self._held[0].row) <= 1:  # This attempt is its last.
            return self._held[: 1 + self._most_held // _MOST_ROUNDS]
        return self._held[: self._width]

    def begun(self, job: Job) -> None:
        self._held.remove(job)
        self._width += 1
        lasted = min(max(job.row.state.lasted or 0, _SHORTEST), _LONGEST)
        self._on_trial[job] = self._loop.time() + lasted

    def _judge(self) -> None:
        now = self._loop.time()
        for job, passed_at in list(self._on_trial.items()):
            state = job.row.state
            if job.over or state.waiting or now >= passed_at:
                del self._on_trial[job]
                job.note(bystander=True, free=state.free + (state.crashes == _SHARED_CRASH))
                self._bystanders.append(job)

    def _look_again(self) -> None:
        self.stop()
        self._timer = self._loop.call_later(_POLL, self._agenda.add, Chore.TRIALS)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()

"""Naming the agent that blocks the event loop, from a thread, so also while it still does."""

import asyncio
import inspect
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from dataclasses import dataclass
from functools import partial
from types import FrameType

import arcp.errors
from arcp.runtime.calls import sight
from arcp.runtime.core.logfilter import current_job
from arcp.runtime.jobs.table import JobTable

logger = logging.getLogger("arcp.runtime")

_TICK = 0.2
_TOO_LONG = 1.0
_IDLE_SHARE = 0.05  # A loop that uses less of the CPU than this only waits.
_AGAIN = 4  # A block that goes on is reported again each time that it is this many times as long.
_WINDOW = 60.0
_BLOCKS_IN_WINDOW = 3  # This many of each agent's blocks are reported.
_FRAMES = 6
_OURS = tuple(os.path.dirname(module.__file__ or "") + os.sep for module in (arcp.errors, asyncio))
_ADVICE = "Await such work in a thread, or make the agent a plain def"


@dataclass(slots=True)
class _Block:
    job_id: str
    agent: str
    since: float  # The loop last ticked then.
    seconds: float = 0.0
    report_at: float = 0.0
    reported: bool = False
    waited: float = 0.0  # For this long it has not used the CPU.


class Watchdog:
    """The loop notes the time at each tick, and the thread looks at the loop when that is old.

    While a job blocks the loop and only waits, the thread gives `on_wait` its id and the seconds.
    """

    def __init__(
        self,
        jobs: JobTable,
        on_stall: Callable[[], object],
        on_wait: Callable[[str, float], object],
    ) -> None:
        self._jobs = jobs
        self._on_stall = on_stall
        self._on_wait = on_wait
        self._loop = asyncio.get_running_loop()
        self._loop_thread = threading.get_ident()
        self._cpu_time = _own_cpu_clock()
        self._ticked_at = time.monotonic()
        self._block: _Block | None = None
        self._reports: dict[str, tuple[float, int]] = {}
        self._stopping = threading.Event()

    async def run(self) -> None:
        watch = partial(self._watch, self._cpu_time())
        thread = threading.Thread(target=watch, name="arcp-watchdog", daemon=True)
        thread.start()
        self._tick()
        try:
            await self._loop.create_future()
        finally:
            self._timer.cancel()
            self._stopping.set()
            thread.join(_TOO_LONG)

    def _tick(self) -> None:
        last, self._ticked_at = self._ticked_at, time.monotonic()
        self._timer = self._loop.call_later(_TICK, self._tick)
        if self._ticked_at - last > _TOO_LONG:
            self._on_stall()

    # The thread

    def _watch(self, used: float) -> None:
        with suppress(OSError):  # The loop's thread has ended, and its clock with it.
            while not self._stopping.wait(_TICK):
                before, used = used, self._cpu_time()
                # This thread wakes late both after the process was suspended and after a call
                # that held the GIL. Only the second has used the CPU meanwhile.
                self._look(max(_TICK, used - before))
                if (block := self._block) is not None and used - before < _IDLE_SHARE * _TICK:
                    block.waited += _TICK
                    self._on_wait(block.job_id, block.waited)
        self._end_block()

    def _look(self, passed: float) -> None:
        since = self._ticked_at
        overdue = time.monotonic() - since
        frame = sys._current_frames().get(self._loop_thread) if overdue > 1.5 * _TICK else None
        job_id = None if frame is None else self._job_at(frame)
        block = self._block
        if block is not None and (block.job_id, block.since) != (job_id, since):
            self._end_block()
        if frame is None or job_id is None:
            return
        if (block := self._block) is None:
            job = self._jobs.get(job_id)
            block = self._block = _Block(job_id, job.row.agent if job else "(ended)", since)
        block.seconds = min(overdue, block.seconds + passed)
        if block.seconds >= max(block.report_at, _TOO_LONG):
            block.report_at = block.seconds * _AGAIN
            if block.reported or self._may_report(block.agent):
                block.reported = True
                _warn(block, f"has blocked the event loop for {block.seconds:.1f} s", frame)

    def _end_block(self) -> None:
        block, self._block = self._block, None
        if block is not None and block.reported:
            _warn(block, f"blocked the event loop for {block.seconds:.1f} s in all")

    def _may_report(self, agent: str) -> bool:
        now = time.monotonic()
        began, count = self._reports.get(agent, (now, 0))
        if now - began > _WINDOW:
            began, count = now, 0
        self._reports[agent] = began, count + 1
        return count < _BLOCKS_IN_WINDOW

    def _job_at(self, frame: FrameType) -> str | None:
        """The job in whose context the loop is, as in a task or a callback of its agent's."""
        for outer, _ in traceback.walk_stack(frame):
            if _runs_a_handle(outer):
                context = getattr(outer.f_locals.get("self"), "_context", None)
                if isinstance(context, Context):
                    return context.get(current_job)
        # Another kind of loop has no such frame.
        task = asyncio.current_task(self._loop)
        context = None if task is None else sight.context_of(task)
        return None if context is None else context.get(current_job)


def _runs_a_handle(frame: FrameType) -> bool:
    """If asyncio renames this private method, tasks are still found as on another kind of loop."""
    return frame.f_code.co_qualname == "Handle._run"


def _own_cpu_clock() -> Callable[[], float]:
    """It gives the calling thread's CPU time to any thread, or else that of the process."""
    if sys.platform == "linux":
        return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    return time.process_time


def _warn(block: _Block, what: str, frame: FrameType | None = None) -> None:
    if frame is not None:
        what += f", at {_place(frame)}. {_ADVICE}"
    extra = {"job_id": block.job_id}
    logger.warning("agent %s of job %s %s", block.agent, block.job_id, what, extra=extra)


def _place(frame: FrameType) -> str:
    """The agent's own frames, from the outermost. Of many, those at both ends."""
    places = []
    for outer, line in _within_the_loop(frame):
        code = outer.f_code
        if outer is frame or not code.co_filename.startswith(_OURS):
            places.append(f"{code.co_filename}:{line} in {code.co_name}")
    if len(places) > _FRAMES:
        places[_FRAMES // 2 : -_FRAMES // 2] = ["..."]
    return " > ".join(reversed(places))


def _within_the_loop(frame: FrameType) -> list[tuple[FrameType, int]]:
    """Another kind of loop has no frame of its own, so a task's outermost coroutine marks it."""
    stack = list(traceback.walk_stack(frame))
    end = len(stack)
    for depth, (outer, _) in enumerate(stack):
        if _runs_a_handle(outer):
            return stack[:depth]
        if outer.f_code.co_flags & inspect.CO_COROUTINE:
            end = depth + 1
    return stack[:end]

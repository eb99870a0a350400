"""Keeping the time for schedules, and listing them. Each node ticks by its own definitions."""

import asyncio
import logging
import math
from contextlib import suppress
from dataclasses import dataclass

from msgspec import json, structs

from arcp.errors import InvalidRequest
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules import access
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.cron import Cron
from arcp.runtime.rules.schedules import Schedule, Schedules, tick_text
from arcp.runtime.service import schedule_checks
from arcp.runtime.service.submitting import Submitting
from arcp.runtime.service.ticks import Outcome, Ticks
from arcp.store import schedules as stored
from arcp.store.database import StoreError
from arcp.store.schedules import Defined
from arcp.units import moment
from arcp.values import ScheduleInfo

logger = logging.getLogger("arcp.runtime")

_LONGEST_WAIT = 5.0  # A timer does not notice that the clock was set, or that the machine slept.
_FIRST_RETRY = 0.25
_LONGEST_RETRY = 30.0
_LISTED_IN_A_TURN = 20


@dataclass(slots=True)
class _Course:
    """One schedule on this node."""

    schedule: Schedule
    alarm: Alarm
    done_at: float  # This node fires no tick up to then.
    due_at: float = -math.inf  # It has nothing to do before then.
    retry_in: float = _FIRST_RETRY


class Ticker:
    def __init__(
        self,
        basics: Basics,
        *,
        schedules: Schedules,
        submitting: Submitting,
        registry: Registry,
        slots: Slots,
    ) -> None:
        self._node_id = basics.node_id
        self._settings = basics.settings
        self._store = basics.store
        self._clock = basics.clock
        self._tasks = basics.tasks
        self._schedules = schedules
        self._registry = registry
        self._slots = slots
        self._ticks = Ticks(basics, submitting, slots)
        self._started_at = self._clock.now()
        self._courses: dict[str, _Course] = {}

    # Starting

    async def prepare(self) -> None:
        """Call it before the node takes work. It raises for a schedule that cannot run."""
        await schedule_checks.require_usable(
            self._schedules, self._settings, self._registry, shared=self._store.shared
        )
        with suppress(StoreError):  # On a full disk it must start, so that it can delete.
            await self._define()

    async def _define(self) -> None:
        own = [(s.name, s.fingerprint(), json.encode(s.describe())) for s in self._schedules]
        if not own:
            return
        now = self._started_at
        since = await stored.define(self._store.database, self._node_id, now, own)
        for schedule in self._schedules:
            done_at = min(now, since[schedule.name])
            self._courses[schedule.name] = _Course(schedule, Alarm(self._clock), done_at)

    # Ticking

    async def run(self) -> None:
        self._schedules.tickers += 1
        try:
            while any(self._schedules) and not self._courses:
                await asyncio.sleep(_FIRST_RETRY)
                with suppress(StoreError):
                    await self._define()
            courses = self._courses.values()
            await asyncio.gather(*(self._tasks.spawn(self._follow(one)) for one in courses))
            await asyncio.Future()  # Even with no schedules, it is too late to add one.
        finally:
            self._schedules.tickers -= 1

    async def _follow(self, course: _Course) -> None:
        while not self._slots.draining:  # Another node, or the next start, has the later ticks.
            now = self._clock.now()
            if now < course.done_at:  # The clock was set back. The store knows what has fired.
                course.done_at = course.due_at = now
            if now < course.due_at:
                await course.alarm.wait(min(course.due_at - now, _LONGEST_WAIT))
            elif (tick := course.schedule.cron.latest(course.done_at, now)) is None:
                course.due_at = course.schedule.cron.next_after(now)
            else:
                await self._try(course, tick)
        course.due_at = math.inf

    async def _try(self, course: _Course, tick: float) -> None:
        """If the tick is not done then, wait until it is time for another try or the next tick."""
        schedule = course.schedule
        try:
            outcome = await self._ticks.fire(schedule, tick)
        except StoreError as error:
            level = logging.WARNING if course.retry_in == _FIRST_RETRY else logging.DEBUG
            message = "the schedule %s has no job for %s yet: %s"
            logger.log(level, message, schedule.name, tick_text(tick), error)
            outcome = Outcome.REFUSED_FOR_NOW
        if outcome is Outcome.DONE:
            course.done_at, course.retry_in = tick, _FIRST_RETRY
            return
        wait, now = _FIRST_RETRY, self._clock.now()
        if outcome is Outcome.REFUSED_FOR_NOW:
            wait, course.retry_in = course.retry_in, min(2 * course.retry_in, _LONGEST_RETRY)
        # The tick lapses at the next one, so a long back-off must not use up all of its time.
        lapses_at = schedule.cron.next_after(tick)
        wait = min(wait, max(_FIRST_RETRY, (lapses_at - now) / 2))
        course.due_at = min(lapses_at, now + wait)
        await course.alarm.wait(max(0, course.due_at - now))
        course.due_at = -math.inf

    def next_due(self) -> float:
        """When it next has something to do. That is in the past while it is at work."""
        return min((course.due_at for course in self._courses.values()), default=math.inf)

    # Listing

    async def describe(self, caller: Caller) -> list[ScheduleInfo]:
        listed = []
        for count, one in enumerate(
            await stored.defined(self._store.database, self._clock.now()), 1
        ):
            info = json.decode(one.description, type=ScheduleInfo)
            if access.watches(caller, info.principal):
                listed.append(self._with_progress(info, one))
            if count % _LISTED_IN_A_TURN == 0:
                await asyncio.sleep(0)
        return listed

    def _with_progress(self, info: ScheduleInfo, defined: Defined) -> ScheduleInfo:
        progress, next_at = defined.progress, math.inf
        with suppress(InvalidRequest):  # A node with no schedules of its own may lack the extra.
            after = max(self._clock.now(), progress.done_at)
            next_at = Cron(info.cron, info.timezone).next_after(after)
        return structs.replace(
            info,
            next_at=None if next_at == math.inf else moment(next_at),
            last_at=None if progress.last_at is None else moment(progress.last_at),
            last_job_id=progress.last_job_id,
            # Those who may see the schedule need not be allowed to see a former owner's job.
            last_job_status=defined.job_status if defined.job_owner == info.principal else None,
            last_problem=progress.last_problem,
        )

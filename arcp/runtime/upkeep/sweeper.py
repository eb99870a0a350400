"""Retention: deleting what is past its deadline. Only a finish gives a job one."""

import asyncio
import logging

from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.core.stats import Stats
from arcp.runtime.rules.ledger import Ledger
from arcp.runtime.upkeep.local_sessions import LocalSessions
from arcp.store.database import StoreError

logger = logging.getLogger("arcp.runtime")

_INTERVAL = 1.0
_BATCH = 256
_HELD_FOR = 2.0  # A job that is still needed is looked at again after this long.
_HELD_BY_DURABLE_PARENT = 3600.0  # Such a parent may wait for weeks.
_TOMBSTONE_LIFE = 7 * 86400.0


class Sweeper:
    """It keeps an expired job for as long as a session or a live parent still needs its log."""

    def __init__(
        self, basics: Basics, *, sessions: LocalSessions, quotas: Quotas, stats: Stats
    ) -> None:
        self._settings = basics.settings
        self._clock = basics.clock
        self._journal = basics.journal
        self._store = basics.store
        self._retention = basics.store.retention
        self._sessions = sessions
        self._quotas = quotas
        self._stats = stats
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        alarm = Alarm(self._clock)
        while True:
            await alarm.wait(_INTERVAL)
            try:
                await self.sweep()
            except StoreError as error:
                logger.debug("cannot sweep: %s", error)

    async def sweep(self) -> None:
        # A second sweep would skip the rows that the first has locked, and return too early.
        async with self._turn:
            await self._sweep()

    async def _sweep(self) -> None:
        retention = self._retention
        now, cap = self._clock.now(), self._settings.limits.tombstones
        # Each session's jobs are read once. It cannot begin to hold a job that has expired.
        held: dict[str, set[str]] = {}
        more = True
        while more:  # The steps are small, so that commits get their turn.
            more = await retention.sweep_sessions(now, _BATCH)
            more |= await self._sweep_jobs(now, held)
            more |= await retention.sweep_artifact(now)
            more |= await retention.sweep_tombstones(now - _TOMBSTONE_LIFE, cap, 2 * _BATCH)
            await asyncio.sleep(0)
        self._quotas.forget_old()
        if self._settings.credentials is not None:
            self._stats.unrevoked = len(await self._store.credentials.unrevoked())

    async def _sweep_jobs(self, now: float, held: dict[str, set[str]]) -> bool:
        jobs = await self._retention.expired_jobs(now, _BATCH)
        if not jobs:
            return False
        for session_id in {id for job in jobs for id in job.sessions} - held.keys():
            held[session_id] = await self._held_by(session_id, now)
        parents = await self._retention.live_among([job.parent_id for job in jobs if job.parent_id])
        kept = {
            job.id
            for job in jobs
            if job.parent_id in parents or any(job.id in held[id] for id in job.sessions)
        }
        swept = [job.id for job in jobs if job.id not in kept]
        resting = [job.id for job in jobs if job.parent_is_durable and job.parent_id in parents]
        if resting:
            await self._retention.sweep_jobs([], resting, now + _HELD_BY_DURABLE_PARENT)
        await self._retention.sweep_jobs(swept, list(kept.difference(resting)), now + _HELD_FOR)
        return len(jobs) == _BATCH

    async def _held_by(self, session_id: str, now: float) -> set[str]:
        """A short `ttl` never takes a result from a slow or reconnecting caller."""
        if self._sessions.get(session_id) is None and not self._store.durable:
            await self._journal.confirm()  # In memory, a ledger is stored only at the detach.
        if (session := self._sessions.get(session_id)) is not None:
            if not await self._moved(session_id, session.epoch):
                return session.held_jobs()
            session.resumed_elsewhere()
        ledger, follows = Ledger.restore(await self._store.sessions.ledger(session_id, now))
        return ledger.jobs() | follows.keys()

    async def _moved(self, session_id: str, epoch: int) -> bool:
        """Whether it was resumed on another node, whose hint may never arrive."""
        store = self._store
        return store.shared and bool(
            await store.sessions.fenced(store.database, [(session_id, epoch)])
        )

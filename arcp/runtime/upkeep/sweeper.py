"""Retention: deleting what is past its deadline. Only a finish gives a job one."""

import asyncio
import itertools
import logging
import math

from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.quotas import Quotas
from arcp.runtime.upkeep.holders import Holders
from arcp.runtime.upkeep.local_sessions import LocalSessions
from arcp.store.database import StoreError

logger = logging.getLogger("arcp.runtime")

_INTERVAL = 1.0
_ROUNDS_BETWEEN_LOOKS = 64  # A sweep that goes on for long does its periodic chores this often.
_TOMBSTONE_LIFE = 7 * 86400.0
# Tombstones outlast their jobs by days. With one for this many bytes of `stored_bytes`, those that
# keep no chosen key take about a tenth of it, and so cannot lock their principal out.
_BYTES_FOR_A_TOMBSTONE = 2500


class Sweeper:
    """It keeps an expired job for as long as a session or a live parent still needs its log."""

    def __init__(self, basics: Basics, *, sessions: LocalSessions, quotas: Quotas) -> None:
        self._settings = basics.settings
        self._clock = basics.clock
        self._store = basics.store
        self._retention = basics.store.retention
        self._holders = Holders(basics, sessions)
        self._quotas = quotas
        self._node_id = basics.node_id
        self._alarm = Alarm(basics.clock)
        self.wake = self._alarm.ring
        self._turn = asyncio.Lock()
        self._look_due = False
        self._jobs_after = -math.inf

    async def run(self) -> None:
        while True:
            await self._alarm.wait(_INTERVAL)
            try:
                await self.sweep()
            except StoreError as error:
                logger.debug("cannot sweep: %s", error)

    async def sweep(self) -> None:
        # A second sweep would skip the rows that the first has locked, and return too early.
        async with self._turn:
            await self._sweep()

    async def _sweep(self) -> None:
        """Each step is small, and returns whether there may be more. Commits run in between."""
        steps = (
            self._retention.debris.clear_a_piece,
            self._sweep_sessions,
            self._look_around,
            self._sweep_jobs,
            self._go_on_erasing,
            self._clear_stages,
            self._sweep_artifacts,
            self._sweep_tombstones,
        )
        self._jobs_after, failure = -math.inf, None
        for round in itertools.count():
            self._look_due |= round % _ROUNDS_BETWEEN_LOOKS == 0
            more = False
            for step in steps:
                try:
                    if await step():
                        more = True
                        await asyncio.sleep(0)
                except StoreError as error:  # On a full disk, another step may make room.
                    failure = error
            if not more:
                break
        if failure is not None:
            raise failure

    async def _look_around(self) -> bool:
        if not self._look_due:
            return False
        self._look_due = False
        self._quotas.forget_old()
        self._look_due = await self._holders.look_at_next()
        return self._look_due

    async def _sweep_sessions(self) -> bool:
        if lapsed := await self._retention.sweep_sessions(self._clock.now()):
            await self._holders.look_at(lapsed)
        return bool(lapsed)

    async def _sweep_jobs(self) -> bool:
        now = self._clock.now()
        if not (jobs := await self._retention.expired_jobs(self._jobs_after, now)):
            return False
        held = await self._holders.of(jobs)
        free = [job.id for job in jobs if job.id not in held]
        try:
            done = await self._retention.sweep_jobs(free, list(held.items()), now)
        except StoreError:
            if not held:
                raise
            done = 0
        if not done:  # There is no room to file them, or another node has them. Go past.
            self._jobs_after = max(job.due_at for job in jobs)
        return True

    async def _go_on_erasing(self) -> bool:
        """The caller's own node may have died, or given up on a descendant that was live."""
        erasures = self._retention.erasures
        root = await erasures.next_root()
        return root is not None and bool(await erasures.go_on(root, self._clock.now()))

    async def _clear_stages(self) -> bool:
        return await self._store.staging.clear_closed(self._node_id)

    async def _sweep_artifacts(self) -> bool:
        return await self._retention.sweep_artifacts(self._clock.now())

    async def _sweep_tombstones(self) -> bool:
        tombstones, limits = self._retention.tombstones, self._settings.limits
        cap = int(min(limits.tombstones, 2**62))
        others = int(min(cap, limits.stored_bytes / _BYTES_FOR_A_TOMBSTONE))
        more = await tombstones.forget_old(self._clock.now() - _TOMBSTONE_LIFE)
        more |= await tombstones.keep_at_most(cap, chosen=True)
        return more | await tombstones.keep_at_most(others, chosen=False)

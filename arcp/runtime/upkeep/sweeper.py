"""Retention: deleting what is past its deadline. Only a finish gives a job one."""

import asyncio
import logging
from typing import TYPE_CHECKING

from arcp.runtime.core.alarm import Alarm
from arcp.runtime.rules.ledger import Ledger
from arcp.store.database import StoreError

if TYPE_CHECKING:
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

_INTERVAL = 1.0
_BATCH = 256
_HELD_FOR = 2.0  # until a job that is still needed is looked at again
_TOMBSTONE_LIFE = 7 * 86400.0


class Sweeper:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._retention = node.store.retention
        self._turn = asyncio.Lock()

    async def run(self) -> None:
        alarm = Alarm(self._node.clock)
        while True:
            await alarm.wait(_INTERVAL)
            try:
                await self.sweep()
            except StoreError as error:
                logger.debug("cannot sweep: %s", error)

    async def sweep(self) -> None:
        async with self._turn:  # or it would skip the rows that a sweep under way has locked
            await self._sweep()

    async def _sweep(self) -> None:
        node, retention = self._node, self._retention
        now, cap = node.clock.now(), node.settings.limits.tombstones
        held: dict[str, set[str]] = {}  # by session; a hold that begins later has no claim
        more = True
        while more:  # in small steps, so that commits get their turn
            more = await retention.sweep_sessions(now, _BATCH)
            more |= await self._sweep_jobs(now, held)
            more |= await retention.sweep_artifact(now)
            more |= await retention.sweep_tombstones(now - _TOMBSTONE_LIFE, cap, 2 * _BATCH)
            await asyncio.sleep(0)
        node.quotas.forget_old()
        if node.vault.enabled:
            node.stats.unrevoked = len(await node.store.credentials.unrevoked())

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
        await self._retention.sweep_jobs(swept, list(kept), now + _HELD_FOR)
        return len(jobs) == _BATCH

    async def _held_by(self, session_id: str, now: float) -> set[str]:
        """A short `ttl` never takes a result from a slow or reconnecting caller."""
        node = self._node
        if node.sessions.get(session_id) is None and not node.store.durable:
            await node.journal.confirm()  # in memory, a ledger is stored only at the detach
        if (connection := node.sessions.get(session_id)) is not None:
            if not await self._moved(session_id, connection.delivery.epoch):
                return connection.delivery.held_jobs()
            connection.delivery.fenced()
        ledger, follows = Ledger.restore(await node.store.sessions.ledger(session_id, now))
        return ledger.jobs() | follows.keys()

    async def _moved(self, session_id: str, epoch: int) -> bool:
        """Resumed on another node, whose hint may never arrive."""
        store = self._node.store
        return store.shared and bool(
            await store.sessions.fenced(store.database, [(session_id, epoch)])
        )

"""Who still needs an expired job: a live parent, or a session that may have to send its records.

A short `ttl` never takes a result from a slow or reconnecting caller.
"""

import asyncio
from collections import defaultdict
from collections.abc import Container, Hashable

from arcp.runtime.core.basics import Basics
from arcp.runtime.rules.ledger import Ledger
from arcp.runtime.upkeep.local_sessions import LocalSession, LocalSessions
from arcp.store.holds import Holder
from arcp.store.retention import Expired

_AT_ONCE = 512  # One look takes in this many holders, and the next look goes on from there.
# Work is counted in what it costs to list one job of a session on this node.
_JOBS_IN_A_TURN = 20_000
_SESSION_LIKE_JOBS = 200
_BYTES_LIKE_A_JOB = 8


class _Everything:
    def __contains__(self, _: object) -> bool:
        return True


class Holders:
    """It finds a job's holder, and goes round the holders to see which have let go."""

    def __init__(self, basics: Basics, sessions: LocalSessions) -> None:
        self._clock = basics.clock
        self._journal = basics.journal
        self._store = basics.store
        self._retention = basics.store.retention
        self._holds = basics.store.retention.holds
        self._sessions = sessions
        self._resume_window = basics.settings.resume_window
        self._missed_at: dict[tuple[str, int], float] = {}  # It is by session id and epoch.
        self._after = ""
        self._work = 0
        # These say how each holder stood when its jobs were last read, in this round and the last.
        self._seen: dict[str, Hashable] = {}
        self._seen_before: dict[str, Hashable] = {}

    async def of(self, jobs: list[Expired]) -> dict[str, str]:
        """One holder for each of `jobs` that has any."""
        parents = [job.parent_id for job in jobs if job.parent_id]
        live = await self._retention.live_among(parents) if parents else set()
        found = {job.id: job.parent_id for job in jobs if job.parent_id and job.parent_id in live}
        submitters = defaultdict(list)
        for job in jobs:
            if job.session_id is not None:
                submitters[job.session_id].append(job.id)
        await self._ask(submitters, found)
        async for watchers in self._retention.watchers([j.id for j in jobs if j.id not in found]):
            await self._ask(watchers, found)
        return found

    async def _ask(self, sessions: dict[str, list[str]], found: dict[str, str]) -> None:
        for session_id, followed in sessions.items():
            if free := [id for id in followed if id not in found]:
                held = await self._held_by(session_id)
                found |= {id: session_id for id in free if id in held}
        await asyncio.sleep(0)

    async def _held_by(self, session_id: str) -> Container[str]:
        if self._is_away_in_an_outage(session_id):
            if (epoch := await self._store.sessions.attached_epoch(session_id)) is not None:
                if self._has_lapsed(session_id, epoch):
                    return ()
                if not self._store.durable:
                    return _Everything()
        elif self._sessions.get(session_id) is None and not self._store.durable:
            await self._journal.confirm()  # In memory, a ledger is stored only at the detach.
        if (session := self._sessions.get(session_id)) is not None:
            if not await self._moved(session_id, session.epoch):
                held = session.held_jobs()
                await self._pause(len(held))
                return held
            session.resumed_elsewhere()
        stored = await self._store.sessions.short_ledger(session_id, self._clock.now())
        if stored is None:
            # It is too long to read in one turn. The session lapses, or its own node looks again.
            return _Everything()
        ledger, follows = Ledger.restore(stored)
        await self._pause(sum(len(data) for _, data in stored) // _BYTES_LIKE_A_JOB)
        return ledger.jobs() | follows.keys()

    def _is_away_in_an_outage(self, session_id: str) -> bool:
        """On a full disk its detach may wait for the very room that its jobs take."""
        if self._journal.failure is None:
            self._missed_at.clear()
            return False
        return not self._store.shared and self._sessions.get(session_id) is None

    def _end_deadlock(self, session_id: str, session: LocalSession) -> None:
        """A reader that is behind needs a commit to go on, and that may need the room it holds."""
        failing = self._journal.failure is not None and not self._store.shared
        if failing and self._has_lapsed(session_id, session.epoch):
            del self._missed_at[session_id, session.epoch]  # Its time to resume begins now.
            session.send_away("the store is failing, and this session holds expired jobs")

    def _has_lapsed(self, session_id: str, epoch: int) -> bool:
        now = self._clock.now()
        return now >= self._missed_at.setdefault((session_id, epoch), now) + self._resume_window

    async def _pause(self, work: int) -> None:
        """Count a session that cost as much as `work` jobs, and give up the loop now and then."""
        self._work += work + _SESSION_LIKE_JOBS
        if self._work > _JOBS_IN_A_TURN:
            self._work = 0
            await asyncio.sleep(0)

    async def _moved(self, session_id: str, epoch: int) -> bool:
        """Whether it was resumed on another node, whose hint may never arrive."""
        store = self._store
        return store.shared and bool(
            await store.sessions.fenced(store.database, [(session_id, epoch)])
        )

    # Letting go

    async def look_at_next(self) -> bool:
        """Returns whether any of them has gone, since others may well have gone with it."""
        holders = await self._holds.holders(self._after, _AT_ONCE)
        gone = await self._look_at(holders)
        if len(holders) == _AT_ONCE:
            self._after = holders[-1].id
            return gone
        self._after, self._seen_before, self._seen = "", self._seen, {}
        return False

    async def look_at(self, ids: list[str]) -> None:
        await self._look_at(await self._holds.holders_among(ids))

    async def _look_at(self, holders: list[Holder]) -> bool:
        emptied = []
        for holder in holders:
            if holder.is_live_job:
                continue
            session = self._sessions.get(holder.id)
            standing: Hashable = (holder, None if session is None else session.standing())
            if holder.epoch is not None and self._is_away_in_an_outage(holder.id):
                standing = (holder, self._has_lapsed(holder.id, holder.epoch))
            last = self._seen.get(holder.id) or self._seen_before.get(holder.id)
            if standing == last or await self._release(holder):
                self._seen[holder.id] = standing
                if session is not None:
                    self._end_deadlock(holder.id, session)
            else:
                emptied.append(holder)
        if emptied:
            await self._holds.dismiss(emptied)
        return bool(emptied)

    async def _release(self, holder: Holder) -> bool:
        """Release what it no longer needs. Returns whether it holds anything still."""
        held: Container[str] = ()
        if holder.epoch is not None:
            held = await self._held_by(holder.id)
        while holder.epoch is None and await self._holds.release_artifacts(holder.id):
            await asyncio.sleep(0)
        after, holds_any = "", False
        while jobs := await self._holds.jobs_of(holder.id, after):
            if free := [id for id in jobs if id not in held]:
                await self._holds.release_jobs(free)
            after, holds_any = jobs[-1], holds_any or len(free) < len(jobs)
            await asyncio.sleep(0)
        return holds_any

"""One claim: find the lanes, lock their caps, deal the slots, and commit all that at once."""

import math
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import islice

from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.jobs.table import JobTable
from arcp.runtime.upkeep.claims.deal import Deal, Pick
from arcp.runtime.upkeep.claims.lane import Kind, Lane
from arcp.runtime.upkeep.claims.room import Room
from arcp.runtime.upkeep.claims.survey import Survey
from arcp.store import caps, lanes
from arcp.store.caps import Locks, Turn
from arcp.store.database import Sql
from arcp.store.nodes import require_member
from arcp.store.rows import JobRow

_CHILDREN_IN_DRAIN = 512  # One claim looks at so many.


@dataclass(slots=True)
class Claim:
    picks: list[Pick] = field(default_factory=list)
    rows: list[JobRow] = field(default_factory=list)  # These are the picks from the store.
    is_full: bool = False  # It ran out of slots or of bytes, and not out of jobs.
    again_at: float = math.inf  # A job is due then, or a rate allows one.
    contended: bool = False  # Another node was claiming under a cap that this one wanted.
    leaves_jobs: bool = False


class Claimer:
    def __init__(self, basics: Basics, slots: Slots, jobs: JobTable, registry: Registry) -> None:
        self._node_id = basics.node_id
        self._store = basics.store
        self._database = basics.store.database
        self._clock = basics.clock
        self._holdings = basics.holdings
        self._slots = slots
        self._jobs = jobs
        self._registry = registry
        self._last_served = ""
        self._pool_turn = ""  # The store had this when it last read or wrote it.

    async def claim(self, most: int) -> Claim:
        """Each pick holds a slot, which the caller must assign, grant or release."""
        claim = Claim()
        try:
            if found := await self._survey(claim, most):
                if all(lane.kind is Kind.RETURNING and not lane.locks for lane in found):
                    await self._deal(self._database, None, claim, found, most)
                else:
                    async with self._database.transaction() as sql:
                        await self._claim_in(sql, claim, found, most)
        except BaseException:
            for pick in claim.picks:
                self._slots.release(pick.place_number)
            raise
        return claim

    async def _survey(self, claim: Claim, most: int) -> list[Lane]:
        sql, now, local = self._database, self._clock.now(), self._registry.local
        sources = [(local[agent].offer, Kind.RETURNING) for agent in self._slots.returning]
        draining = self._slots.draining
        for one in () if draining else await lanes.glance(sql, list(local), now):
            if one.has_due:
                sources.append((local[one.agent].offer, Kind.WOKEN))
            if one.has_queued:
                sources.append((local[one.agent].offer, Kind.QUEUED))
            claim.again_at = min(claim.again_at, one.next_wake or math.inf)
        needed = await self._needed_in_drain() if draining else []
        if not sources:
            return needed
        if self._store.shared:
            await self._read_pool_turn()
        room = Room(sql, now, most + 1)
        await room.read_agents({offer.id: offer for offer, _ in sources}.values())
        claim.again_at = min(claim.again_at, room.opens_at)
        survey = Survey(
            sql, room, self._holdings, now=now, slots=most, last_served=self._last_served
        )
        for offer, kind in sources:
            await survey.add(offer, kind, self._slots.returning.get(offer.id, {}))
        return survey.lanes + needed

    async def _needed_in_drain(self) -> list[Lane]:
        """Where no other node can start them, the queued children that its jobs may wait for."""
        if self._store.shared:
            return []
        parents = (job for job in self._jobs.all() if not job.over)
        live = (id for job in parents for id, settled in job.children.items() if not settled)
        ids = list(islice((id for id in live if id not in self._jobs), _CHILDREN_IN_DRAIN))
        local, found = self._registry.local, dict[tuple[str, str], Lane]()
        for agent, principal, head in await lanes.queued_among(self._database, ids):
            if agent in local:
                new = Lane(local[agent].offer, principal, Kind.QUEUED, head.max_running)
                lane = found.setdefault((agent, principal), new)
                lane.heads.append(head)
                lane.has_more = False
        return list(found.values())

    async def _read_pool_turn(self) -> None:
        """Unless another node has moved it, this one's is newer: not every deal writes."""
        (turn,) = (await caps.turns(self._database, [self._pool()])).values()
        if turn.principal != self._pool_turn:
            self._last_served = self._pool_turn = turn.principal

    def _pool(self) -> str:
        """Nodes with the same agents share whose turn it is. No agent can have this name."""
        agents = " ".join(sorted(self._registry.local))
        return f"*{blake2b(agents.encode(), digest_size=8).hexdigest()}"

    async def _claim_in(self, sql: Sql, claim: Claim, found: list[Lane], most: int) -> None:
        await require_member(sql, self._node_id)
        locks = Locks(sql, self._store.id, shared=self._store.shared)
        claim.contended = not await locks.take({name for lane in found for name in lane.locks})
        found = [lane for lane in found if lane.locks <= locks.held]
        before = self._last_served
        room, deal = await self._deal(sql, locks, claim, found, most)
        if ids := [pick.id for pick in claim.picks if pick.job is None]:
            claim.rows = await self._store.jobs.own(sql, self._node_id, ids)
        await caps.add_places(sql, self._node_id, [one.place for one in claim.picks if one.place])
        for name, old in room.turns.items():
            turn = Turn(deal.last_of_agents[name], old.starts + room.started[name])
            if numbers := range(old.starts + 1, turn.starts + 1):
                now, kept = self._clock.now(), self._largest_rate(name)
                await caps.add_starts(sql, name, numbers, now, kept=kept)
            if turn != old:
                await caps.set_turn(sql, name, turn)
        # Of two nodes that pass the turn on at once, one is left out. That skips nobody's turn.
        moved = self._store.shared and deal.last_served != before
        if moved and await locks.take({pool := self._pool()}):
            await caps.set_turn(sql, pool, Turn(deal.last_served))
            self._pool_turn = deal.last_served

    async def _deal(
        self, sql: Sql, locks: Locks | None, claim: Claim, found: list[Lane], most: int
    ) -> tuple[Room, Deal]:
        now, slots, last = self._clock.now(), self._slots, self._last_served
        room = Room(sql, now, most + 1)
        await room.read_agents({lane.offer.id: lane.offer for lane in found if lane.locks}.values())
        await room.read_principals(lane.principal for lane in found if lane.max_running)
        deal = Deal(sql, found, room=room, slots=slots, locks=locks, now=now, last_served=last)
        claim.is_full = await deal.run(most, claim.picks)
        claim.leaves_jobs = deal.leaves_jobs
        self._last_served = deal.last_served
        return room, deal

    def _largest_rate(self, name: str) -> int:
        offers = [*self._registry.offers(), *(one.offer for one in self._registry.local.values())]
        return max(offer.rate.count for offer in offers if offer.name == name and offer.rate)

"""Dealing free slots to lanes.

Each slot goes to the next principal, and there to its first job that the caps allow. Where an
agent's cap is scarcer than the slots, its places go round by themselves. Otherwise other agents'
jobs could leave the turn with the same principal whenever a place comes free.
"""

import math
from typing import NamedTuple

from arcp.runtime.jobs.job import Job
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.upkeep.claims.lane import Kind, Lane, principal_lock, turn_of
from arcp.runtime.upkeep.claims.room import Room
from arcp.store import lanes
from arcp.store.caps import Locks, Place
from arcp.store.database import Sql
from arcp.store.lanes import Head

MOST_BYTES = 2 * 1024 * 1024  # A claim ends with the job that takes it past this.
# A job that keeps a record does work in each of the next commits, so a claim takes fewer of them.
MOST_RECORDED = 12


class Start(NamedTuple):
    """A start that counts against its agent's rate."""

    agent: str
    number: int


class Pick(NamedTuple):
    """A job for which a slot is reserved."""

    id: str
    job: Job | None  # It is in memory already.
    place: Place | None
    start: Start | None

    @property
    def place_number(self) -> int | None:
        return None if self.place is None else self.place.number


class Deal:
    def __init__(
        self,
        sql: Sql,
        found: list[Lane],
        *,
        room: Room,
        slots: Slots,
        locks: Locks | None,
        now: float,
        last_served: str,
    ) -> None:
        self.last_served = last_served
        self.last_of_agents = {name: turn.principal for name, turn in room.turns.items()}
        self._sql = sql
        self._room = room
        self._slots = slots
        self._locks = locks  # Outside a transaction there are none.
        self._now = now
        self._lanes: dict[str, list[Lane]] = {}
        for lane in found:
            self._lanes.setdefault(lane.principal, []).append(lane)
        self._left = 0

    @property
    def leaves_jobs(self) -> bool:
        """It has locked jobs that it did not take, and that another node may have passed over."""
        every = (lane for own in self._lanes.values() for lane in own)
        return any(lane.heads and lane.kind is not Kind.RETURNING for lane in every)

    async def run(self, most: int, picks: list[Pick]) -> bool:
        """Add to `picks`, which the caller must see to after a failure. True if it has no room."""
        size = recorded = 0
        while size < MOST_BYTES and (left := min(most - len(picks), self._slots.free)) > 0:
            self._left = left
            if not self._lanes:
                return False
            principal = min(self._lanes, key=lambda name: turn_of(name, self.last_served))
            if (lane := await self._best(principal)) is None:
                del self._lanes[principal]
                continue
            if self._room.of_agent(lane.offer, rated=lane.is_rated) <= left:
                lane = await self._next_of_agent(lane)
            if self._slots.free <= 0:  # A new job has taken it during those reads.
                break
            if lane.principal == principal:
                self.last_served = principal
            size += lane.heads[0].size
            picks.append(self._pick(lane))
            recorded += lane.offer.recorded and lane.kind is not Kind.RETURNING
            if recorded == MOST_RECORDED:
                break
        return True

    async def _best(self, principal: str, agent: str | None = None) -> Lane | None:
        own = [lane for lane in self._lanes[principal] if agent in (None, lane.offer.name)]
        ready = [lane for lane in own if await self._is_ready(lane)]
        return min(ready, key=Lane.order, default=None)

    async def _next_of_agent(self, wanted: Lane) -> Lane:
        agent = wanted.offer.name
        last = self.last_of_agents[agent]
        for principal in sorted(self._lanes, key=lambda name: turn_of(name, last)):
            if (lane := await self._best(principal, agent)) is not None:
                self.last_of_agents[agent] = principal
                return lane
        return wanted

    async def _is_ready(self, lane: Lane) -> bool:
        room = self._room
        if room.of_agent(lane.offer, rated=lane.is_rated) <= 0:
            return False
        if not lane.heads and lane.has_more and room.admits(lane.principal, lane.max_running):
            await self._read_heads(lane)
        if not lane.heads:
            return False
        # The principal's policy has changed, so the lane has jobs with a cap and jobs without.
        mixed = lane.heads[0].max_running and not lane.max_running
        if mixed and self._locks and await self._locks.take({principal_lock(lane.principal)}):
            await room.read_principals([lane.principal])
        return room.admits(lane.principal, lane.heads[0].max_running)

    async def _read_heads(self, lane: Lane) -> None:
        """It reads the lane's share, and twice as much each time that this was too little."""
        share = max(math.ceil(self._left / len(self._lanes)), len(lane.dealt))
        room = min(self._room.of_agent(lane.offer, rated=lane.is_rated), self._left)
        limit = len(lane.dealt) + int(min(share, room, lane.max_running or share))
        agent, principal = lane.offer.id, lane.principal
        if lane.kind is Kind.QUEUED:
            heads = await lanes.queued_heads(self._sql, agent, principal, limit)
        elif lane.kind is Kind.WOKEN:
            heads = await lanes.woken_heads(self._sql, agent, principal, self._now, limit)
        else:
            heads = []
            requests = self._slots.returning.get(agent, {}).get(principal, [])
            for rank, number, job, *_ in requests[:limit]:
                heads.append(Head(job.id, rank, number, job.row.spec.max_running, 0))
                lane.jobs[job.id] = job
        lane.heads.extend(head for head in heads if head.id not in lane.dealt)
        lane.has_more = len(heads) == limit

    def _pick(self, lane: Lane) -> Pick:
        head, offer, room = lane.heads.popleft(), lane.offer, self._room
        lane.dealt.add(head.id)
        self._slots.reserve()
        place = start = None
        if offer.concurrency or head.max_running:
            place = Place(
                self._slots.places.new(),
                agent=offer.name if offer.concurrency else None,
                principal=lane.principal if head.max_running else None,
            )
            room.use(place)
        if lane.is_rated:
            room.started[offer.name] += 1
            start = Start(offer.name, room.turns[offer.name].starts + room.started[offer.name])
        return Pick(head.id, lane.jobs.get(head.id), place, start)

"""Finding the lanes whose turn is near. It only reads, so a blocked queue costs no write."""

import asyncio
import heapq

from arcp.runtime.core.holdings import Holdings
from arcp.runtime.jobs.slots import Request
from arcp.runtime.rules.offers import Offer
from arcp.runtime.upkeep.claims.lane import Kind, Lane, turn_of
from arcp.runtime.upkeep.claims.room import Room
from arcp.store import lanes
from arcp.store.database import Sql
from arcp.store.lanes import Front

_SPARE = 2  # Another node may be taking the only job of a lane.
_LARGEST_PAGE = 256


class Survey:
    def __init__(
        self, sql: Sql, room: Room, holdings: Holdings, *, now: float, slots: int, last_served: str
    ) -> None:
        self.lanes: list[Lane] = []
        self._sql = sql
        self._room = room
        self._holdings = holdings
        self._now = now
        self._slots = slots
        self._last_served = last_served

    async def add(self, offer: Offer, kind: Kind, returning: dict[str, list[Request]]) -> None:
        """Add as many of the agent's lanes as there are slots. It passes over full principals."""
        if (room := self._room.of_agent(offer, rated=kind is Kind.QUEUED)) <= 0:
            return
        after = self._room.turns[offer.name].principal if room <= self._slots else self._last_served
        wanted = int(min(room, self._slots)) + _SPARE
        known = None
        if kind is Kind.RETURNING:
            known = [
                Front(name, lane[0].job.row.spec.max_running, None)
                for name, lane in returning.items()
            ]
        elif kind is Kind.WOKEN:
            known = await lanes.few_due(self._sql, offer.id, self._now)
        if known is None:
            found = await self._go_round(offer.id, after, wanted, woken=kind is Kind.WOKEN)
        else:
            found = await self._ready(known)
        for front in heapq.nsmallest(wanted, found, key=lambda one: turn_of(one.principal, after)):
            self.lanes.append(Lane(offer, front.principal, kind, front.max_running))

    async def _go_round(self, agent: str, after: str, wanted: int, *, woken: bool) -> list[Front]:
        found: list[Front] = []
        position, size, wrapped = after, wanted, False
        while len(found) < wanted:
            page = await lanes.fronts(self._sql, agent, position, size, woken=woken)
            page = [front for front in page if not wrapped or front.principal <= after]
            # A job that has yet to begin waits until its principal has the memory for it.
            fitting = [one for one in page if woken or not self._holdings.is_full(one.principal)]
            found += await self._ready(fitting)
            if len(page) == size:
                position, size = page[-1].principal, min(4 * size, _LARGEST_PAGE)
                await asyncio.sleep(0)  # SQLite's reads do not suspend.
            elif wrapped or not after:
                break
            else:
                position, wrapped = "", True
        return found

    async def _ready(self, fronts: list[Front]) -> list[Front]:
        due = [front for front in fronts if front.wake_at is None or front.wake_at <= self._now]
        await self._room.read_principals(one.principal for one in due if one.max_running)
        return [front for front in due if self._room.admits(front.principal, front.max_running)]

"""How much room the caps leave, as the store said at one moment."""

import math
from collections import Counter
from collections.abc import Iterable

from arcp.runtime.rules.offers import Offer
from arcp.runtime.rules.rates import Rate
from arcp.store import caps
from arcp.store.caps import Turn
from arcp.store.database import Sql


class Room:
    """An agent's versions share its counts, and each is held to its own figures."""

    def __init__(self, sql: Sql, now: float, most: int) -> None:
        self.turns: dict[str, Turn] = {}
        self.opens_at = math.inf  # A rate allows more from then on.
        self.started: Counter[str] = Counter()
        self._sql = sql
        self._now = now
        self._most = most  # No more room than this is looked for.
        self._of_agents: dict[str, int] = {}
        self._of_principals: dict[str, int] = {}
        self._starts_left: dict[str, int] = {}

    async def read_agents(self, offers: Iterable[Offer]) -> None:
        if not (capped := [offer for offer in offers if offer.concurrency or offer.rate]):
            return
        self.turns = await caps.turns(self._sql, [offer.name for offer in capped])
        limited = {offer.name for offer in capped if offer.concurrency is not None}
        self._of_agents = await caps.running_of_agents(self._sql, list(limited))
        for offer in capped:
            if offer.rate is not None:
                self._starts_left[offer.id] = await self._read_starts(offer.name, offer.rate)

    async def _read_starts(self, name: str, rate: Rate) -> int:
        before, most = self.turns[name].starts - rate.count, min(rate.count, self._most)
        starts = await caps.starts_after(self._sql, name, before, most)
        for left in range(most):
            free_at = starts.get(before + left + 1, -math.inf) + rate.period
            if free_at > self._now:
                self.opens_at = min(self.opens_at, free_at)
                return left
        return most

    async def read_principals(self, names: Iterable[str]) -> None:
        unread = [name for name in set(names) if name not in self._of_principals]
        self._of_principals |= await caps.running_of_principals(self._sql, unread)

    def of_agent(self, offer: Offer, *, rated: bool) -> float:
        room = math.inf
        if offer.concurrency is not None:
            room = offer.concurrency - self._of_agents[offer.name]
        if rated and offer.rate is not None:
            room = min(room, self._starts_left[offer.id] - self.started[offer.name])
        return room

    def admits(self, principal: str, max_running: int | None) -> bool:
        """False also if the principal's count was not read."""
        return max_running is None or self._of_principals.get(principal, math.inf) < max_running

    def use(self, place: caps.Place) -> None:
        if place.agent is not None:
            self._of_agents[place.agent] += 1
        if place.principal is not None:
            self._of_principals[place.principal] += 1

"""Which nodes live and what they offer, by the database's clock and never by their own."""

import asyncio
import logging
import math
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import msgspec
from msgspec import Struct

from arcp.clock import SharedClock
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.rules.offers import Offer
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.nodes import Nodes, Replaced
from arcp.transport.link import RESTART
from arcp.units import timestamp
from arcp.wire.messages import NodeSummary

if TYPE_CHECKING:
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

_LONGEST_BEAT = 1.0
_LEAST_PATIENCE = 2.0
# In units of `node_timeout`:
_BEAT = 0.1
_PATIENCE = 0.5  # with a database that does not answer
_SEND_AWAY = 3  # the clients of a node that is cut off from the database
_REMEMBER = 30  # an agent that no node offers any more, so that jobs queue while workers restart


class _Report(Struct):
    """What a node says of itself. This is a stored format."""

    host: str
    offers: list[Offer]
    running: int
    max_running: int
    sessions: int
    draining: bool
    started_at: float
    timeout: float  # of silence, after which it may be taken for dead


_read_report = msgspec.json.Decoder(_Report).decode


class Membership:
    def __init__(self, node: "Node") -> None:
        self._node = node
        self._database = cast(SharedDatabase, node.store.database)
        # On connections of its own: whatever else waits for a lock, the heartbeat goes on.
        self._nodes = Nodes(self._database.reserved) if node.store.shared else node.store.nodes
        self._timeout = node.settings.node_timeout
        self._patience = max(_PATIENCE * self._timeout, _LEAST_PATIENCE)
        self._started_at = 0.0
        self._beat_at = 0.0  # the last heartbeat that landed
        self._connected_since = 0.0  # with no gap in the heartbeats
        self._remembered: dict[str, tuple[Offer, float]] = {}
        self._watch = Alarm(node.clock)
        self.look_again = self._watch.ring
        self.has_peers = False
        self.cut_off = False
        self.left = False

    async def join(self) -> None:
        node = self._node
        if not node.store.shared:  # whoever had this file before is gone
            for id, _, _ in await self._nodes.all():
                await self._remove(id, seen_by=math.inf)
        now = await self._database.time() if node.store.shared else node.clock.now()
        self._started_at = self._beat_at = self._connected_since = now
        await self._nodes.join(node.id, now, msgspec.json.encode(self._report()))
        if node.store.shared:
            await self.survey()

    async def leave(self) -> None:
        self.left = True
        await self._remove(self._node.id, seen_by=math.inf)

    async def _remove(self, id: str, *, seen_by: float) -> bool:
        until = self._node.clock.now() + self._node.settings.resume_window
        return await self._nodes.remove(id, seen_by=seen_by, sessions_until=until)

    def _report(self) -> _Report:
        node, settings = self._node, self._node.settings
        offers = [agent.offer for agent in node.agents.local.values()]
        running = settings.max_running - node.slots.free
        return _Report(
            *(socket.gethostname(), offers, running, settings.max_running, len(node.sessions)),
            *(node.draining, self._started_at, self._timeout),
        )

    async def describe(self) -> list[NodeSummary]:
        node, summaries = self._node, []
        for id, seen_at, data in await node.store.nodes.all():
            own = id == node.id
            report = self._report() if own else _read_report(data)
            summaries.append(
                NodeSummary(
                    *(id, report.host, [offer.id for offer in report.offers], report.running),
                    *(report.max_running, report.sessions, report.draining),
                    timestamp(report.started_at),
                    timestamp(node.clock.now() if own else seen_at),
                )
            )
        return summaries

    # This node's heartbeat

    async def keep_alive(self) -> None:
        """Raises `Replaced` once the others have taken this node for dead."""
        loop = self._node.loop
        reached_at = loop.time()
        while not self.left:
            try:
                async with asyncio.timeout(self._patience):
                    await self._beat()
                self.cut_off, reached_at = False, loop.time()
                self.look_again()
            except Replaced:
                if not self.left:
                    raise
            except (StoreError, TimeoutError) as error:
                logger.debug("cannot report to the database: %r", error)
                self.cut_off = True
                if isinstance(error, TimeoutError):  # the other connections are as dead
                    self._database.reset()
                if loop.time() - reached_at > _SEND_AWAY * self._timeout:
                    self._send_clients_away()
            await asyncio.sleep(min(_BEAT * self._timeout, _LONGEST_BEAT))

    async def _beat(self) -> None:
        node = self._node
        await self._database.evict(node.id)
        asked_at = node.clock.now()
        now = await self._database.time()
        # A slow answer says little: the clock is set only when the answer proves it wrong.
        if isinstance(node.clock, SharedClock) and not asked_at <= now <= node.clock.now():
            node.clock.set(now)
        await self._nodes.beat(node.id, now, msgspec.json.encode(self._report()))
        # An outage or a pause may have been everyone's: the others get their full time.
        if self.cut_off or not 0 <= now - self._beat_at <= _PATIENCE * self._timeout:
            self._connected_since = now
        self._beat_at = now

    def _send_clients_away(self) -> None:
        """The database may be fine for the other nodes, and this one will never hear of it."""
        for connection in list(self._node.connections):
            if connection.parent is None:
                connection.close(RESTART, "this node cannot reach its database")

    # The others

    async def watch_peers(self) -> None:
        strands_sought_at = 0.0
        while True:
            await self._watch.wait(_LONGEST_BEAT)
            now = self._beat_at
            with suppress(StoreError, TimeoutError):
                async with asyncio.timeout(max(self._timeout, self._patience)):
                    await self._remove_dead(now, await self.survey())
            seen_all = now - self._connected_since > _REMEMBER * self._timeout
            if seen_all and now - strands_sought_at > self._timeout:
                strands_sought_at = now
                self._node.dispatcher.look_at("stranded")

    async def survey(self) -> list[tuple[str, float, _Report]]:
        """Learn the other nodes' agents, and return each node's id, last heartbeat and report."""
        rows = await self._nodes.all()
        peers = [(id, at, _read_report(data)) for id, at, data in rows if id != self._node.id]
        self.has_peers = bool(peers)
        self._learn([self._report(), *(report for _, _, report in peers)])
        return peers

    def _learn(self, reports: list[_Report]) -> None:
        """Every node comes to the same defaults: the newest that is marked, or else the oldest."""
        now, offers = self._beat_at, []
        for report in sorted(reports, key=lambda report: report.started_at):
            self._remembered |= {offer.id: (offer, now) for offer in report.offers}
            if not report.draining:
                offers += report.offers
        oldest = now - _REMEMBER * self._timeout
        self._remembered = {id: seen for id, seen in self._remembered.items() if seen[1] >= oldest}
        names, ids = {offer.name for offer in offers}, {offer.id for offer in offers}
        for offer, _ in sorted(self._remembered.values(), key=lambda seen: -seen[1]):
            if offer.id not in ids:  # a default that is gone yields to any version that is here
                default = offer.default and offer.name not in names
                offers.append(msgspec.structs.replace(offer, default=default))
        self._node.agents.replace(offers)

    async def _remove_dead(self, now: float, peers: list[tuple[str, float, _Report]]) -> None:
        dead = [
            (id, seen_at, report)
            for id, seen_at, report in peers
            if max(seen_at, self._connected_since) < now - report.timeout
        ]
        for id, _, _ in dead:  # all of them first: one may hold a lock that frees another
            await self._database.evict(id)
        for id, seen_at, report in dead:
            if await self._remove(id, seen_by=seen_at):
                logger.warning("node %s on %s is dead; its jobs are freed", id, report.host)
                self._node.dispatcher.look_at("due")

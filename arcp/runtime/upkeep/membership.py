"""Which nodes live and what they offer, by the database's clock and never by their own."""

import asyncio
import logging
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import cast

import msgspec
from msgspec import Struct

from arcp import deadlines
from arcp.clock import SharedClock
from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.agenda import Agenda, Chore
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hints import Hints
from arcp.runtime.jobs.outbox import Outbox
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules.offers import Offer
from arcp.runtime.upkeep.deputy import Deputy
from arcp.runtime.upkeep.local_sessions import LocalSessions
from arcp.store import stand_in
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.nodes import Nodes, Replaced
from arcp.units import timestamp
from arcp.wire.messages import NodeSummary

logger = logging.getLogger("arcp.runtime")

_LONGEST_BEAT = 1.0
_LEAST_PATIENCE = 2.0
_LONGEST_INTRODUCTION, _INTRODUCTION_POLL = 3 * _LONGEST_BEAT, 0.05
# These are multiples of `node_timeout`.
_BEAT = 0.1
_PATIENCE = 0.5  # A heartbeat waits this long for the database.
_SEND_AWAY = 3  # A node that is cut off from the database then sends its clients away.
_REMEMBER = 30  # An agent outlasts its last node by this, so jobs queue while workers restart.


class _Report(Struct):
    """What a node says of itself. This is a stored format."""

    host: str
    offers: list[Offer]
    running: int
    max_running: int
    sessions: int
    draining: bool
    started_at: float
    timeout: float  # After this much silence it may be taken for dead.
    hooks: frozenset[str] = frozenset()
    known_hooks: frozenset[str] = frozenset()  # It records calls of these, its own and others'.


_read_report = msgspec.json.Decoder(_Report).decode


class Membership:
    """This node among the others. With a store that is not shared, it is a cluster of one."""

    def __init__(
        self,
        basics: Basics,
        *,
        registry: Registry,
        slots: Slots,
        sessions: LocalSessions,
        agenda: Agenda,
        hints: Hints,
        outbox: Outbox,
    ) -> None:
        self._id = basics.node_id
        self._settings = basics.settings
        self._clock = basics.clock
        self._store = store = basics.store
        self._registry = registry
        self._slots = slots
        self._sessions = sessions
        self._agenda = agenda
        self._hints = hints
        self._outbox = outbox
        self._database = cast(SharedDatabase, store.database)
        # The heartbeat has connections of its own, so it goes on whatever else waits for a lock.
        self._nodes = Nodes(self._database.reserved) if store.shared else store.nodes
        self._timeout = basics.settings.node_timeout
        self._patience = max(_PATIENCE * self._timeout, _LEAST_PATIENCE)
        self._started_at = 0.0
        self._beat_at = 0.0  # The last heartbeat landed then.
        self._connected_since = 0.0  # The heartbeats have had no gap since then.
        self._remembered: dict[str, tuple[Offer, float]] = {}
        self._watch = Alarm(self._clock)
        self.look_again = self._watch.ring
        self.cut_off = False
        self.left = False

    async def join(self) -> None:
        if not self._store.shared:  # Whoever had this store before is gone.
            for id, _, _ in await self._nodes.all():
                await self._remove(id, seen_by=math.inf)
        now = await self._database.time() if self._store.shared else self._clock.now()
        self._started_at = self._beat_at = self._connected_since = now
        await self._nodes.join(self._id, now, msgspec.json.encode(self._report()))
        if self._store.shared:
            await self.survey()

    async def announce(self) -> None:
        """Tell the other nodes to look at who is there."""
        self._hints.nodes_changed()
        await self._hints.flush()

    async def introduce_hooks(self) -> None:
        """Wait a little, until each other node records the calls of hooks that are new to it."""
        with suppress(StoreError, TimeoutError):
            async with deadlines.timeout(_LONGEST_INTRODUCTION):
                while (own := self._outbox.own) and any(
                    not own <= report.known_hooks for _, _, report in await self.survey()
                ):
                    await asyncio.sleep(_INTRODUCTION_POLL)

    async def leave(self) -> None:
        self.left = True
        await self._remove(self._id, seen_by=math.inf)
        self._hints.chore(Chore.DUE)
        await self.announce()

    async def _remove(self, id: str, *, seen_by: float) -> bool:
        # Most welcomes promise whole seconds.
        until = self._clock.now() + math.ceil(self._settings.resume_window)
        return await self._nodes.remove(id, seen_by=seen_by, sessions_until=until)

    def _report(self) -> _Report:
        return _Report(
            host=socket.gethostname(),
            offers=[agent.offer for agent in self._registry.local.values()],
            running=self._slots.used,
            max_running=self._slots.count,
            sessions=len(self._sessions),
            draining=self._slots.draining,
            started_at=self._started_at,
            timeout=self._timeout,
            hooks=self._outbox.own,
            known_hooks=self._outbox.known,
        )

    async def describe(self) -> list[NodeSummary]:
        summaries = []
        for id, seen_at, data in await self._store.nodes.all():
            own = id == self._id
            report = self._report() if own else _read_report(data)
            summary = NodeSummary(
                id=id,
                host=report.host,
                agents=[offer.id for offer in report.offers],
                running=report.running,
                max_running=report.max_running,
                sessions=report.sessions,
                draining=report.draining,
                started_at=timestamp(report.started_at),
                seen_at=timestamp(self._clock.now() if own else seen_at),
            )
            summaries.append(summary)
        return summaries

    # This node's heartbeat

    def deputy(self) -> Deputy:
        return Deputy(stand_in.orders(self._database.url, self._id, self._timeout))

    async def keep_alive(self, tried: Callable[[], object]) -> None:
        """Raises `Replaced` once the others have taken this node for dead."""
        loop = asyncio.get_running_loop()
        reached_at = loop.time()
        while not self.left:
            try:
                async with deadlines.timeout(self._patience):
                    await self._beat()
                self.cut_off, reached_at = False, loop.time()
                self.look_again()
            except Replaced:
                if not self.left:
                    raise
            except (StoreError, TimeoutError) as error:
                logger.debug("cannot report to the database: %r", error)
                if not self.cut_off:  # The loop may have been blocked since the last heartbeat.
                    reached_at = max(reached_at, loop.time() - self._patience)
                self.cut_off = True
                if isinstance(error, TimeoutError):  # The other connections are as dead.
                    self._database.reset()
                if loop.time() - reached_at > _SEND_AWAY * self._timeout:
                    # The database may be fine for the others, and this node would never hear.
                    self._sessions.send_clients_away("this node cannot reach its database")
            tried()
            await asyncio.sleep(min(_BEAT * self._timeout, _LONGEST_BEAT))

    async def _beat(self) -> None:
        await self._database.evict(self._id)
        asked_at = self._clock.now()
        now = await self._database.time()
        # A slow answer says little: the clock is set only when the answer proves it wrong.
        if isinstance(self._clock, SharedClock) and not asked_at <= now <= self._clock.now():
            self._clock.set(now)
        report = msgspec.json.encode(self._report())
        await self._nodes.beat(self._id, now, report, self._store.confirmed_commits)
        # An outage or a pause may have been everyone's: the others get their full time.
        if self.cut_off or not 0 <= now - self._beat_at <= _PATIENCE * self._timeout:
            self._connected_since = now
        self._beat_at = now

    # The others

    async def watch_peers(self) -> None:
        unoffered_sought_at = 0.0
        while True:
            await self._watch.wait(_LONGEST_BEAT)
            now = self._beat_at
            with suppress(StoreError, TimeoutError):
                async with deadlines.timeout(max(self._timeout, self._patience)):
                    await self._remove_dead(now, await self.survey())
            connected_for = now - self._connected_since
            if min(connected_for, now - unoffered_sought_at) > self._timeout:
                unoffered_sought_at = now
                self._agenda.add(Chore.STRANDED)
                if connected_for > _REMEMBER * self._timeout:  # Only this one ends jobs.
                    self._agenda.add(Chore.UNOFFERED)

    async def survey(self) -> list[tuple[str, float, _Report]]:
        """Learn the other nodes' agents, and return each node's id, last heartbeat and report."""
        rows = await self._nodes.all()
        peers = [(id, at, _read_report(data)) for id, at, data in rows if id != self._id]
        self._hints.expect_peers(bool(peers))
        self._outbox.learn(hook for _, _, report in peers for hook in report.hooks)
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
            if offer.id not in ids:  # A default that is gone yields to any version that is here.
                default = offer.default and offer.name not in names
                offers.append(msgspec.structs.replace(offer, default=default))
        self._registry.replace(offers)

    async def _remove_dead(self, now: float, peers: list[tuple[str, float, _Report]]) -> None:
        dead = [
            (id, seen_at, report)
            for id, seen_at, report in peers
            if max(seen_at, self._connected_since) < now - report.timeout
        ]
        for id, _, _ in dead:  # All go first, since one may hold a lock that frees another.
            await self._database.evict(id)
        for id, seen_at, report in dead:
            if await self._remove(id, seen_by=seen_at):
                logger.warning("node %s on %s is dead; its jobs are freed", id, report.host)
                self._agenda.add(Chore.DUE)

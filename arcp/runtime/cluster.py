"""This node among the others. They never talk to each other, only to the database."""

import asyncio
import logging
import math
import socket
from contextlib import suppress
from typing import TYPE_CHECKING, cast

import msgspec
from msgspec import Struct

from arcp.clock import SharedClock
from arcp.runtime.agents import Offer
from arcp.runtime.alarm import Alarm
from arcp.runtime.logs import Log
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.nodes import Replaced
from arcp.units import timestamp
from arcp.wire.messages import NodeSummary

if TYPE_CHECKING:
    from arcp.runtime.node import Node

logger = logging.getLogger("arcp.runtime")

_POLL = 1.0
_BEATS_PER_TIMEOUT = 10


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


class Cluster:
    """With a store that is not shared, a cluster of one."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._nodes = node.store.nodes
        self._database = cast(SharedDatabase, node.store.database)
        self._started_at = node.clock.now()
        self._has_peers = False
        self._beat = Alarm(node.clock)
        self._poll = Alarm(node.clock)
        self._unsure: set[str] = set()  # logs whose hints may have come before we listened
        self._connected_since: float | None = None

    async def join(self) -> None:
        node = self._node
        if not node.store.shared:  # whoever had this file before is gone
            for id, _, _ in await self._nodes.all():
                await self._remove(id, seen_by=math.inf)
        await self._nodes.join(node.id, node.clock.now(), self._report())
        if node.store.shared:
            self._database.listen(self._heard)
            await self._meet_peers()
            self.hint("node")

    async def leave(self) -> None:
        await self._remove(self._node.id, seen_by=math.inf)

    async def _remove(self, id: str, *, seen_by: float) -> bool:
        until = self._node.clock.now() + self._node.settings.resume_window
        return await self._nodes.remove(id, seen_by=seen_by, sessions_until=until)

    def _report(self) -> bytes:
        node, settings = self._node, self._node.settings
        offers = [agent.offer for agent in node.agents.local.values()]
        running = settings.max_running - node.slots.free
        return msgspec.json.encode(
            _Report(
                *(socket.gethostname(), offers, running, settings.max_running, len(node.sessions)),
                *(node.draining, self._started_at, settings.node_timeout),
            )
        )

    async def describe(self) -> list[NodeSummary]:
        node, summaries = self._node, []
        for id, seen_at, data in await self._nodes.all():
            if id == node.id:
                seen_at, data = node.clock.now(), self._report()
            report = msgspec.json.decode(data, type=_Report)
            summaries.append(
                NodeSummary(
                    *(id, report.host, [offer.id for offer in report.offers], report.running),
                    *(report.max_running, report.sessions, report.draining),
                    *(timestamp(report.started_at), timestamp(seen_at)),
                )
            )
        return summaries

    # Hints: sent after a commit, and only ever a reason to look sooner.

    def hint(self, text: str) -> None:
        if self._has_peers:
            self._database.hint(text)

    def log_grew(self, log: Log) -> None:
        if self._has_peers:
            self._database.hint(f"{log.id}:{log.length}")

    def session_moved(self, session_id: str, epoch: int) -> None:
        self.hint(f"{session_id}:{epoch}")

    def refresh(self, log: Log) -> None:
        """For a log that has just got its follower, whose length was read a moment ago."""
        if self._node.store.shared and not log.owned:
            self._unsure.add(log.id)
            self._poll.ring()

    def _heard(self, hint: str) -> None:
        node, (name, _, number) = self._node, hint.partition(":")
        if name.startswith("job_"):
            node.logs.heard(name, int(number))
        elif name.startswith("sig_"):
            node.signals.heard(name)
        elif name.startswith("sess_"):
            older = node.sessions.get(name)
            if older is not None and older.delivery.epoch < int(number):
                older.delivery.fenced()
        elif name == "node":
            self._has_peers = True
            self._beat.ring()
        else:
            node.dispatcher.look_at(name)

    # Polling

    async def keep_alive(self) -> None:
        """Raises `Replaced` once the others have taken this node for dead."""
        node = self._node
        while True:
            try:
                if isinstance(node.clock, SharedClock):
                    node.clock.set(await self._database.time())
                await self._nodes.beat(node.id, node.clock.now(), self._report())
                await self._meet_peers()
            except Replaced:
                raise
            except StoreError as error:
                logger.debug("cannot report to the database: %s", error)
                self._connected_since = None
            await self._beat.wait(min(_POLL, node.settings.node_timeout / _BEATS_PER_TIMEOUT))

    async def _meet_peers(self) -> None:
        node, now = self._node, self._node.clock.now()
        if self._connected_since is None:
            self._connected_since = now
        peers = [row for row in await self._nodes.all() if row[0] != node.id]
        self._has_peers = bool(peers)
        for id, seen_at, data in peers:
            report = msgspec.json.decode(data, type=_Report)
            for offer in report.offers:  # kept, so that jobs queue while their workers restart
                if offer.id not in node.agents.local:
                    node.agents.add(offer)
            # After an outage of the database, the others get their full time to come back.
            if max(seen_at, self._connected_since) < now - report.timeout:
                await self._database.evict(id)
                if await self._remove(id, seen_by=seen_at):
                    logger.warning("node %s on %s is dead; its jobs are freed", id, report.host)
                    node.dispatcher.look_at("due")

    async def follow_logs(self) -> None:
        node, polled_at = self._node, 0.0
        while True:
            await self._poll.wait(_POLL)
            ids, self._unsure = list(self._unsure), set()
            if not ids or node.loop.time() - polled_at > _POLL:
                ids, polled_at = node.logs.written_elsewhere(), node.loop.time()
            with suppress(StoreError):
                for id, length in (await node.store.jobs.log_lengths(ids) if ids else {}).items():
                    node.logs.heard(id, length)
            await asyncio.sleep(0)

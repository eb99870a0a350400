"""This node among the others. They never talk to each other, only to the database."""

import asyncio
from contextlib import suppress
from typing import TYPE_CHECKING, cast

from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.logs import Log
from arcp.runtime.upkeep.membership import Membership
from arcp.store.database import SharedDatabase, StoreError
from arcp.wire.messages import NodeSummary

if TYPE_CHECKING:
    from arcp.runtime.node import Node

_POLL = 1.0
_POLL_WITHOUT_HINTS = 0.1


class Cluster:
    """With a store that is not shared, a cluster of one."""

    def __init__(self, node: "Node") -> None:
        self._node = node
        self._database = cast(SharedDatabase, node.store.database)
        self._poll = Alarm(node.clock)
        self._unsure: set[str] = set()  # logs whose hints may have come before we listened
        self.membership = Membership(node)

    async def join(self) -> None:
        await self.membership.join()
        if self._node.store.shared:
            self._database.listen(self._heard)
            await self._tell("node")

    async def leave(self) -> None:
        await self.membership.leave()
        await self._tell("node", "due")

    async def describe(self) -> list[NodeSummary]:
        return await self.membership.describe()

    # Hints: sent after a commit, and only ever a reason to look sooner.

    def hint(self, text: str) -> None:
        if self.membership.has_peers:
            self._database.hint(text)

    async def _tell(self, *hints: str) -> None:
        if self.membership.has_peers:
            for hint in hints:
                self._database.hint(hint)
            await self._database.send_hints()

    def log_grew(self, log: Log) -> None:
        if self.membership.has_peers:
            self._database.hint(f"{log.id}:{log.length}")

    def session_moved(self, session_id: str, epoch: int) -> None:
        self.hint(f"{session_id}:{epoch}")

    def refresh(self, log: Log) -> None:
        """For a log that has just got its follower, whose length was read a moment ago."""
        if log.owned:
            return
        if self._node.store.shared:
            self._unsure.add(log.id)
            self._poll.ring()
        else:  # the job may have ended, and left, since that read
            self._node.spawn(self._measure_once(log))

    async def _measure_once(self, log: Log) -> None:
        while log.followers:
            with suppress(StoreError):
                await self._measure([log.id])
                return
            await asyncio.sleep(_POLL)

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
            self.membership.look_again()
        else:
            node.dispatcher.look_at(name)

    # Polling

    async def follow_logs(self) -> None:
        node, polled_at = self._node, 0.0
        while True:
            interval = _POLL if self._database.listening else _POLL_WITHOUT_HINTS
            await self._poll.wait(interval)
            ids, self._unsure = list(self._unsure), set()
            if not ids or node.loop.time() - polled_at > interval:
                ids, polled_at = node.logs.written_elsewhere(), node.loop.time()
            with suppress(StoreError):
                if ids:
                    await self._measure(ids)
            await asyncio.sleep(0)

    async def _measure(self, ids: list[str]) -> None:
        logs = self._node.logs
        lengths = await self._node.store.jobs.log_lengths(ids)
        for id, length in lengths.items():
            logs.heard(id, length)
        if missing := set(ids).difference(lengths):
            for log in map(logs.open, missing.intersection(logs.written_elsewhere())):
                # A submitter follows its job before that is stored. Any other follower has seen
                # it stored, so it was swept: one record more makes the backlog find out and say so.
                if any(follow.offset is None for follow in log.followers):
                    log.grew(log.length + 1)

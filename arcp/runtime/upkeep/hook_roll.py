"""Which hooks the store's nodes have, and what becomes of one that none has any more."""

import asyncio
import logging
from contextlib import suppress

from arcp.runtime.core import hooks
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.outbox import Outbox
from arcp.store.database import StoreError
from arcp.store.hook_calls import HookCalls

logger = logging.getLogger("arcp.runtime")

_LONGEST_INTERVAL = 600.0
_INTERVALS_IN_PATIENCE = 8
# A node that has just started may be the first after an outage, and a node with the hook the next.
_INTERVALS_BEFORE_DROPPING = 6


class HookRoll:
    """A hook is missing while no node has it, and gone once that has lasted `hook_patience`.

    The calls of a missing hook wait for it. On a shared store new ones are recorded too, since its
    nodes may only be down. Those of a hook that is gone are dropped.
    """

    def __init__(self, basics: Basics, *, outbox: Outbox, stats: Stats) -> None:
        self._stored = HookCalls(basics.store.database)
        self._durable, self._shared = basics.store.durable, basics.store.shared
        self._clock = basics.clock
        self._outbox = outbox
        self._stats = stats
        self._patience = basics.settings.limits.hook_patience
        self._interval = min(_LONGEST_INTERVAL, self._patience / _INTERVALS_IN_PATIENCE)
        self._others: dict[str, float] = {}  # Some node last had each of these hooks then.
        self._warned: set[str] = set()

    @property
    def has_any(self) -> bool:
        return bool(self._outbox.known or self._others)

    async def enrol(self) -> None:
        """Call it before the node joins: whichever node hears of its hooks must find them here."""
        if self._durable and self._outbox.own:
            await self._stored.keep(self._outbox.own, self._clock.now())

    async def read(self) -> None:
        """Call it once the node has joined, and before any job can end on it."""
        if not self._durable:
            return
        seen = await self._stored.last_seen()
        self._others = {key: at for key, at in seen.items() if key not in self._outbox.own}
        if self._shared:
            self._outbox.learn(self._others)
            self._outbox.forget(self._gone())

    def _gone(self) -> list[str]:
        return [key for key, at in self._others.items() if at <= self._clock.now() - self._patience]

    async def run(self) -> None:
        alarm = Alarm(self._clock)
        started_at = looked_at = self._clock.now()
        while self._durable and (self._shared or self.has_any):
            with suppress(StoreError):
                await self._warn_of_missing()
            since = max(0, self._clock.now() - looked_at)
            await alarm.wait(max(0, self._interval - since))
            looked_at = self._clock.now()
            if not self.has_any:
                continue
            try:
                await self.enrol()
                await self.read()
                if self._clock.now() - started_at >= _INTERVALS_BEFORE_DROPPING * self._interval:
                    await self._drop_the_gone()
            except StoreError as error:
                logger.debug("cannot look after the list of hooks: %s", error)

    async def _warn_of_missing(self) -> None:
        seen_by = self._clock.now() - 2 * self._interval
        missing = {key for key, at in self._others.items() if at < seen_by or not self._shared}
        self._warned &= missing
        if missing <= self._warned:
            return
        for key, count in (await self._stored.count()).items():
            if key in missing - self._warned:
                self._warned.add(key)
                logger.warning(
                    "no node has %s, which keeps its %s up to the "
                    "hook_patience limit; if it was renamed, pass its old name as name=",
                    hooks.describe(key),
                    hooks.owed(count),
                )

    async def _drop_the_gone(self) -> None:
        seen_by = self._clock.now() - self._patience
        for key in self._gone():
            total = 0
            try:
                while count := await self._stored.drop_some(key, seen_by=seen_by):
                    total += count
                    await asyncio.sleep(0)
            finally:
                if total:
                    self._stats.hook_calls_given_up[key] += total
                    logger.error(
                        "%s is given up with %s: no node has had it within the hook_patience limit",
                        hooks.describe(key),
                        hooks.owed(total),
                    )
            # Its row stays until every node has had the time to stop recording calls for it.
            await self._stored.forget(key, seen_by=seen_by - 3 * self._interval)

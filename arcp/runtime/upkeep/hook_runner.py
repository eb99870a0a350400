"""Taking the calls that this node's hooks are owed from the store, and storing their outcomes.

A call's row goes only after its hook has returned, so a crash repeats a call and never loses one.
"""

import asyncio
import logging
import math
from contextlib import suppress

from arcp.runtime.core import hooks as hook_keys
from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hooks import Hooks
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.outbox import Outbox
from arcp.runtime.upkeep.hook_caller import HookCaller
from arcp.runtime.upkeep.hook_roll import HookRoll
from arcp.store.database import StoreError
from arcp.store.hook_calls import Head, HookCalls
from arcp.throttle import Throttle

logger = logging.getLogger("arcp.runtime")

_POLL = 1.0  # This is for other nodes' calls, and for a store that has failed.
_NEXT_LANES = 0.05
_LONGEST_WAIT = 3600.0
_TIME_TO_SETTLE = 10.0  # Other nodes leave a call alone for this long past its timeout.
_CATCH_UP_POLL = 0.002


class HookRunner:
    def __init__(self, basics: Basics, *, hooks: Hooks, outbox: Outbox, stats: Stats) -> None:
        self.stored = HookCalls(basics.store.database)
        self.roll = HookRoll(basics, outbox=outbox, stats=stats)
        self.next_due = math.inf
        self._node_id = basics.node_id
        self._store = basics.store
        self._clock = basics.clock
        self._limits = basics.settings.limits
        self._outbox = outbox
        self._alarm = outbox.alarm
        self._callers = [HookCaller(hook, hooks, basics, stats, self._alarm) for hook in hooks]
        self._complaints = Throttle()
        self._turn = asyncio.Lock()
        self._in_doubt: list[str] = []  # The store may have given this node these, unbeknown to it.
        self._last_due = math.inf  # A node that stops takes no call that falls due after this.

    @property
    def grace(self) -> float:
        """How long a stop may wait for calls."""
        return self._limits.hook_grace if self._callers else 0

    async def run(self) -> None:
        try:
            while self._callers:
                wait = _POLL if self._store.shared else _LONGEST_WAIT
                if not await self._look():
                    wait = _POLL
                await self._alarm.wait(max(0, min(wait, self.next_due - self._clock.now())))
                await asyncio.sleep(0)  # SQLite's statements do not suspend.
        finally:
            for caller in self._callers:
                caller.stop()

    @property
    def is_busy(self) -> bool:
        under_way = any(caller.running or caller.outcomes for caller in self._callers)
        return under_way or self._outbox.has_news or self._turn.locked()

    async def catch_up(self, give_up_at: float = math.inf) -> bool:
        """Wait until no call is due or under way, or the store fails. False if it gave up first."""
        loop = asyncio.get_running_loop()
        while self._callers and await self._look() and self.is_busy:
            while True:
                if loop.time() >= give_up_at:
                    return False
                await asyncio.sleep(_CATCH_UP_POLL)
                if not any(caller.running for caller in self._callers):
                    break
        return True

    async def finish(self) -> None:
        """Give the calls that are due a last, short chance. In memory, all are due."""
        if not self._callers:
            return
        self._last_due = self._clock.now()
        with suppress(TimeoutError, StoreError):
            async with asyncio.timeout(self.grace):
                if not self._store.durable:
                    await self._look()  # This stores the failures so far.
                    await self.stored.make_all_due()
                await self.catch_up()
        for caller in self._callers:
            caller.stop()
        await self._look()
        if not self._store.shared:
            with suppress(StoreError):
                await self._report_what_is_left()

    async def _report_what_is_left(self) -> None:
        for key, count in (await self.stored.count()).items():
            what, calls = hook_keys.describe(key), hook_keys.owed(count)
            if self._store.durable:
                logger.warning("%s has %s for the next start", what, calls)
            else:
                logger.error(
                    "%s loses %s, since the store is in memory", what, calls, extra={"hook": key}
                )

    async def _look(self) -> bool:
        """Returns whether the store answered."""
        async with self._turn:
            self._outbox.has_news = False
            try:
                if self._in_doubt and self._store.shared:
                    await self.stored.give_back(self._in_doubt, self._node_id)
                self._in_doubt = []
                await self._store_outcomes()
                self.next_due = min([await self._start_due(one) for one in self._callers])
            except StoreError as error:
                self.next_due = math.inf
                if self._complaints.allows():
                    logger.error("cannot keep track of hooks' calls, and will try again: %s", error)
                return False
        return True

    async def _store_outcomes(self) -> None:
        found = {id: retry for one in self._callers for id, retry in one.outcomes.items()}
        if found:
            done = [id for id, retry in found.items() if retry is None]
            await self.stored.settle(done, [retry for retry in found.values() if retry is not None])
            for caller in self._callers:
                caller.outcomes = {
                    id: one for id, one in caller.outcomes.items() if id not in found
                }

    async def _start_due(self, caller: HookCaller) -> float:
        """Returns when to look again, if no call ends and none is added before that."""
        if caller.room <= 0:
            return math.inf
        now = self._clock.now()
        due_by = min(now, self._last_due)
        heads, more = await self.stored.first(caller.key)
        again_at = min((head.due_at for head in heads if head.due_at > now), default=math.inf)
        lanes: list[Head] = []
        more_lanes = False
        if more and heads[-1].due_at <= due_by:  # These may all be of one principal's flood.
            lanes, more_lanes = await self.stored.first_of_each(caller.key, caller.last_served)
            # A look sees only some principals, and none of their calls that are not yet due.
            again_at = now + (_NEXT_LANES if more_lanes or caller.last_served else _POLL)
        chosen = caller.choose(head for head in (*lanes, *heads) if head.due_at <= due_by)
        served = [head.principal for head in lanes if head in chosen]
        if served and len(chosen) >= caller.room:
            caller.last_served = served[-1]
        else:
            caller.last_served = lanes[-1].principal if more_lanes else ""
        if not chosen:
            return again_at
        until = now + self._limits.hook_timeout + _TIME_TO_SETTLE
        ids = self._in_doubt = [head.id for head in chosen]
        calls = await self.stored.take(ids, self._node_id, due_by=due_by, until=until)
        self._in_doubt = []
        for call in calls:
            caller.start(call)
        return again_at

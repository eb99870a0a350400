"""Noticing that a log which this node follows, and does not write, has grown or is gone."""

import asyncio
from contextlib import suppress
from typing import cast

from arcp.clock import Clock
from arcp.runtime.core.alarm import Alarm
from arcp.runtime.core.logs import Log, Logs
from arcp.runtime.core.tasks import Tasks
from arcp.store.database import SharedDatabase, StoreError
from arcp.store.store import Store

_POLL = 1.0
_POLL_FOR_A_LOG = 50e-6  # This keeps the polls of many logs to about a tenth of a core.
_POLL_WITHOUT_HINTS = 0.1
_IDS_AT_ONCE = 1024


class RemoteLogs:
    """It polls the store, since the hint that a log has grown can be lost."""

    def __init__(self, logs: Logs, store: Store, tasks: Tasks, clock: Clock) -> None:
        self._logs = logs
        self._store = store
        self._tasks = tasks
        self._alarm = Alarm(clock)
        self._new: set[str] = set()  # The hints of these logs may have come before we listened.

    def refresh(self, log: Log) -> None:
        """Call it for a log that has just got a follower, whose length was read a moment ago."""
        if log.owned:
            return
        if self._store.shared:
            self._new.add(log.id)
            self._alarm.ring()
        else:  # The job may have ended, and left this node, since that read.
            self._tasks.spawn(self._measure_once(log))

    async def _measure_once(self, log: Log) -> None:
        while log.followers:
            with suppress(StoreError):
                await self._measure([log.id])
                return
            await asyncio.sleep(_POLL)

    async def run(self) -> None:
        """Only a node with a shared store needs this loop."""
        database, loop = cast(SharedDatabase, self._store.database), self._tasks.loop
        polled, polled_at = 0, 0.0
        while True:
            interval = (
                _POLL + _POLL_FOR_A_LOG * polled if database.listening else _POLL_WITHOUT_HINTS
            )
            await self._alarm.wait(interval)
            ids, self._new = list(self._new), set()
            if not ids or loop.time() - polled_at > interval:
                ids, polled_at = self._logs.written_elsewhere(), loop.time()
                polled = len(ids)
            with suppress(StoreError):
                for start in range(0, len(ids), _IDS_AT_ONCE):
                    await self._measure(ids[start : start + _IDS_AT_ONCE])
            await asyncio.sleep(0)

    async def _measure(self, ids: list[str]) -> None:
        # A job that was stored before this read, and that the read does not find, was swept.
        # If its log is shorter than it was, a replica that lagged has taken over.
        before = self._logs.stored_lengths(ids)
        lengths = await self._store.jobs.log_lengths(ids)
        for id, length in before.items():
            if id not in lengths or lengths[id] < length:
                self._logs.deleted(id)
        for id, length in lengths.items():
            self._logs.heard(id, length)

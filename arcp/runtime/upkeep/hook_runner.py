"""Calling hooks, until each call has succeeded."""

from arcp.runtime.core.basics import Basics
from arcp.runtime.core.hooks import Hooks
from arcp.runtime.core.stats import Stats
from arcp.runtime.jobs.outbox import Outbox


class HookRunner:
    def __init__(self, basics: Basics, *, hooks: Hooks, outbox: Outbox, stats: Stats) -> None:
        self._hooks = hooks

    async def prepare(self) -> None:
        """Call it before any job can end on this node."""

    async def run(self) -> None:
        pass

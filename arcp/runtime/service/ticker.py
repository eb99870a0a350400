"""Starting the jobs of schedules."""

from arcp.runtime.agents.registry import Registry
from arcp.runtime.core.basics import Basics
from arcp.runtime.jobs.slots import Slots
from arcp.runtime.rules.schedules import Schedules
from arcp.runtime.service.submitting import Submitting


class Ticker:
    def __init__(
        self,
        basics: Basics,
        *,
        schedules: Schedules,
        submitting: Submitting,
        registry: Registry,
        slots: Slots,
    ) -> None:
        self._schedules = schedules

    async def prepare(self) -> None:
        """Call it before the node takes work. It raises for a schedule that cannot run."""

    async def run(self) -> None:
        pass

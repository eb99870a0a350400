"""What each principal has spent, against its quota."""

from arcp.clock import Clock
from arcp.runtime.core.journal import Journal
from arcp.runtime.core.settings import Settings
from arcp.runtime.core.tasks import Tasks


class Spending:
    def __init__(self, settings: Settings, clock: Clock, journal: Journal, tasks: Tasks) -> None:
        self._journal = journal

    async def run(self) -> None:
        pass

"""A node's gateway, which opens at its first use. This file needs no extra."""

from typing import TYPE_CHECKING

from arcp.runtime.core.basics import Basics
from arcp.runtime.models.routes import Routes

if TYPE_CHECKING:
    from arcp.runtime.models.gateway import Gateway


class ModelService:
    def __init__(self, basics: Basics, routes: Routes) -> None:
        self.routes = routes
        self.opened: Gateway | None = None
        self._basics = basics

    def gateway(self) -> "Gateway":
        if self.opened is None:
            from arcp.runtime.models.gateway import Gateway

            self.opened = Gateway(self._basics, self.routes)
        return self.opened

    def relieve(self, job_id: str, waited: float) -> None:
        """The watchdog's thread calls this while a job blocks the loop."""
        if self.opened is not None:
            self.opened.sentry.relieve(job_id, waited)

    async def close(self) -> None:
        if self.opened is not None:
            await self.opened.close()

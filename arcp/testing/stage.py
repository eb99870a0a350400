"""The host of a runtime under test, which can be restarted whatever its store."""

import dataclasses
import math
import os
from collections.abc import Mapping
from typing import Any

from arcp.ids import new_id
from arcp.runtime.core.settings import Settings
from arcp.runtime.host import Host, stand_in
from arcp.runtime.models import extra
from arcp.runtime.models.routes import Api, Routes
from arcp.store.memory import Kept
from arcp.store.store import Store
from arcp.testing.settling import Settler
from arcp.transport.link import RESTART

_IN_MEMORY = (None, "memory", "sqlite:///:memory:")


class Stage(Host):
    """It runs another host's code. A store in memory is kept from one node to the next."""

    settler: Settler  # Each node has its own.

    def __init__(self, original: Host, overrides: dict[str, Any]) -> None:
        self._overrides = dict(overrides)
        self._mocks: Mapping[Api, str] | None = self._overrides.pop("models", None)
        self._secret_key = os.urandom(32)
        self._store_id = new_id("store")
        self._kept: Kept | None = None
        self._crashed: str | None = None
        super().__init__(self._settings_for(original))
        self.agents, self.tools = original.agents, original.tools
        self.schedules, self.hooks = original.schedules, original.hooks
        self.routes = self._routes_for(original)

    def _routes_for(self, original: Host) -> Routes:
        if self._mocks is None:
            return original.routes
        if routes := original.routes.redirected(self._mocks):
            extra.load()
        return routes

    def _settings_for(self, original: Host) -> Settings:
        settings = dataclasses.replace(original.settings, **self._overrides)
        if settings.store not in _IN_MEMORY:
            return settings
        # The node takes a kept store for a database, but the test has the defaults of memory.
        return dataclasses.replace(
            settings,
            ttl=settings.default_ttl(durable=False),
            secret_key=settings.secret_key or self._secret_key,
        )

    async def _open_store(self) -> Store:
        if self.settings.store in _IN_MEMORY:
            self._kept = self._kept or await Kept.open()
            return Store(self._kept, self._store_id)
        store = await super()._open_store()
        crashed, self._crashed = self._crashed, None
        if crashed is not None and store.shared:  # The test need not wait for `node_timeout`.
            now = self.settings.clock.now() if self.settings.clock else math.inf
            try:
                until = now + self.settings.resume_window
                await store.nodes.remove(crashed, seen_by=math.inf, sessions_until=until)
            except BaseException:
                await store.close()
                raise
        return store

    async def _start_node(self) -> None:
        stand_in.set(self)
        await super()._start_node()

    async def _start(self) -> None:
        await super()._start()
        if (node := self.node) is not None:
            self.settler = Settler(node.parts, lambda: node.lost)

    async def restart(self, code: Host | None, *, crash: bool) -> None:
        """Stop the node, and start another with all that `code` has registered and set."""
        settings = self.settings if code is None else self._settings_for(code)
        async with self._turn:
            if crash and self.node is not None:
                node, self.node = self.node, None
                self._crashed = node.id
                await node.halt()
            going_away, self.close_code = self.close_code, RESTART
            try:
                await super()._stop()
            finally:
                self.close_code = going_away
            if code is not None:
                self.settings, self.agents, self.tools = settings, code.agents, code.tools
                self.schedules, self.hooks = code.schedules, code.hooks
                self.routes = self._routes_for(code)
            await self._start()

    async def _stop(self) -> None:
        """The jobs of a kept store end with the test, so their credentials must go too."""
        kept = self._kept
        try:
            if kept is not None and self.node is not None and self.node.parts.vault.enabled:
                self.node.take_no_new_work()
                await self.committed()
                for job_id in await kept.jobs_with_credentials():
                    self.node.parts.vault.retire_all(job_id)
        finally:
            try:
                await super()._stop()
            finally:
                self._kept = None
                if kept is not None:
                    await kept.discard()

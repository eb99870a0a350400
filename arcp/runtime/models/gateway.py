"""A node's listener for model calls, which finds each request's job by its key."""

import secrets

from arcp.errors import InvalidRequest
from arcp.runtime.calls.calls import Calls
from arcp.runtime.core.basics import Basics
from arcp.runtime.models import refusals
from arcp.runtime.models.access import Access, dead_key
from arcp.runtime.models.endpoints import endpoint_of
from arcp.runtime.models.listener import Exchange, Listener
from arcp.runtime.models.routes import Routes
from arcp.runtime.models.sentry import Sentry
from arcp.runtime.models.upstream import Upstream

_SERVED = "POST /v1/chat/completions, /v1/responses, /v1/embeddings and /v1/messages"


class Gateway:
    def __init__(self, basics: Basics, routes: Routes) -> None:
        self._basics = basics
        self._routes = routes
        self._by_key: dict[str, Access] = {}
        self._upstream = Upstream()
        self._listener = Listener(basics.tasks, basics.settings.limits, self._handle)
        self.origin = self._listener.origin
        self.sentry = Sentry(self._listener, self._job_of)

    async def close(self) -> None:
        await self._upstream.close()

    def admit(self, calls: Calls, traceparent: str) -> tuple[str, Access]:
        """A key for the attempt, which lasts until that stops."""
        key = f"sk-arcp-{secrets.token_hex(24)}"
        access = Access(calls, self._basics, self._routes, self._upstream, traceparent)
        self._by_key[key] = access
        access.job.hide(key)
        access.job.on_stop(lambda: self._by_key.pop(key))
        calls.makers.unsteady = self.origin.encode()
        return key, access

    def _job_of(self, headers: dict[str, str]) -> str | None:
        access = self._access_of(headers)
        return None if access is None else access.job.id

    async def _handle(self, exchange: Exchange) -> None:
        if (access := self._access_of(exchange.headers)) is None:
            await exchange.respond(*refusals.answer(dead_key()))
        elif exchange.method != "POST" or (endpoint := endpoint_of(exchange.path)) is None:
            asked = f"{exchange.method:.10} {exchange.path:.200}"
            error = InvalidRequest(f"the gateway does not forward {asked}, only {_SERVED}")
            access.last_refusal = error
            await exchange.respond(*refusals.answer(error, 404))
        else:
            await access.serve(exchange, endpoint)

    def _access_of(self, headers: dict[str, str]) -> Access | None:
        """A client may send both headers, with a key from its environment in one."""
        bearer = headers.get("authorization", "").rpartition(" ")[2]
        return self._by_key.get(bearer) or self._by_key.get(headers.get("x-api-key", ""))

"""A session's token: asked for at each handshake, and again when the runtime finds it expired."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress

from arcp.client.exchange import Exchange
from arcp.client.pending import Request
from arcp.errors import ARCPError, InvalidRequest, Unauthenticated

Token = str | Callable[[], str | Awaitable[str]] | None


class Tokens:
    def __init__(self, token: Token, exchange: Exchange) -> None:
        self.renewing: asyncio.Task[None] | None = None
        self._token = token
        self._exchange = exchange
        self._in_use = ""
        self._fresh: str | None = None
        self._refused: list[tuple[Request, ARCPError]] = []

    async def for_handshake(self) -> str:
        fresh, self._fresh = self._fresh, None
        self._in_use = await self._fetch() if fresh is None else fresh
        return self._in_use

    def reprieve(self, request: Request, refusal: Unauthenticated) -> bool:
        """Whether `request` waits to be sent again, once, on a link with a fresh token."""
        exchange = self._exchange
        # Only where the session's other calls and jobs are sure to survive a new link.
        survives = exchange.ready and exchange.terms.store_id is not None
        if request.reprieved or not callable(self._token) or not survives:
            return False
        request.reprieved, request.sent_to, request.deadline = True, None, None
        self._refused.append((request, refusal))
        if self.renewing is None:
            self.renewing = asyncio.create_task(self._renew())
        return True

    async def _renew(self) -> None:
        exchange = self._exchange
        link, token = exchange.link, self._in_use
        with suppress(ARCPError, TimeoutError):
            async with asyncio.timeout(exchange.request_timeout):
                token = await self._fetch()
        refused, self._refused, self.renewing = self._refused, [], None
        if exchange.link is link and link is not None and token != self._in_use:
            self._fresh = token
            link.abort("the token expired")
            return
        # With the same token a new link would be refused, and the session's jobs lost with it.
        for request, refusal in refused:
            if request.sent_to is None and exchange.ready:  # else a new link sends it anyway
                exchange.table.settle(request.id, refusal)

    async def _fetch(self) -> str:
        try:
            value = self._token() if callable(self._token) else self._token or ""
            value = await value if inspect.isawaitable(value) else value
        except Exception as error:
            failed = f"the token callable failed: {error!r}"
            raise Unauthenticated(failed, retryable=True) from error
        if not isinstance(value, str):
            raise InvalidRequest(f"a token is text, not {type(value).__name__}")
        return value

"""A session's token: asked for at each handshake, and again when the runtime finds it expired."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextlib import suppress

from arcp.client.exchange import Exchange
from arcp.client.pending import Request
from arcp.errors import ARCPError, InvalidRequest, Unauthenticated
from arcp.secrecy import bare_token, with_masked_urls

Token = str | Callable[[], str | Awaitable[str]] | None


class Tokens:
    """Owns the token, and the requests that wait for a fresh one."""

    def __init__(self, token: Token, exchange: Exchange, *, reconnects: bool) -> None:
        self.renewing: asyncio.Task[None] | None = None
        self._token = token
        self._exchange = exchange
        self._can_renew = reconnects and callable(token)  # A fresh token needs a new link.
        self._in_use = ""
        self._fresh: str | None = None
        self._refused: list[tuple[Request, ARCPError]] = []
        self._retried: set[Request] = set()

    async def for_handshake(self) -> str:
        fresh, self._fresh = self._fresh, None
        self._in_use = await self._fetch() if fresh is None else fresh
        return self._in_use

    def may_retry(self, request: Request) -> bool:
        """Whether a request that was refused for its token gets its one second try."""
        if not self._can_renew or request.outcome is not None or request in self._retried:
            return False
        # The session's other calls and jobs must be sure to survive a new link.
        return self._exchange.ready and self._exchange.terms.store_id is not None

    def retry(self, request: Request, refusal: Unauthenticated) -> None:
        """Have `request` sent again on a link with a fresh token, or else end with `refusal`."""
        self._retried.add(request)
        request.on_end(lambda: self._retried.remove(request))
        self._exchange.table.mark_unsent(request)
        self._refused.append((request, refusal))
        if self.renewing is None:
            self.renewing = asyncio.create_task(self._renew())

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
            # If the link was lost meanwhile, the next one sends the request anyway.
            if request.sent_to is None and exchange.ready:
                exchange.table.give_up(request, refusal)

    async def _fetch(self) -> str:
        try:
            value = self._token() if callable(self._token) else self._token or ""
            value = await value if inspect.isawaitable(value) else value
        except Exception as error:
            # A repr can show more than the message, such as all the bytes of a file.
            failed = with_masked_urls(f"the token callable failed: {type(error).__name__}: {error}")
            raise Unauthenticated(failed, retryable=True) from error
        if not isinstance(value, str):
            raise InvalidRequest(f"a token is text, not {type(value).__name__}")
        try:
            value.encode()
        except UnicodeEncodeError:
            raise InvalidRequest(
                "the token has bytes that are not UTF-8; save it as that"
            ) from None
        return bare_token(value)

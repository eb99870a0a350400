"""The requests of one connection: each is checked, and then forwarded, tunnelled or refused."""

import asyncio
import re
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from functools import partial
from ipaddress import IPv4Address
from typing import cast

import h11

from arcp.errors import ARCPError, InvalidRequest
from arcp.runtime.agents.proxy import dialing, refusals
from arcp.runtime.agents.proxy.addresses import Destination
from arcp.runtime.agents.proxy.checks import Checks, Fetch
from arcp.runtime.agents.proxy.forwarding import Exchange, Peer
from arcp.runtime.agents.proxy.links import Link
from arcp.runtime.agents.proxy.tunnels import splice, unchecked
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import targets

FIRST_HEAD, NEXT_HEAD = 30.0, 60.0

_HOST_AND_PORT = re.compile(r"[^/?#@]+:[0-9]+")
_ESTABLISHED = b"HTTP/1.1 200 Connection established\r\n\r\n"
_LOOPBACK = IPv4Address("127.0.0.1")


@dataclass(frozen=True, slots=True, kw_only=True)
class Requests:
    tasks: Tasks
    checks: Checks
    all_open: set[Link]
    is_crowded: Callable[[], bool]
    gateway_port: int | None

    async def serve_gateway(self, near: Link) -> None:
        with suppress(refusals.Unreachable), closing(await self._dial_gateway()) as far:
            await splice(self.tasks, near, far)

    async def serve(self, near: Link) -> None:
        client, patience = Peer(near, h11.SERVER), FIRST_HEAD
        with suppress(OSError):  # This covers a time-out.
            while await self._serve_one(client, patience):
                client.http.start_next_cycle()
                patience = NEXT_HEAD
            await near.linger()

    async def _serve_one(self, client: Peer, patience: float) -> bool:
        """Whether the connection can take another request."""
        with_body = True
        try:
            async with asyncio.timeout(patience):
                request = await client.receive()
            if isinstance(request, h11.Request):
                with_body = request.method != b"HEAD"
                await self.checks.job.keep_pace()
                await self._pass_on(client, request)
        except (ARCPError, h11.RemoteProtocolError) as raised:
            error = raised if isinstance(raised, ARCPError) else refusals.malformed(raised)
            if not isinstance(error, refusals.Unreachable):
                self.checks.last_refusal = error
            if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
                await client.link.send(refusals.answer(error, with_body=with_body))
            else:
                client.link.reset()
            return False
        return client.http.our_state is client.http.their_state is h11.DONE

    async def _pass_on(self, client: Peer, request: h11.Request) -> None:
        is_tunnel, url = request.method == b"CONNECT", request.target.decode()
        if is_tunnel:
            if not _HOST_AND_PORT.fullmatch(url):
                raise InvalidRequest("CONNECT takes a host and a port, like example.com:443")
            url = f"https://{url}/"
        # The operation ends with the answer's head, as one of `ctx.http` does.
        with ExitStack() as operation:
            fetch, check = None, unchecked
            if destination := self._as_gateway(url, "https" if is_tunnel else "http"):
                far = await self._dial_gateway()
            else:
                self.checks.last_refusal = None
                fetch = operation.enter_context(Fetch(self.checks, url, is_tunnel=is_tunnel))
                destination = fetch.destination
                check = partial(self.checks.require_open, destination)
                far = await self._dial(destination)

            def answered(status: int) -> None:
                if fetch is not None:
                    fetch.result = {"method": request.method.decode(), "status": status}
                operation.close()

            with closing(far):
                if is_tunnel:
                    answered(200)
                    await client.link.send(_ESTABLISHED)
                    await splice(self.tasks, client.link, far, client.http.trailing_data[0], check)
                    return
                server = Peer(far, h11.CLIENT)
                exchange = Exchange(
                    client, server, request, destination, check, answered, self.is_crowded
                )
                try:
                    await exchange.run(self.tasks)
                except h11.RemoteProtocolError as error:
                    raise refusals.malformed(error) from None

    def _as_gateway(self, url: str, scheme: str) -> Destination | None:
        with suppress(ARCPError):
            found = Destination.of(targets.canonical(targets.NETWORK, url))
            if (found.scheme, found.address, found.port) == (scheme, _LOOPBACK, self.gateway_port):
                return found
        return None

    async def _dial(self, destination: Destination) -> Link:
        addresses = await dialing.allowed_addresses(self.checks.job, destination)
        return await dialing.dial(destination.authority, addresses, destination.port, self.all_open)

    async def _dial_gateway(self) -> Link:
        port = cast(int, self.gateway_port)
        return await dialing.dial("the model gateway", [_LOOPBACK], port, self.all_open)

"""One plain HTTP request, sent on over a connection of its own, and its answer."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

import h11

from arcp.runtime.agents.proxy.addresses import Destination
from arcp.runtime.agents.proxy.links import PIECE, Link, race
from arcp.runtime.agents.proxy.refusals import LONGEST_HEAD, Unreachable
from arcp.runtime.core.tasks import Tasks
from arcp.runtime.rules import targets

_PIECE_OF_A_HEAD = 4096  # h11 measures only a head that is still incomplete.
_HOP_BY_HOP = {b"connection", b"keep-alive", b"te", b"trailer", b"upgrade"}
_CLOSE = (b"Connection", b"close")


class Peer:
    """A link that speaks HTTP, on which the proxy has the `role` of client or server."""

    def __init__(self, link: Link, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        self.link = link
        self.http = h11.Connection(role, LONGEST_HEAD)

    async def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            most = PIECE if self.http.their_state is h11.SEND_BODY else _PIECE_OF_A_HEAD
            self.http.receive_data(await self.link.receive(most))
        if isinstance(event, h11.Data | h11.InformationalResponse):
            await asyncio.sleep(0)  # One read may hold thousands of these.
        return event

    async def send(self, event: h11.Event) -> None:
        await self.link.send(self.http.send(event) or b"")


@dataclass(frozen=True, slots=True)
class Exchange:
    _client: Peer
    _server: Peer
    _request: h11.Request
    _destination: Destination
    _check: Callable[[], None]  # It comes before each piece of a body, and may raise.
    _answered: Callable[[int], None]  # It gets the status before the client does.
    _is_last: Callable[[], bool]  # The client is then told to close.

    async def run(self, tasks: Tasks) -> None:
        await race(tasks, self._pass_request, self._pass_answer)
        if self._client.http.our_state in (h11.SEND_RESPONSE, h11.SEND_BODY):
            self._client.link.reset()
            raise ConnectionAbortedError("the program stopped waiting for it")

    async def _pass_request(self) -> None:
        headers = [(b"Host", self._destination.authority.encode())]
        headers += [pair for pair in _end_to_end(self._request) if pair[0].lower() != b"host"]
        target = _origin_form(self._request.target.decode(), self._destination.path)
        await self._offer(
            h11.Request(method=self._request.method, target=target, headers=[*headers, _CLOSE])
        )
        while isinstance(event := await self._client.receive(), h11.Data):
            self._check()
            await self._offer(event)
        await self._offer(h11.EndOfMessage())
        await self._await_departure()

    async def _offer(self, event: h11.Event) -> None:
        """A server may answer and close before it has read the request."""
        with suppress(OSError):
            await self._server.send(event)

    async def _await_departure(self) -> None:
        client, far = self._client, self._server.link
        pipelined = len(client.http.trailing_data[0])
        while pipelined < LONGEST_HEAD:
            if not (data := await client.link.receive(_PIECE_OF_A_HEAD)):
                far.end_sending()
                await far.fall_silent()
                return
            client.http.receive_data(data)
            pipelined += len(data)
        await asyncio.Event().wait()

    async def _pass_answer(self) -> None:
        client = self._client
        while isinstance(head := await self._from_server(), h11.InformationalResponse):
            if self._request.http_version >= b"1.1":
                await client.send(
                    h11.InformationalResponse(
                        status_code=head.status_code, reason=head.reason, headers=_end_to_end(head)
                    )
                )
        assert isinstance(head, h11.Response)  # h11 raises at anything else.
        self._answered(head.status_code)
        headers = _end_to_end(head)
        if client.http.their_state is h11.SEND_BODY or self._is_last():
            headers.append(_CLOSE)
        await client.send(
            h11.Response(status_code=head.status_code, reason=head.reason, headers=headers)
        )
        while isinstance(event := await self._from_server(), h11.Data):
            self._check()
            await client.send(event)
        await client.send(h11.EndOfMessage())

    async def _from_server(self) -> object:
        try:
            return await self._server.receive()
        except (OSError, h11.RemoteProtocolError):
            name = self._destination.authority
            raise Unreachable(f"{name} gave no complete and well-formed HTTP answer") from None


def _origin_form(url: str, checked_path: str) -> str:
    before, mark, query = url.partition("#")[0].partition("?")
    path = urlsplit(before).path
    # A server may route on the path before `%2e%2e`, or take what follows `//` for a host.
    if not path or path.startswith("//") or targets.has_dot_segments(path):
        path = checked_path
    return path + mark + query


def _end_to_end(
    head: h11.Request | h11.Response | h11.InformationalResponse,
) -> list[tuple[bytes, bytes]]:
    """The body keeps one framing, whatever `Connection` names, so no request can hide in it."""
    dropped = _HOP_BY_HOP | {
        token.strip().lower()
        for name, value in head.headers
        if name == b"connection"
        for token in value.split(b",")
    }
    is_chunked = any(name == b"transfer-encoding" for name, _ in head.headers)
    dropped -= {b"content-length", b"transfer-encoding"}
    if is_chunked:
        dropped.add(b"content-length")
    return [
        (name, value)
        for name, value in head.headers.raw_items()
        if name.lower() not in dropped and not name.lower().startswith(b"proxy-")
    ]

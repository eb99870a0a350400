"""One request to the gateway, and its answer."""

import asyncio
from collections.abc import Callable, Mapping
from http.client import responses

import h11

from arcp.runtime.models.channel import Channel

_BODY_PATIENCE = 60.0  # A body may pause this long.


class TooLarge(Exception):
    """A request's body is over the limit that it was read with."""


def _head_of(status: int, headers: Mapping[str, str]) -> h11.Response:
    fields = [
        (name.encode(), value.encode("latin-1", "replace")) for name, value in headers.items()
    ]
    return h11.Response(status_code=status, headers=fields, reason=responses.get(status, ""))


def last_answer(status: int, headers: Mapping[str, str], body: bytes) -> list[h11.Event]:
    head = _head_of(status, {**headers, "content-length": str(len(body)), "connection": "close"})
    return [head, h11.Data(body), h11.EndOfMessage()]


def headers_of(request: h11.Request) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in request.headers:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    return headers


class Exchange:
    """The names of `headers` are in lower case. `trust` is called when the body is asked for."""

    def __init__(
        self, channel: Channel, request: h11.Request, trust: Callable[[], object], last: bool
    ) -> None:
        self.method = request.method.decode()
        self.path, _, self.query = request.target.decode().partition("?")
        self.headers = headers_of(request)
        self.begun = False
        self.over: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._channel = channel
        self._trust = trust
        self._last = last

    async def body(self, limit: int) -> bytes:
        """Ask only once the caller's key is known, since its connection is then no stranger's."""
        self._trust()
        channel, body = self._channel, bytearray()
        if int(self.headers.get("content-length", 0)) > limit:
            raise TooLarge
        if channel.http.they_are_waiting_for_100_continue:
            channel.send(h11.InformationalResponse(status_code=100, headers=[], reason="Continue"))
        try:
            while isinstance(event := await channel.receive(_BODY_PATIENCE), h11.Data):
                if len(body) + len(event.data) > limit:
                    raise TooLarge
                body += event.data
        except TimeoutError:
            raise h11.RemoteProtocolError("the body stalled", error_status_hint=408) from None
        return bytes(body)

    def begin(self, status: int, headers: Mapping[str, str]) -> None:
        self._send(self._head(status, headers))

    async def write(self, data: bytes) -> None:
        if data and not self.over.done():
            self._send(h11.Data(data))
            await self._channel.drain()

    async def respond(self, status: int, headers: Mapping[str, str], body: bytes) -> None:
        """Send a whole answer."""
        head = self._head(status, {**headers, "content-length": str(len(body))})
        self._send(head, h11.Data(body), h11.EndOfMessage())
        self.conclude()

    def end(self) -> None:
        """Without this, the client sees that an answer which has begun was cut."""
        self._send(h11.EndOfMessage())
        self.conclude()

    def conclude(self) -> None:
        """Nothing more is sent, and the connection may go on without the handler."""
        if not self.over.done():
            self.over.set_result(None)

    def _head(self, status: int, headers: Mapping[str, str]) -> h11.Response:
        if self._last or self._channel.http.their_state is not h11.DONE:
            headers = {**headers, "connection": "close"}
        head = _head_of(status, headers)
        self.begun = True
        return head

    def _send(self, *events: h11.Event) -> None:
        if self.method == "HEAD":
            events = tuple(event for event in events if not isinstance(event, h11.Data))
        if not self.over.done():
            self._channel.send(*events)

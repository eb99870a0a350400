"""Plain HTTP on a WebSocket's port. `websockets` reads only the requests that could be upgrades."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from http import HTTPStatus

from websockets.datastructures import Headers
from websockets.http11 import Response

LINGER = 0.5  # A connection stays this long after an answer, if its body is unread.
_MOST_FIELDS = 128
_ONE_FOR_EACH_PROXY = ("forwarded", "x-forwarded-proto")
# It is possessive, or a stranger's long line would take cubic time.
_REQUEST_LINE = re.compile(r"([A-Z-]++) (?:https?://([^/? ]*+))?([^? ]*+)\S*+ HTTP/(\d)\.\d")


@dataclass(frozen=True, slots=True)
class HttpRequest:
    method: str
    path: str  # without the query
    headers: Mapping[str, str]  # by lower-case name
    exposed: bool  # whether it can have come from beyond this machine
    secure: bool
    nearby: bool  # whether the other end of its socket, which may be a proxy, is on this machine

    @property
    def wants_websocket(self) -> bool:
        """An offer of another protocol, such as h2c, may be ignored (RFC 9110, 7.8)."""
        return "websocket" in self.headers.get("upgrade", "").lower()

    @property
    def has_body(self) -> bool:
        return "transfer-encoding" in self.headers or self.headers.get("content-length", "0") != "0"


@dataclass(frozen=True, slots=True)
class HttpResponse:
    status: int
    body: bytes
    content_type: str = "text/plain; charset=utf-8"
    headers: Mapping[str, str] = field(default_factory=dict)


MALFORMED = HttpResponse(400, b"malformed request\n")


def by_name(fields: Iterable[tuple[str, str]]) -> dict[str, str]:
    """The last value of each field, but all those of a field to which each proxy may add."""
    headers: dict[str, str] = {}
    for written, value in fields:
        name = written.lower()
        adds = name in _ONE_FOR_EACH_PROXY and name in headers
        headers[name] = f"{headers[name]}, {value}" if adds else value
    return headers


def parse(head: bytes, *, exposed: bool, secure: bool, nearby: bool) -> HttpRequest | HttpResponse:
    """The request, or its refusal. Lines may end in a bare LF, as those of `echo | nc` do."""
    first, *lines = head.decode("latin-1").strip("\r\n").split("\n", _MOST_FIELDS + 1)
    if (found := _REQUEST_LINE.fullmatch(first.rstrip(" \r"))) is None:
        return MALFORMED
    method, authority, path, version = found.groups()
    if version != "1":
        return HttpResponse(505, b"this port speaks HTTP/1.1\n")
    if len(lines) > _MOST_FIELDS:
        return HttpResponse(431, b"too many header fields\n")
    fields = []
    for line in lines:
        name, colon, value = line.partition(":")
        if not colon or name != name.strip():
            return MALFORMED
        fields.append((name, value.strip(" \t\r")))
    headers = by_name(fields)
    if authority is not None:  # RFC 9112, 3.2.2
        headers["host"] = authority
    return HttpRequest(method, path or "/", headers, exposed, secure, nearby)


def serialize(page: HttpResponse, *, with_body: bool) -> bytes:
    headers = Headers(
        {
            "Content-Type": page.content_type,
            "Content-Length": str(len(page.body)),
            "Connection": "close",
            **page.headers,
        }
    )
    head = Response(page.status, HTTPStatus(page.status).phrase, headers).serialize()
    return head + page.body if with_body else head

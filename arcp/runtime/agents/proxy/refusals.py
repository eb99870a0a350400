"""The answers that the proxy gives itself."""

import re

import h11

from arcp.errors import ARCPError, InternalError, InvalidRequest

LONGEST_HEAD = 32 * 1024
_LONGEST_REASON = 400
_UNPRINTABLE = re.compile(r"[^ -~]")


class Unreachable(InternalError):
    """The request was allowed, but its server gave no answer."""

    status = 502


class TooSlow(Unreachable):
    status = 504


def malformed(error: h11.RemoteProtocolError) -> InvalidRequest:
    """h11's own text quotes the request, which may hold a key."""
    problem = {
        431: f"the request's head is over the fixed limit of {LONGEST_HEAD} bytes",
        501: "the only transfer encoding that the proxy reads is chunked",
    }.get(error.error_status_hint, "the request is not well-formed HTTP/1.1")
    return InvalidRequest(problem)


def answer(error: ARCPError, *, with_body: bool = True) -> bytes:
    """The message is the reason phrase too, since clients show no more of a refused CONNECT."""
    if isinstance(error, Unreachable):
        status = error.status
    else:
        status = 400 if isinstance(error, InvalidRequest) else 403
    reason = _UNPRINTABLE.sub("?", error.message[:_LONGEST_REASON])
    body = f"{error.message}\n".encode(errors="backslashreplace")
    head = (
        f"HTTP/1.1 {status} {reason}\r\nContent-Type: text/plain; charset=utf-8\r\n"
        f"Content-Length: {len(body)}\r\nConnection: close\r\n\r\n"
    )
    return head.encode() + (body if with_body else b"")

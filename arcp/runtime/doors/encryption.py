"""Whether what is sent in answer to a request can be read on a network (§14)."""

import re

from arcp.transport.http import HttpRequest

_PROTO = re.compile(r'(?:^|[;,]) *+proto *+= *+"?([^";, ]*+)')
_ENCRYPTED = {"https", "wss"}


def _hops(request: HttpRequest) -> set[str]:
    """The schemes by which proxies say that they were reached."""
    listed = request.headers.get("x-forwarded-proto", "").lower().replace(",", " ").split()
    return {*listed, *_PROTO.findall(request.headers.get("forwarded", "").lower())}


def is_claimed(request: HttpRequest) -> bool | None:
    """What our own socket and the proxies say. `None` where there is no TLS and no proxy's word."""
    if hops := _hops(request):
        return hops <= _ENCRYPTED
    return request.secure or None


def is_private(request: HttpRequest, *, direct: bool) -> bool:
    """`direct` says that nothing in the request points to a proxy.

    A proxy's word is not enough from another machine, since the way from there is not encrypted.
    """
    claimed = is_claimed(request)
    return (request.secure or request.nearby) and (direct if claimed is None else claimed)

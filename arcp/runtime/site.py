"""What a runtime answers over HTTP, and which WebSockets it lets in."""

import ipaddress
from urllib.parse import urlsplit

from arcp.runtime.host import Host
from arcp.transport.link import Link
from arcp.transport.listen import HttpRequest, HttpResponse

_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")


def is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False


class RuntimeSite:
    def __init__(self, host: Host) -> None:
        self._host = host

    def get(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse(200, b"ok\n")
        if request.path == "/readyz":
            return (
                HttpResponse(200, b"ready\n")
                if self._host.ready
                else HttpResponse(503, b"not ready\n")
            )
        return HttpResponse(404, b"not found\n")

    def refuse_upgrade(self, request: HttpRequest) -> HttpResponse | None:
        settings, headers = self._host.settings, request.headers
        if request.path.rstrip("/") not in ("", "/arcp"):
            return HttpResponse(404, b"the runtime is at /arcp\n")
        # Without tokens, only this machine is trusted: not a proxy's callers, and not a page whose
        # name has been made to resolve to loopback.
        if not settings.authenticator.required and (
            _exposed(request) or not is_loopback(_split(f"//{headers.get('host', '')}")[0])
        ):
            return HttpResponse(403, b"a runtime without tokens serves loopback only\n")
        origin = headers.get("origin")
        allowed = origin is None or origin in settings.origins or "*" in settings.origins
        if not allowed and _split(origin or "")[1] != headers.get("host", "").lower():
            return HttpResponse(403, b"this origin is not in the runtime's origins\n")
        return None

    def link_opened(self, link: Link, request: HttpRequest) -> None:
        self._host.accept(link, exposed=_exposed(request))


def _exposed(request: HttpRequest) -> bool:
    return request.exposed or any(name in request.headers for name in _FORWARDED)


def _split(url: str) -> tuple[str | None, str | None]:
    """Its host, and its host with the port."""
    try:
        parts = urlsplit(url)
    except ValueError:
        return None, None
    return parts.hostname, parts.netloc.lower() or None

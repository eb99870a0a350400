"""What a runtime answers over HTTP, and which WebSockets it lets in."""

import logging
from dataclasses import replace
from typing import NamedTuple
from urllib.parse import urlsplit

from arcp import console
from arcp.errors import ARCPError, PermissionDenied, Unauthenticated
from arcp.hosts import is_loopback
from arcp.runtime.core.authentication import permissions_of, promptly
from arcp.runtime.doors import choice, encryption
from arcp.runtime.host import Host
from arcp.runtime.rules import access, identity
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.identity import Principal
from arcp.throttle import Turnstile
from arcp.transport.http import HttpRequest, HttpResponse
from arcp.transport.link import Link
from arcp.transport.lobby import Lobby

logger = logging.getLogger("arcp.runtime")

_FORWARDED = ("forwarded", "x-forwarded-for", "x-real-ip")
_LOOPBACK_ONLY = "a runtime without tokens serves loopback only"
_CONSOLE_NEEDS_TLS = HttpResponse(
    403,
    b"the console would send its token unencrypted, and secrets_need_tls is set; use https://, "
    b"here or at a proxy on the runtime's machine that sends X-Forwarded-Proto\n",
)
_IN_THE_CLEAR = (
    "tokens and provisioned keys may be crossing the network in the clear: serve wss://, or have "
    "the proxy that does send X-Forwarded-Proto"
)
_WITHHELD = (
    "a caller's token may have crossed the network in the clear, so secrets_need_tls gives it no "
    "provisioned keys: serve wss://, here or at a proxy on this machine that sends "
    "X-Forwarded-Proto"
)
_NOT_READY = HttpResponse(503, b"not ready\n")
_ALLOW = {"Allow": "GET, HEAD, OPTIONS"}
_TO_CONSOLE = {"/arcp": "./", "/arcp/": "../"}  # People paste a runtime's URL into a browser.


class RuntimeSite:
    """Paths are those below the runtime's root, whatever prefix a mount or a proxy gives it."""

    def __init__(self, host: Host) -> None:
        self._host = host
        self._warned_of_clear_text = False
        self._scraping = Turnstile()
        self._scrapes = 0  # This many have begun.
        self._pages: dict[str, tuple[int, bytes]] = {}  # Each format has its latest, by number.

    def new_lobby(self) -> Lobby:
        limits = self._host.settings.limits
        return Lobby(
            handshakes=limits.handshakes,
            hello_size=limits.hello_size,
            timeout=limits.handshake_timeout,
        )

    async def respond(self, request: HttpRequest) -> HttpResponse:
        if (door := choice.name_at(request.path)) is not None:
            advice = f"open it with `arcp serve --door {door}`, or with doors=[{door!r}]"
            return HttpResponse(404, f"the {door} door is closed; {advice}\n".encode())
        if request.method in ("GET", "HEAD"):
            return await self._page(request)
        if request.method != "OPTIONS":
            return HttpResponse(405, b"method not allowed\n", headers=_ALLOW)
        page = await self._page(request)  # HAProxy probes with this method, and needs the status.
        return replace(page, body=b"", headers={**page.headers, **_ALLOW})

    async def _page(self, request: HttpRequest) -> HttpResponse:
        if request.path == "/healthz":
            return HttpResponse(200, b"ok\n")
        if request.path == "/readyz":
            return HttpResponse(200, b"ready\n") if self._host.ready else _NOT_READY
        if self._is_stranger(request):
            return _forbidden(_LOOPBACK_ONLY)
        if request.path == "/metrics":
            return await self._metrics(request)
        if request.path in _TO_CONSOLE:
            return HttpResponse(302, b"", headers={"Location": _TO_CONSOLE[request.path]})
        if (file := console.files().get(request.path)) is not None:
            if self._withholds_secrets(request):
                return _CONSOLE_NEEDS_TLS
            return HttpResponse(200, file.body, file.content_type, file.headers)
        return HttpResponse(404, b"not found\n")

    async def _metrics(self, request: HttpRequest) -> HttpResponse:
        if (node := self._host.node) is None:
            return _NOT_READY
        try:
            if not _is_local(request):
                await self._admit_scraper(request, node.parts.basics.clock.now())
        except Unauthenticated as error:
            challenge = {"WWW-Authenticate": "Bearer"}
            return HttpResponse(401, f"{error.message}\n".encode(), headers=challenge)
        except PermissionDenied as error:
            return _forbidden(error.message)
        except ARCPError:
            return HttpResponse(503, b"the runtime could not check the token\n")
        try:
            from arcp.runtime.doors import metrics
        except ImportError:
            return HttpResponse(501, b"metrics need prometheus-client: the extra 'prometheus'\n")
        accept, begun = request.headers.get("accept", ""), self._scrapes
        content_type = metrics.content_type(accept)
        async with self._scraping.passing():
            # Those who wait together share a scrape, but none that began before they asked.
            number, page = self._pages.get(content_type, (0, b""))
            if number <= begun:
                self._scrapes += 1
                page = await metrics.scrape(node, accept)
                self._pages[content_type] = self._scrapes, page
        return HttpResponse(200, page, content_type)

    async def _admit_scraper(self, request: HttpRequest, now: float) -> None:
        if self._host.settings.guards_totals:
            access.require_overview((await self.caller_of(request, now)).permissions)
        else:
            await self._identify(request, now)

    async def caller_of(self, request: HttpRequest, now: float) -> Caller:
        settings = self._host.settings
        principal, timeout = await self._identify(request, now), settings.limits.handshake_timeout
        asking = permissions_of(settings.policy, principal, _exposed(request))
        return Caller(principal=principal, permissions=await promptly(asking, timeout))

    async def _identify(self, request: HttpRequest, now: float) -> Principal:
        settings = self._host.settings
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        asking = settings.authenticator.identify(
            token.strip() if scheme.lower() == "bearer" else None
        )
        principal = await promptly(asking, settings.limits.handshake_timeout)
        identity.require_current(principal, now)
        return principal

    def _is_stranger(self, request: HttpRequest) -> bool:
        return not self._host.settings.authenticator.required and not _is_local(request)

    def keeps_out(self, request: HttpRequest) -> str | None:
        """Why this request may not even show a token."""
        origins, headers = self._host.settings.origins, request.headers
        if self._is_stranger(request):
            return _LOOPBACK_ONLY
        origin = headers.get("origin")
        if origin is None or _split(origin).with_port == headers.get("host", "").lower():
            return None
        if {"*", origin.lower()}.isdisjoint(one.lower().rstrip("/") for one in origins):
            return "this origin is not in the runtime's origins"
        return None

    def refuse_upgrade(self, request: HttpRequest) -> HttpResponse | None:
        if request.path.rstrip("/") not in ("", "/arcp"):
            return HttpResponse(404, b"the runtime is at /arcp\n")
        if (reason := self.keeps_out(request)) is not None:
            return _forbidden(reason)
        node = self._host.node
        if node is None or node.cut_off:  # A proxy then tries the next node.
            return HttpResponse(503, b"this node cannot reach its database\n")
        return None

    def link_opened(self, link: Link, request: HttpRequest) -> None:
        self.note_encryption(request)
        withheld = self._withholds_secrets(request)
        self._host.accept(link, exposed=_exposed(request), no_secrets=withheld)

    def note_encryption(self, request: HttpRequest) -> None:
        withheld, claimed = self._withholds_secrets(request), encryption.is_claimed(request)
        doubtful = _exposed(request) if claimed is None else not claimed
        if (withheld or doubtful) and not self._warned_of_clear_text:
            self._warned_of_clear_text = True
            logger.warning(_WITHHELD if withheld else _IN_THE_CLEAR)

    def _withholds_secrets(self, request: HttpRequest) -> bool:
        return self._host.settings.secrets_need_tls and not encryption.is_private(
            request, direct=_is_direct(request)
        )


def _forbidden(reason: str) -> HttpResponse:
    return HttpResponse(403, f"{reason}\n".encode())


def _is_local(request: HttpRequest) -> bool:
    return not request.exposed and _is_direct(request)


def _is_direct(request: HttpRequest) -> bool:
    """A proxy's caller is not local, nor is a page whose name was made to resolve to loopback."""
    host = _split(f"//{request.headers.get('host', '')}")
    return request.headers.keys().isdisjoint(_FORWARDED) and is_loopback(host.name)


def _exposed(request: HttpRequest) -> bool:
    return request.exposed or any(name in request.headers for name in _FORWARDED)


class _HostName(NamedTuple):
    name: str | None
    with_port: str | None


def _split(url: str) -> _HostName:
    try:
        parts = urlsplit(url)
    except ValueError:
        return _HostName(None, None)
    return _HostName(parts.hostname, parts.netloc.lower() or None)

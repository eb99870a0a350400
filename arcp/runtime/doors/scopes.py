"""ASGI's requests and responses as those of `arcp.transport.http`."""

from urllib.parse import quote

from arcp.hosts import is_loopback
from arcp.runtime.doors import encryption
from arcp.transport.asgi import Scope, Send
from arcp.transport.http import HttpRequest, HttpResponse, by_name


def raw_path(scope: Scope) -> str:
    raw: bytes = scope.get("raw_path") or quote(scope["path"]).encode()
    return raw.decode("latin-1").partition("?")[0]


def _below(root: str, path: str) -> str:
    """A proxy or an older server may have taken the start of `root`, or all of it, off `path`."""
    while root and not f"{path}/".startswith(f"{root}/"):
        root = "".join(root[1:].partition("/")[1:])
    return path.removeprefix(root)


def request_of(scope: Scope) -> HttpRequest:
    path = _below(scope.get("root_path", "").rstrip("/"), scope["path"])
    if not raw_path(scope).endswith("/"):  # Litestar adds a slash to every path below a mount.
        path = path.removesuffix("/")
    headers = by_name((key.decode("latin-1"), it.decode("latin-1")) for key, it in scope["headers"])
    client, server = ends = (scope.get("client"), scope.get("server"))
    exposed = not all(end and is_loopback(end[0]) for end in ends)
    secure = scope.get("scheme") in ("https", "wss")
    is_unix = not server[1] if server else not client  # It has no port, or no addresses at all.
    # Either end will do, since a server may put the caller's address in place of a proxy's.
    nearby = is_unix or any(end and is_loopback(end[0]) for end in ends)
    return HttpRequest(scope.get("method", "GET"), path, headers, exposed, secure, nearby)


def root_url(scope: Scope, request: HttpRequest) -> str:
    """The runtime's root as this caller has reached it, by its own word and its proxies'."""
    headers = request.headers
    host = headers.get("x-forwarded-host", headers.get("host", "")).partition(",")[0].strip()
    prefix = quote(headers.get("x-forwarded-prefix", "").rstrip("/"), "/%")
    root = quote(scope.get("root_path", "").rstrip("/"))
    if not f"{root}/".startswith(f"{prefix}/"):  # The server may know of the prefix already.
        root = prefix + root
    return f"{'https' if encryption.is_claimed(request) else 'http'}://{host}{root}/"


async def respond(send: Send, kind: str, page: HttpResponse, method: str = "GET") -> None:
    headers = {"content-type": page.content_type, "content-length": str(len(page.body))}
    encoded = [(name.lower().encode(), value.encode()) for name, value in page.headers.items()]
    encoded += [(name.encode(), value.encode()) for name, value in headers.items()]
    await send({"type": f"{kind}.start", "status": page.status, "headers": encoded})
    await send({"type": f"{kind}.body", "body": b"" if method == "HEAD" else page.body})

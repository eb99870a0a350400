"""The web console, and `client.js`, the ARCP client that it shares with users' pages."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib import resources
from importlib.resources.abc import Traversable
from typing import NamedTuple

_CONTENT_TYPES = {
    "html": "text/html; charset=utf-8",
    "css": "text/css; charset=utf-8",
    "js": "text/javascript; charset=utf-8",
    "ts": "text/plain; charset=utf-8",
    "svg": "image/svg+xml",
}

# Trusted types with no policy: the browser itself refuses to make markup of any string.
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}
# Any page may import the client, which holds no secret. The WebSocket checks the page's origin.
_FOR_ANY_PAGE = HEADERS | {
    "Access-Control-Allow-Origin": "*",
    "Cross-Origin-Resource-Policy": "cross-origin",
}


class File(NamedTuple):
    body: bytes
    content_type: str
    headers: Mapping[str, str] = HEADERS


@cache
def files() -> Mapping[str, File]:
    """By URL path. A request is only ever a key here, and never reaches the file system."""
    found = dict(_files_in(resources.files(__name__), "/console"))
    found["/"] = found.pop("/console/index.html")
    for name in ("client.js", "client.d.ts"):
        found[f"/{name}"] = found.pop(f"/console/{name}")._replace(headers=_FOR_ANY_PAGE)
    return found


def _files_in(folder: Traversable, path: str) -> Iterator[tuple[str, File]]:
    for entry in folder.iterdir():
        if entry.is_dir():
            yield from _files_in(entry, f"{path}/{entry.name}")
        elif content_type := _CONTENT_TYPES.get(entry.name.rpartition(".")[2]):
            yield f"{path}/{entry.name}", File(entry.read_bytes(), content_type)

"""An artifact as an HTTP response, read from the store as fast as its caller takes it."""

import re
from urllib.parse import quote

from starlette.responses import Response

from arcp.runtime.doors.desk import Desk
from arcp.runtime.doors.visit import Visit
from arcp.runtime.service.transfers import BINARY
from arcp.store.rows import ArtifactRow
from arcp.transport.asgi import Receive, Scope, Send

_RANGE = re.compile(r"bytes=(\d{1,18})-(\d{0,18})", re.ASCII)


async def artifact_response(visit: Visit, id: str) -> Response:
    """It honours one range that has a start."""
    desk = visit.desk
    found = await desk.service.transfers.find(desk.caller, id)
    headers = {
        "Content-Type": media_type(found.content_type),
        "Content-Disposition": _disposition(found.name),
        "ETag": f'"{found.sha256}"',
        "Accept-Ranges": "bytes",
    }
    status, start, end = 200, 0, found.size
    asked = _RANGE.fullmatch(visit.request.headers.get("range", ""))
    if asked and not (asked[2] and int(asked[2]) < int(asked[1])):
        if (start := int(asked[1])) >= found.size:
            return Response(status_code=416, headers={"Content-Range": f"bytes */{found.size}"})
        status, end = 206, min(end, int(asked[2] or end) + 1)
        headers["Content-Range"] = f"bytes {start}-{end - 1}/{found.size}"
    headers["Content-Length"] = str(end - start)
    response = _Download(status_code=status, headers=headers)
    response.artifact, response.start, response.end = found, start, end
    return response


class _Download(Response):
    """A generator would keep its last piece while it waits for room to read the next."""

    artifact: ArtifactRow
    start: int
    end: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        visit = Visit.of(scope)
        head = {"status": self.status_code, "headers": self.raw_headers}
        await send({"type": "http.response.start", **head})
        with visit.ending_with_caller():
            while self.start < self.end and scope["method"] != "HEAD":
                await self._send_piece(visit.desk, send)
        await send({"type": "http.response.body", "body": b""})

    async def _send_piece(self, desk: Desk, send: Send) -> None:
        async with desk.turn_to_read():
            piece = await desk.service.transfers.read(self.artifact, self.start)
        piece = piece[: self.end - self.start]
        self.start += len(piece)
        await send({"type": "http.response.body", "body": piece, "more_body": True})


def media_type(given: str | None) -> str:
    """An agent or an uploader may have given any text, which must not become another header."""
    given = (given or "").strip()
    return given if "/" in given and given.isascii() and given.isprintable() else BINARY


def _disposition(name: str | None) -> str:
    if name is None:
        return "attachment"
    # curl reads only the plain form, and would keep its escapes.
    plain = "".join(one if one.isascii() and one not in '"%' else "_" for one in name)
    exact = "" if plain == name else f"; filename*=UTF-8''{quote(name, safe='')}"
    return f'attachment; filename="{plain}"{exact}'

"""An artifact as an HTTP response, read from the store as fast as its caller takes it."""

from urllib.parse import quote

from starlette.responses import Response, StreamingResponse

from arcp.runtime.doors.desk import Desk
from arcp.runtime.service.transfers import BINARY


async def artifact_response(desk: Desk, id: str) -> Response:
    found = await desk.service.transfers.find(desk.caller, id)
    headers = {
        "Content-Type": media_type(found.content_type),
        "Content-Length": str(found.size),
        "Content-Disposition": _disposition(found.name),
        "ETag": f'"{found.sha256}"',
    }
    return StreamingResponse(desk.download(found), headers=headers)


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

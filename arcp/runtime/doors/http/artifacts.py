"""Uploads and downloads, which pass through memory a piece at a time."""

from starlette.responses import Response

from arcp.runtime.doors import downloads
from arcp.runtime.doors.http import replies, shapes
from arcp.runtime.doors.http.call import Call
from arcp.runtime.doors.visit import Wrapped
from arcp.values import artifact_id
from arcp.wire import messages as m

_CURLS_DEFAULT = "application/x-www-form-urlencoded"


async def upload(call: Call) -> Response:
    asked: shapes.UploadQuery = call.query
    content_type = call.headers.get("content-type", "")
    if content_type.lower().startswith("multipart/form-data"):
        raise Wrapped("send the file itself as the body, and not a form: curl --data-binary @FILE")
    terms = m.PutArtifact(b"", sha256=asked.sha256, ttl_sec=asked.ttl, name=asked.name)
    if content_type != _CURLS_DEFAULT:
        terms.content_type = downloads.media_type(content_type)
    call.visit.bounds.check_lengths(terms)
    async with call.visit.upload() as data:
        ref = await call.desk.service.transfers.put_all(call.desk.caller, data, terms)
    location = f"{call.visit.root_url}api/artifacts/{artifact_id(ref)}"
    return replies.json(ref, 201, {"Location": location})


async def download(call: Call) -> Response:
    return await downloads.artifact_response(call.visit, call.id)


async def release(call: Call) -> Response:
    await call.desk.service.transfers.release(call.desk.caller, call.id)
    return Response(status_code=204)

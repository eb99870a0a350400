"""Responses: JSON, problems by RFC 9457, and bodies that are written as they come."""

from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

import msgspec
from starlette.responses import Response

from arcp import errors
from arcp.errors import ARCPError
from arcp.runtime.doors.http import shapes
from arcp.runtime.doors.visit import Visit
from arcp.transport.http import HttpResponse
from arcp.wire import failures

JSON, PROBLEM = "application/json", "application/problem+json"


def fields_of(error: ARCPError) -> dict[str, Any]:
    """By way of the wire's form, which bounds its message and details."""
    bounded = failures.to_error(failures.to_failure(error), error.job_id)
    return errors.fields_of(bounded)


encode = msgspec.json.Encoder(enc_hook=fields_of).encode


def json(value: object, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    return Response(encode(value) + b"\n", status, headers, JSON)


def problem(error: ARCPError, status: int) -> HttpResponse:
    fields, title = fields_of(error), HTTPStatus(status).phrase
    body = shapes.Problem(
        **fields, type="about:blank", title=title, status=status, detail=fields["message"]
    )
    return HttpResponse(status, encode(body) + b"\n", PROBLEM)


def refusal(error: ARCPError, status: int, headers: Mapping[str, str] | None = None) -> Response:
    """For a status that the error alone does not tell."""
    return Response(problem(error, status).body, status, headers, PROBLEM)


async def begin(visit: Visit, content_type: str, size: int | None = None) -> None:
    # nginx would hold a stream back until its buffer is full.
    headers = [(b"content-type", content_type.encode()), (b"x-accel-buffering", b"no")]
    if size is not None:
        headers.append((b"content-length", b"%d" % size))
    await visit.send({"type": "http.response.start", "status": 200, "headers": headers})


async def write(visit: Visit, data: bytes = b"", *, more: bool = True) -> None:
    await visit.send({"type": "http.response.body", "body": data, "more_body": more})

"""Our errors in A2A's forms, with our code in their metadata."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any

import msgspec
from a2a.server.jsonrpc_models import JSONParseError
from a2a.server.request_handlers.response_helpers import build_error_response
from a2a.types import ContentTypeNotSupportedError
from a2a.utils import errors as theirs
from a2a.utils.error_handlers import build_rest_error_payload

from arcp import errors
from arcp.errors import ARCPError
from arcp.runtime.core.refusals import as_refusal
from arcp.runtime.doors.a2a.bodies import Malformed, Unversioned
from arcp.runtime.doors.a2a.call import current
from arcp.runtime.doors.door import status_of
from arcp.transport.http import HttpResponse

logger = logging.getLogger("arcp.runtime")

_KINDS: tuple[tuple[type[ARCPError], type[Exception]], ...] = (
    (errors.JobNotFound, theirs.TaskNotFoundError),
    (Unversioned, theirs.VersionNotSupportedError),
    (errors.InvalidRequest, theirs.InvalidParamsError),
    (errors.DuplicateKey, theirs.InvalidParamsError),
)
# A2A has no errors for these, and leaves them to HTTP. Each has its name in `google.rpc.Code`.
_OF_HTTP = {
    401: "UNAUTHENTICATED",
    402: "RESOURCE_EXHAUSTED",
    403: "PERMISSION_DENIED",
    413: "RESOURCE_EXHAUSTED",
    429: "RESOURCE_EXHAUSTED",
    503: "UNAVAILABLE",
}
_SDK_LOGGERS = (
    "a2a.compat.v0_3.jsonrpc_adapter",
    "a2a.server.routes.jsonrpc_dispatcher",
    "a2a.server.routes.rest_dispatcher",
    "a2a.utils.error_handlers",
    "a2a.utils.version_validator",
)


def as_a2a(error: ARCPError, kind: type[Exception] | None = None) -> Exception:
    other = theirs.InvalidRequestError if status_of(error) < 500 else theirs.InternalError
    kind = kind or next((found for ours, found in _KINDS if isinstance(error, ours)), other)
    return kind(error.message, {"code": error.code, "retryable": str(error.retryable).lower()})


def invalid(kind: type[Exception], message: str) -> Exception:
    return as_a2a(errors.InvalidRequest(message), kind)


@contextmanager
def translating() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if type(error) in theirs.JSON_RPC_ERROR_CODE_MAP:
            raise
        refusal = current.get().refusal = as_refusal(error)
        error.__traceback__ = None  # The SDK keeps it in a cycle, and its frames hold the message.
        raise as_a2a(refusal) from None


def over_http(error: ARCPError, status: int) -> HttpResponse:
    """As the binding HTTP+JSON has it."""
    payload = build_rest_error_payload(as_a2a(error))
    found = payload["error"]
    if status in _OF_HTTP:
        found |= {"code": status, "status": _OF_HTTP[status]}
    elif status == HTTPStatus.NOT_FOUND:
        found |= {"code": status, "status": "NOT_FOUND"}
    return _json(found["code"], payload)


def over_json_rpc(error: ARCPError, request_id: Any, content_type: str) -> HttpResponse:
    """A body that is JSON is taken under any content type, such as curl's own."""
    told: Any = as_a2a(error)
    if isinstance(error, Malformed) and content_type and "json" not in content_type.lower():
        told = as_a2a(error, ContentTypeNotSupportedError)
    elif isinstance(error, Malformed):
        told = JSONParseError(message=error.message)
    payload = build_error_response(request_id if type(request_id) in (str, int) else None, told)
    return _json(status_of(error) if is_for_http(error) else 200, payload)


def is_for_http(error: ARCPError) -> bool:
    return status_of(error) in _OF_HTTP


def _json(status: int, payload: dict[str, Any]) -> HttpResponse:
    headers = {"Retry-After": "1"} if status in (429, 503) else {}
    return HttpResponse(status, msgspec.json.encode(payload), "application/json", headers)


def quieten_the_sdk() -> None:
    """It logs each bad request, often with a traceback. Its other users keep those lines."""
    for name in _SDK_LOGGERS:
        logging.getLogger(name).addFilter(_is_not_ours)


def _is_not_ours(record: logging.LogRecord) -> bool:
    if current.get(None) is None:
        return True
    if record.levelno >= logging.WARNING:
        logger.debug("A2A: %.1000s", record.getMessage())
    return False

"""Refusals as HTTP answers, and back from the exceptions that clients make of them."""

import base64
from collections.abc import Mapping
from itertools import islice
from typing import Any

import msgspec

from arcp import errors
from arcp.errors import ARCPError
from arcp.wire import failures
from arcp.wire.messages import Failure

_CODE = "x-arcp-refusal"
_FAILURE = "x-arcp-failure"
_LONGEST_MESSAGE = 1000  # Clients bound the size of an answer's head.
_MOST_CAUSES = 100

_STATUSES = {
    errors.InvalidRequest.code: 400,
    errors.Unauthenticated.code: 401,
    errors.BudgetExhausted.code: 402,
    errors.PermissionDenied.code: 403,
    errors.LeaseExpired.code: 403,
}
_TYPES = {
    400: "invalid_request_error",
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
}


def answer(error: ARCPError, status: int | None = None) -> tuple[int, dict[str, str], bytes]:
    """Its body has the form of both APIs at once."""
    status = status or _STATUSES.get(error.code, 502)
    failure = failures.to_failure(error)
    failure = msgspec.structs.replace(failure, message=failure.message[:_LONGEST_MESSAGE])
    kind = _TYPES.get(status, "invalid_request_error" if status < 500 else "api_error")
    body = {"type": kind, "code": error.code, "message": failure.message}
    headers = {
        "content-type": "application/json",
        "x-should-retry": "true" if error.retryable else "false",
        _CODE: error.code,
        _FAILURE: base64.b64encode(msgspec.json.encode(failure)).decode(),
    }
    return status, headers, msgspec.json.encode({"type": "error", "error": body})


def in_headers(headers: Mapping[str, str]) -> ARCPError | None:
    if (value := headers.get(_FAILURE)) is None:
        return None
    return failures.to_error(msgspec.json.decode(base64.b64decode(value), type=Failure))


def carried_by(error: Any) -> ARCPError | None:
    """The refusal in the exception of an HTTP client or an SDK."""
    try:
        return in_headers(getattr(error, "response", error).headers)
    except Exception:  # It is the user's object, and may have neither attribute.
        return None


def behind(error: BaseException) -> ARCPError | None:
    """The refusal that led to this exception, however a framework has wrapped it."""
    unread = [error]
    for one in islice(unread, _MOST_CAUSES):
        if (refusal := carried_by(one)) is not None:
            return refusal
        unread += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        if (cause := one.__context__ if one.__cause__ is None else one.__cause__) is not None:
            unread.append(cause)
    return None

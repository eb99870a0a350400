"""The gateway's refusals as HTTP answers, and back from the exceptions that clients make of them."""

import base64
from contextlib import suppress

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


def behind(error: BaseException) -> ARCPError | None:
    """The refusal that led to this exception, however a framework has wrapped it."""
    unread = [error]
    for count, one in enumerate(unread):
        if count == _MOST_CAUSES:
            break
        with suppress(Exception):  # It is the user's object, and may have neither attribute.
            headers = getattr(one, "response", one).headers  # type: ignore[union-attr]
            return in_header(headers[_FAILURE])
        unread += one.exceptions if isinstance(one, BaseExceptionGroup) else ()
        unread += [cause for cause in (one.__cause__, one.__context__) if cause is not None][:1]
    return None


def in_header(value: str) -> ARCPError:
    return failures.to_error(msgspec.json.decode(base64.b64decode(value), type=Failure))


def in_answer(headers: dict[str, str]) -> ARCPError | None:
    return in_header(headers[_FAILURE]) if _FAILURE in headers else None

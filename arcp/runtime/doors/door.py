"""What each door offers to the gate, and the HTTP status of each of our errors."""

from contextlib import AbstractAsyncContextManager
from typing import Protocol

from arcp import errors
from arcp.errors import ARCPError
from arcp.runtime.doors.visit import TooLarge, Wrapped
from arcp.transport.asgi import Receive, Scope, Send
from arcp.transport.http import HttpResponse

_STATUSES: tuple[tuple[type[ARCPError] | tuple[type[ARCPError], ...], int], ...] = (
    (TooLarge, 413),
    (Wrapped, 415),
    (errors.InvalidRequest, 400),
    (errors.Unauthenticated, 401),
    (errors.BudgetExhausted, 402),
    ((errors.PermissionDenied, errors.LeaseExpired, errors.LeaseSubsetViolation), 403),
    ((errors.JobExpired, errors.ResumeWindowExpired), 410),
    ((errors.JobNotFound, errors.ArtifactNotFound), 404),
    ((errors.AgentNotAvailable, errors.AgentVersionNotAvailable), 404),
    (errors.DuplicateKey, 422),
)


class Door(Protocol):
    """An ASGI app that gets only requests of known callers, each with its `Visit`."""

    def running(self) -> AbstractAsyncContextManager[object]:
        """It is served only in here. Each run of the runtime makes a new door."""

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        """An `ARCPError` that it raises before its response has begun becomes a `refusal`."""

    def refusal(self, error: ARCPError, status: int) -> HttpResponse:
        """In the error form of the door's protocol, with our code and message."""


def status_of(error: ARCPError) -> int:
    """For a request that was refused, and not for a job that has failed."""
    if isinstance(error, errors.InvalidRequest) and error.retryable:
        return 429
    if isinstance(error, errors.InvalidRequest) and "status" in error.details:
        return 409  # The job has ended, or no longer asks that.
    found = (status for kind, status in _STATUSES if isinstance(error, kind))
    return next(found, 503 if error.retryable else 500)

"""One exception tree for everything that a call or a job can end with."""

from collections.abc import Mapping
from typing import Any, Self


class ARCPError(Exception):
    """A refused call or a failed job.

    Raise one in an agent to choose the code and `retryable` that its caller sees. Each class
    has its own defaults. Those of this one are `INTERNAL_ERROR` and not retryable.
    """

    code: str = "INTERNAL_ERROR"
    retryable: bool = False

    def __init__(
        self,
        message: str = "",
        *,
        code: str | None = None,
        retryable: bool | None = None,
        details: Mapping[str, Any] | None = None,
        job_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.code = type(self).code if code is None else code
        self.retryable = type(self).retryable if retryable is None else retryable
        self.details: dict[str, Any] = dict(details or {})
        self.job_id = job_id

    def __copy__(self) -> Self:
        # Each waiter raises its own copy, so that tracebacks do not pile up on one object.
        twin = type(self).__new__(type(self), *self.args)
        twin.__dict__.update(self.__dict__, details=dict(self.details))
        twin.__cause__ = self.__cause__
        return twin


class InvalidRequest(ARCPError):
    """The request, or the input that it carries, is malformed or exceeds a limit."""

    code = "INVALID_REQUEST"


class Unauthenticated(ARCPError):
    """The token is missing, wrong or expired."""

    code = "UNAUTHENTICATED"


class PermissionDenied(ARCPError):
    """The lease or the policy does not allow this."""

    code = "PERMISSION_DENIED"


class AgentNotAvailable(ARCPError):
    """The runtime has no agent of that name."""

    code = "AGENT_NOT_AVAILABLE"


class AgentVersionNotAvailable(ARCPError):
    """The runtime has the agent, but not that version."""

    code = "AGENT_VERSION_NOT_AVAILABLE"


class JobNotFound(ARCPError):
    """No job of that id is visible."""

    code = "JOB_NOT_FOUND"


class JobExpired(JobNotFound):
    """The job's retention has passed; `details` has `finished_at` and `expired_at`."""


class DuplicateKey(ARCPError):
    """The idempotency key was used before for a different request."""

    code = "DUPLICATE_KEY"


class Cancelled(ARCPError):
    """The job was cancelled."""

    code = "CANCELLED"


class Timeout(ARCPError):
    """The job ran past `max_runtime`, or a question went unanswered."""

    code = "TIMEOUT"


class LeaseExpired(ARCPError):
    """The lease's `expires_at` has passed."""

    code = "LEASE_EXPIRED"


class LeaseSubsetViolation(ARCPError):
    """A delegation asked for more than the parent holds."""

    code = "LEASE_SUBSET_VIOLATION"


class BudgetExhausted(ARCPError):
    """A budget counter has reached zero."""

    code = "BUDGET_EXHAUSTED"


class ResumeWindowExpired(ARCPError):
    """The session can no longer be resumed."""

    code = "RESUME_WINDOW_EXPIRED"


class HeartbeatLost(ARCPError):
    """The peer was silent for two heartbeat intervals."""

    code = "HEARTBEAT_LOST"
    retryable = True


class InternalError(ARCPError):
    """The agent or the runtime failed."""

    code = "INTERNAL_ERROR"
    retryable = True


class Unavailable(ARCPError):
    """The session is gone. The work may live on: see `job_id` and `details["idempotency_key"]`."""

    code = "UNAVAILABLE"
    retryable = True


class RequestTimeout(ARCPError):
    """The runtime did not reply within `request_timeout`. Not a job's `Timeout`."""

    code = "REQUEST_TIMEOUT"
    retryable = True


class ArtifactNotFound(ARCPError):
    """No artifact of that URI is visible."""

    code = "ARTIFACT_NOT_FOUND"


def fields_of(error: ARCPError) -> dict[str, Any]:
    """The error as it stands in JSON that is meant for users' programs."""
    names = ("code", "message", "retryable", "details", "job_id")
    return {name: getattr(error, name) for name in names}

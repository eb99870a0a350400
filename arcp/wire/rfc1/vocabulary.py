"""Error codes, job states and leases, between v1.1's words and the dialect's."""

from typing import Any

import msgspec

from arcp.errors import ArtifactNotFound
from arcp.values import Credential
from arcp.wire import failures, features
from arcp.wire import messages as m
from arcp.wire.rfc1 import shapes

_OLD_CODES = {
    "INTERNAL_ERROR": "INTERNAL",
    "INVALID_REQUEST": "INVALID_ARGUMENT",
    "TIMEOUT": "DEADLINE_EXCEEDED",
    ArtifactNotFound.code: "NOT_FOUND",
    "JOB_NOT_FOUND": "NOT_FOUND",
}
_NEW_CODES = {old: new for new, old in _OLD_CODES.items()}
_RETRYABLE = frozenset(
    {"RESOURCE_EXHAUSTED", "RATE_LIMITED", "UNAVAILABLE", "DEADLINE_EXCEEDED", "ABORTED"}
)
# An agent may raise these, which only this dialect can carry as they are.
_ONLY_OLD = (_RETRYABLE - {"RATE_LIMITED"}) | {
    "ALREADY_EXISTS",
    "BACKPRESSURE_OVERFLOW",
    "DATA_LOSS",
    "FAILED_PRECONDITION",
    "LEASE_REVOKED",
    "OUT_OF_RANGE",
    "UNIMPLEMENTED",
    "UNKNOWN",
    *_NEW_CODES,
}

_STATES = {
    "pending": ("queued", "accepted"),
    "input_required": ("blocked", "paused"),
    "success": ("completed",),
    "error": ("failed",),
}
_STATUSES = {state: status for status, states in _STATES.items() for state in states}

_OLD_NAMESPACES = {features.BUDGET: "cost_budget", features.MODEL_USE: "model_use"}
_NEW_NAMESPACES = {old: new for new, old in _OLD_NAMESPACES.items()}


def write_error(failure: m.Failure | m.JobEnd) -> shapes.Error:
    error = failures.to_error(failure)
    code = error.code if error.code in _ONLY_OLD or error.code in _OLD_CODES else str(failure.code)
    return shapes.Error(_OLD_CODES.get(code, code), error.message, error.retryable, failure.details)


def read_error(error: shapes.Error, request_id: str | None) -> m.Failure:
    retryable, details = error.retryable, error.details
    if retryable is None and error.code in _RETRYABLE:
        retryable = True
    if details is not None and not isinstance(details, dict):
        details = {"details": details}
    code = _NEW_CODES.get(error.code, error.code)
    return m.Failure(code, error.message, retryable, details, request_id)


def write_status(status: str | None) -> str:
    known = "error" if status == "timed_out" else status or "running"
    return _STATES.get(known, (known,))[0]


def read_status(state: str) -> str:
    return _STATUSES.get(state, state)


def write_statuses(statuses: list[str]) -> list[str]:
    return [state for status in statuses for state in _STATES.get(status, (status,))]


def read_statuses(states: list[str]) -> list[str]:
    return [*map(read_status, states), *(["timed_out"] if "failed" in states else [])]


def write_lease(
    lease: dict[str, Any] | None, constraints: m.Constraints | None = None
) -> dict[str, Any] | None:
    written = {_OLD_NAMESPACES.get(name, name): value for name, value in (lease or {}).items()}
    if constraints is not None and constraints.expires_at is not None:
        written["expires_at"] = constraints.expires_at
    return written or None


def read_lease(written: dict[str, Any] | None) -> tuple[dict[str, list[str]], m.Constraints | None]:
    """Raises `msgspec.ValidationError`."""
    lease = _renamed(written)
    expires_at = msgspec.convert(lease.pop("expires_at", None), str | None)
    constraints = None if expires_at is None else m.Constraints(expires_at)
    return msgspec.convert(lease, dict[str, list[str]]), constraints


def _renamed(lease: dict[str, Any] | None) -> dict[str, Any]:
    return {_NEW_NAMESPACES.get(k, k): v for k, v in (lease or {}).items() if v is not None}


def write_credentials(credentials: list[Credential] | None) -> list[dict[str, Any]] | None:
    return [
        msgspec.to_builtins(msgspec.structs.replace(one, constraints=write_lease(one.constraints)))
        for one in credentials or ()
        if one.scheme == "bearer"
    ] or None


def read_credentials(written: list[dict[str, Any]] | None) -> list[Credential]:
    return [
        msgspec.structs.replace(one, constraints=_renamed(one.constraints) or None)
        for one in msgspec.convert(written or [], list[Credential])
    ]

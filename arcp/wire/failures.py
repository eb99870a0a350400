"""Errors to and from the wire, where only the specification's codes are safe."""

from typing import Any

import msgspec

from arcp import errors, typed
from arcp.errors import ARCPError, JobExpired
from arcp.piecewise import weighing
from arcp.wire.messages import Failure, JobEnd

_MAX_MESSAGE = 8192
_MAX_DETAILS = 64 * 1024
_SPARE_DEPTH = 200

_SPECIFIED: dict[str, type[ARCPError]] = {
    kind.code: kind
    for kind in (
        errors.InvalidRequest,
        errors.Unauthenticated,
        errors.PermissionDenied,
        errors.AgentNotAvailable,
        errors.AgentVersionNotAvailable,
        errors.JobNotFound,
        errors.DuplicateKey,
        errors.Cancelled,
        errors.Timeout,
        errors.LeaseExpired,
        errors.LeaseSubsetViolation,
        errors.BudgetExhausted,
        errors.ResumeWindowExpired,
        errors.HeartbeatLost,
        errors.InternalError,
    )
}
# `Unavailable` and `RequestTimeout` are absent: they speak of this session, never of a peer's.
_KNOWN = _SPECIFIED | {errors.ArtifactNotFound.code: errors.ArtifactNotFound}
_NEVER_RETRYABLE = (errors.LeaseExpired.code, errors.BudgetExhausted.code)

# What §12 cannot express travels in `details` under these keys.
_CODE = "x-vendor.arcp.code"
_RETRYABLE = "x-vendor.arcp.retryable"
_JOB_EXPIRED = "JOB_EXPIRED"


def to_failure(error: ARCPError, request_id: str | None = None) -> Failure:
    code, retryable = str(error.code), bool(error.retryable)
    details = _encodable(error.details)
    if isinstance(error, JobExpired):
        details[_CODE] = _JOB_EXPIRED
    elif code not in _SPECIFIED:
        details[_CODE] = _printable(code)
        missing = isinstance(error, errors.ArtifactNotFound)
        code = errors.InvalidRequest.code if missing else errors.InternalError.code
    if code == errors.InternalError.code and not retryable:
        details[_RETRYABLE] = False
        retryable = True
    elif code in _NEVER_RETRYABLE:
        retryable = False
    message = _printable(str(error.message)) or code
    return Failure(code, message, retryable, details or None, request_id)


def to_error(failure: Failure | JobEnd, job_id: str | None = None) -> ARCPError:
    details = dict(failure.details or {})
    code = str(details.pop(_CODE, failure.code))
    retryable = details.pop(_RETRYABLE, failure.retryable)
    kind = _KNOWN.get(code, ARCPError)
    if code == _JOB_EXPIRED:
        kind, code = JobExpired, JobExpired.code
    return kind(
        failure.message or code, code=code, retryable=retryable, details=details, job_id=job_id
    )


def _printable(text: str) -> str:
    return text[:_MAX_MESSAGE].encode(errors="backslashreplace").decode()


def _encodable(details: dict[str, Any]) -> dict[str, Any]:
    if not details:
        return {}
    if weighing.weigh([details], _MAX_DETAILS) > _MAX_DETAILS:
        return {"omitted": f"the details took over {_MAX_DETAILS} bytes"}
    try:
        encoded = typed.encode(details, "details")
    except ARCPError as error:
        return {"omitted": _printable(error.message)}
    except Exception as error:  # A user's serializer may raise any.
        return {"omitted": f"encoding the details raised {type(error).__name__}"}
    if len(encoded) > _MAX_DETAILS:
        return {"omitted": f"the details took {len(encoded)} bytes"}
    try:  # with room to spare: they are encoded again inside a row and a frame
        msgspec.json.decode(b"[" * _SPARE_DEPTH + encoded + b"]" * _SPARE_DEPTH)
    except (msgspec.DecodeError, RecursionError):
        return {"omitted": "the details are not JSON, or are nested too deeply"}
    return dict(msgspec.json.decode(encoded))


def events_lost(job_id: str) -> errors.ResumeWindowExpired:
    return errors.ResumeWindowExpired(
        f"the store has lost events of job {job_id} that were delivered, as after a restore or a "
        "failover; subscribe again to read the job as it is now"
    )

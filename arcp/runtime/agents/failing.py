"""What an agent raised, as the error that its caller hears and the traceback that is logged."""

import logging
import traceback
from contextlib import suppress

from arcp import raised
from arcp.errors import ARCPError, Cancelled, InternalError, LeaseExpired, Timeout
from arcp.runtime.jobs.job import CONTEXT_ENDED, Job
from arcp.runtime.jobs.reporting import for_callers, is_reportable
from arcp.runtime.models import refusals

logger = logging.getLogger("arcp.runtime")

_LONGEST_LOGGED = 64 * 1024


def as_failure(job: Job, error: BaseException) -> ARCPError:
    causes = list(raised.leaves(error))  # The agent's own task group raises a group.
    chosen = [cause for cause in causes if is_reportable(cause)]
    if any(not is_reportable(one) and refusals.carried_by(one) is None for one in causes):
        log(job, error)
    if not chosen and (refusal := refusals.behind(error)) is not None:
        return refusal
    if not chosen:
        return InternalError(f"the agent raised {for_callers(raised.summary(causes[0]))}")
    cause = chosen[0]
    if cause.job_id not in (None, job.id) and cause.details.get("cause") == CONTEXT_ENDED:
        log(job, error)
        problem = "the agent used the ctx of another job, which has ended; do not keep a ctx"
        return InternalError(f"{problem}, or a client made from ctx.http", retryable=False)
    return _of_child(cause) if cause.job_id in job.children else cause


def _of_child(error: ARCPError) -> ARCPError:
    """A child's cancel or deadline is not its parent's own, and must not set that one's status."""
    details = {**error.details, "child_job_id": error.job_id}
    if not isinstance(error, Cancelled | Timeout | LeaseExpired):
        error.details = details
        return error
    problem = f"its child {error.job_id} ended with {error.code}: {error.message}"
    return InternalError(problem, retryable=error.retryable, details=details)


def log(job: Job, error: BaseException) -> None:
    """Handlers get the exception itself, unless it could break them, flood them or leak a key."""
    extra, text, is_plain = {"job_id": job.id}, "", False
    with suppress(Exception):
        text = "".join(traceback.format_exception(error))
        is_plain = len(text.encode()) <= _LONGEST_LOGGED  # A lone surrogate raises.
    has_secrets = job.credentials is not None and job.credentials.has_secrets
    if is_plain and not has_secrets:
        details = (type(error), error, error.__traceback__)
        logger.error("job %s failed", job.id, exc_info=details, extra=extra)
        return
    text = text or "".join([*traceback.format_tb(error.__traceback__), raised.summary(error)])
    text = job.redact(text.encode(errors="backslashreplace")).decode()
    if len(text) > _LONGEST_LOGGED:
        text = f"{text[: _LONGEST_LOGGED // 2]}\n...\n{text[-_LONGEST_LOGGED // 2 :]}"
    logger.error("job %s failed\n%s", job.id, text, extra=extra)

"""Trace context (§11), and OpenTelemetry spans in a program that has loaded that library."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from arcp.store.rows import JobRow
from arcp.version import __version__

_API = "opentelemetry.trace"
_NO_SPAN = nullcontext()


def traceparent(job: JobRow) -> str:
    """The current span within the job's trace, or else an id that stands for the job."""
    api = sys.modules.get(_API)
    current = api.get_current_span().get_span_context() if api else None
    if current is not None and f"{current.trace_id:032x}" == job.spec.trace_id:
        return f"00-{job.spec.trace_id}-{current.span_id:016x}-{current.trace_flags.sampled:02x}"
    return f"00-{job.spec.trace_id}-{_span_id(job)}-01"


def _span_id(job: JobRow) -> str:
    return hashlib.blake2b(job.id.encode(), digest_size=8).hexdigest()


def job_span(job: JobRow) -> AbstractContextManager[object]:
    api = sys.modules.get(_API)
    return _NO_SPAN if api is None else _job_span(api, job)


@contextmanager
def _job_span(api: Any, job: JobRow) -> Iterator[None]:
    spec = job.spec
    caller = api.SpanContext(
        int(spec.trace_id, 16),
        int(spec.parent_span_id or _span_id(job), 16),
        is_remote=True,
        trace_flags=api.TraceFlags(api.TraceFlags.SAMPLED),
    )
    attributes = {
        "arcp.job_id": job.id,
        "arcp.agent": job.agent,
        "arcp.principal": job.principal,
        "arcp.attempt": job.state.attempt,
    }
    if spec.expires_at is not None:
        attributes["arcp.lease.expires_at"] = spec.expires_at
    parent = api.set_span_in_context(api.NonRecordingSpan(caller))
    with _span(api, f"job {job.agent}", job, context=parent, attributes=attributes) as opened:
        try:
            yield
        finally:
            if budget := job.state.budget:
                left = [f"{name}:{amount:f}" for name, amount in budget.items()]
                opened.set_attribute("arcp.budget.remaining", left)


def span(name: str) -> AbstractContextManager[object]:
    api = sys.modules.get(_API)
    return _NO_SPAN if api is None else _span(api, name)


@contextmanager
def _span(api: Any, name: str, job: JobRow | None = None, **options: Any) -> Iterator[Any]:
    # Only an exception's type is recorded: its text may quote a credential.
    with api.get_tracer("arcp", __version__).start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as opened:
        cause = None
        try:
            yield opened
        except BaseException as error:
            cause = type(error).__name__
            raise
        finally:
            if job is not None and job.state.error is not None:
                cause = job.state.error.code  # Its agent saw only a cancellation.
            elif job is not None and job.wake_at is not None:
                cause = None  # It is only set aside.
            if cause is not None:
                opened.set_status(api.StatusCode.ERROR, cause)

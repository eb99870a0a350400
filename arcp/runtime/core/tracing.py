"""Trace context (§11), and OpenTelemetry spans in a program that has loaded that library."""

import hashlib
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

from arcp import traces
from arcp.store.rows import JobRow
from arcp.version import __version__

_API = "opentelemetry.trace"
_NO_SPAN = nullcontext()


def traceparent(job: JobRow) -> str:
    """The current span within the job's trace, or else an id that stands for the job."""
    if (current := _current(job)) is not None:
        return f"00-{job.spec.trace_id}-{current.span_id:016x}-{current.trace_flags.sampled:02x}"
    return f"00-{job.spec.trace_id}-{_span_id(job)}-{job.spec.sampled:02x}"


def tracestate(job: JobRow) -> str | None:
    """What goes with `traceparent`. A sampler may have added to the caller's."""
    current = _current(job)
    if current is not None and current.trace_state:
        return traces.state(current.trace_state.to_header())
    return job.spec.tracestate


def headers(job: JobRow) -> dict[str, str]:
    state = tracestate(job)
    return {"traceparent": traceparent(job)} | ({"tracestate": state} if state else {})


def _current(job: JobRow) -> Any:
    api = sys.modules.get(_API)
    current = api.get_current_span().get_span_context() if api else None
    return current if current and f"{current.trace_id:032x}" == job.spec.trace_id else None


def _span_id(job: JobRow) -> str:
    return hashlib.blake2b(job.id.encode(), digest_size=8).hexdigest()


def job_span(job: JobRow, *, with_principal: bool) -> AbstractContextManager[object]:
    api = sys.modules.get(_API)
    return _NO_SPAN if api is None else _Told(_job_span(api, job, with_principal))


@contextmanager
def _job_span(api: Any, job: JobRow, with_principal: bool) -> Iterator[None]:
    spec, name = job.spec, f"job {job.agent}"
    attributes = {
        "arcp.job_id": job.id,
        "arcp.agent": job.agent,
        "arcp.attempt": job.state.attempt,
    }
    if with_principal:  # It is often an address, which needs the user's consent (v1.0 §14).
        attributes["arcp.principal"] = job.principal
    if spec.expires_at is not None:
        attributes["arcp.lease.expires_at"] = spec.expires_at
    sampled = spec.sampled and (
        spec.parent_span_id is not None or _samples_root(api, spec.trace_id, name, attributes)
    )
    caller = api.SpanContext(
        int(spec.trace_id, 16),
        int(spec.parent_span_id or _span_id(job), 16),
        is_remote=True,
        trace_flags=api.TraceFlags(api.TraceFlags.SAMPLED if sampled else api.TraceFlags.DEFAULT),
        trace_state=api.TraceState.from_header([spec.tracestate]) if spec.tracestate else None,
    )
    parent = api.set_span_in_context(api.NonRecordingSpan(caller))
    with _span(api, name, job, context=parent, attributes=attributes) as opened:
        try:
            yield
        finally:
            if budget := job.state.budget:
                left = [f"{name}:{amount:f}" for name, amount in budget.items()]
                opened.set_attribute("arcp.budget.remaining", left)


def _samples_root(api: Any, trace_id: str, name: str, attributes: dict[str, Any]) -> bool:
    """The SDK gives a span a chosen trace only under a parent, so it never sees a job as a root."""
    sampler = getattr(api.get_tracer_provider(), "sampler", None)
    if sampler is None:
        return True
    no_parent = api.set_span_in_context(api.INVALID_SPAN)
    result = sampler.should_sample(
        no_parent, int(trace_id, 16), name, api.SpanKind.INTERNAL, attributes, ()
    )
    return bool(result.decision.is_sampled())


def span(name: str) -> AbstractContextManager[object]:
    api = sys.modules.get(_API)
    return _NO_SPAN if api is None else _Told(_span(api, name))


@contextmanager
def _span(api: Any, name: str, job: JobRow | None = None, **options: Any) -> Iterator[Any]:
    # Only an exception's type is recorded: its text may quote a credential.
    with api.get_tracer("arcp", __version__).start_as_current_span(
        name, record_exception=False, set_status_on_exception=False, **options
    ) as opened:
        cause = None
        try:
            yield opened
        except _Failed as failed:
            cause = str(failed)
            raise
        finally:
            if job is not None and job.state.error is not None:
                cause = job.state.error.code  # Its agent saw only a cancellation.
            elif job is not None and job.wake_at is not None:
                cause = None  # It is only set aside.
            if cause is not None:
                opened.set_status(api.StatusCode.ERROR, cause)


class _Failed(Exception):
    """Its text names the class of what was raised."""


class _Told:
    """It keeps an exception out of the span: `contextlib` writes to one, and it may be frozen."""

    def __init__(self, span: AbstractContextManager[object]) -> None:
        self._span = span

    def __enter__(self) -> object:
        return self._span.__enter__()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None:
            self._span.__exit__(None, None, None)
        else:
            self._span.__exit__(_Failed, _Failed(kind.__name__), None)

"""A caller's options as a `job.submit`, within what the runtime supports."""

import math
import sys
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypedDict

from msgspec import Raw

from arcp import labels, traces, typed
from arcp import lease as leases
from arcp.client.compat import limits
from arcp.client.compat.tracker import Tracker
from arcp.client.exchange import Exchange
from arcp.client.pending import Feed, Request
from arcp.clock import SystemClock
from arcp.errors import InvalidRequest
from arcp.ids import new_id
from arcp.units import Duration, seconds, timestamp, utc_text
from arcp.values import checked_priority
from arcp.wire import features
from arcp.wire import messages as m


class SubmitOptions(TypedDict, total=False):
    lease: leases.LeaseLike | None
    budget: leases.BudgetLike | None
    expires_in: Duration | None
    expires_at: datetime | str | None
    max_runtime: Duration | None
    idempotency_key: str | None
    ttl: Duration | None
    trace_id: str | None
    priority: int | None
    labels: Mapping[str, str] | None
    start_at: datetime | str | None
    delay: Duration | None


_Require = Callable[[str, str], None]  # It raises unless the runtime has a feature.


def start(
    exchange: Exchange,
    tracker: Tracker,
    agent: str,
    input: Any,
    options: SubmitOptions,
    feed: Feed,
    for_needs: bool = False,
) -> Request:
    """Enter the submit in the table and send it. Its job's frames are to go to `feed`."""
    submit, trace_id = m.Submit(agent, Raw(typed.encode_whole(input, "the input"))), None
    if for_needs and features.TEAMS in exchange.terms.features:
        submit.for_needs = True
    if features.AGENT_VERSIONS not in exchange.terms.features:
        _check_pin(exchange, str(agent))
    if options:
        exact = features.DETAILS in exchange.terms.features
        _apply(exchange.require, submit, options, exact=exact)
        if not exact:
            limits.check(submit, exchange.terms.profile)
    span = _current_span()
    if (given := options.get("trace_id")) or span is not None:
        trace_id = _join_trace(submit, given, span, features.DETAILS in exchange.terms.features)
    request = exchange.new_request(submit, feed=feed, trace_id=trace_id)
    if submit.idempotency_key is None:
        submit.idempotency_key = new_id("key")
        # This field tells the runtime that the key is new, which spares it a look in its store.
        submit.minted = exchange.terms.store_id is not None
    elif not exchange.terms.positions:
        tracker.expect_repeat(request)
    exchange.start(request)
    return request


def request_for(agent: str, input: Any, options: SubmitOptions) -> m.Submit:
    """The submit for a runtime in this process, which has every feature."""
    submit = m.Submit(agent, Raw(typed.encode_whole(input, "the input")))
    _apply(lambda feature, what: None, submit, options, exact=True)
    return submit


def start_rerun(exchange: Exchange, submit: m.Submit, feed: Feed) -> Request:
    """Like `start`. The runtime takes the rest of the request from the job that `submit` names."""
    exchange.require(features.TEAMS, "running a job again")
    if submit.idempotency_key is None:
        submit.idempotency_key, submit.minted = new_id("key"), True
    trace_id = _join_trace(submit, None, span, True) if (span := _current_span()) else None
    request = exchange.new_request(submit, feed=feed, trace_id=trace_id)
    exchange.start(request)
    return request


def _check_pin(exchange: Exchange, agent: str) -> None:
    """§6.2: a version is named only to a runtime that has the feature, or has listed that name."""
    if "@" in agent and exchange.dialect.name == "v1":
        for known in exchange.terms.agents:
            if agent in (known.name, *(f"{known.name}@{version}" for version in known.versions)):
                return
        exchange.require(features.AGENT_VERSIONS, "naming an agent's version")


def _apply(require: _Require, submit: m.Submit, options: SubmitOptions, *, exact: bool) -> None:
    if unknown := options.keys() - SubmitOptions.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    lease = submit.lease_request = leases.request(options.get("lease"), options.get("budget"))
    for namespace in (features.BUDGET, features.MODEL_USE):
        if namespace in lease:
            require(namespace, f"leases with {namespace}")
    expires_in, expires_at = options.get("expires_in"), options.get("expires_at")
    if expires_in is not None or expires_at is not None:
        require(features.LEASE_EXPIRES_AT, "leases that expire")
        submit.lease_constraints = _expiry(expires_in, expires_at, relative=exact)
    if (max_runtime := options.get("max_runtime")) is not None:
        limit = seconds(max_runtime, "max_runtime")
        submit.max_runtime_sec = limit if exact and limit % 1 else math.ceil(limit)
    if (ttl := options.get("ttl")) is not None:
        require(features.TTL, "a ttl for each job")
        submit.ttl_sec = seconds(ttl, "ttl", zero=True)
    if (priority := options.get("priority")) is not None and checked_priority(priority):
        require(features.PRIORITY, "a priority for each job")
        submit.priority = int(priority)
    if (given := options.get("labels")) is not None and (given := labels.checked(given)):
        require(features.TEAMS, "labels")
        submit.labels = given
    _set_start(require, submit, options.get("start_at"), options.get("delay"))
    submit.idempotency_key = options.get("idempotency_key")


def _set_start(
    require: _Require, submit: m.Submit, start_at: datetime | str | None, delay: Duration | None
) -> None:
    if start_at is not None and delay is not None:
        raise InvalidRequest("give start_at or delay, not both")
    if start_at is not None:
        submit.start_at = utc_text(start_at, "start_at")
    elif delay is not None:
        submit.delay_sec = seconds(delay, "delay", zero=True) or None
    if submit.start_at or submit.delay_sec:
        require(features.TEAMS, "a delayed start")


def _expiry(
    expires_in: Duration | None, expires_at: datetime | str | None, *, relative: bool
) -> m.Constraints:
    if expires_in is None:
        assert expires_at is not None
        return m.Constraints(utc_text(expires_at, "expires_at"))
    if expires_at is not None:
        raise InvalidRequest("give expires_in or expires_at, not both")
    duration = seconds(expires_in, "expires_in")
    if relative:  # The runtime counts it on its own clock, and a repeat says the same.
        return m.Constraints(expires_in=duration)
    return m.Constraints(timestamp(SystemClock.now() + duration))


def _current_span() -> Any:
    """The context of the caller's OpenTelemetry span, if the program uses that library."""
    trace = sys.modules.get("opentelemetry.trace")
    span = trace.get_current_span().get_span_context() if trace else None
    return span if span and span.is_valid else None


def _join_trace(submit: m.Submit, given: str | None, span: Any, in_detail: bool) -> str | None:
    """Return the trace's id, which is all that the envelope carries."""
    if not given:
        parent: traces.Parent | None = traces.Parent(
            f"{span.trace_id:032x}", f"{span.span_id:016x}", span.trace_flags.sampled
        )
    elif traces.is_well_formed(str(given)):
        parent = traces.parse(str(given))
    else:
        raise InvalidRequest(f"trace_id must be 32 hex digits or a traceparent, not {given!r}")
    if parent is None:
        return None
    if in_detail:
        submit.parent_span_id, submit.sampled = parent.span_id, parent.sampled
        if span is not None and span.trace_state and span.trace_id == int(parent.trace_id, 16):
            submit.tracestate = traces.state(span.trace_state.to_header())
    return parent.trace_id

"""From a submit to the row of its job, or to the reason why not. Nothing is changed here."""

import math

from msgspec import structs

from arcp import labels, traces
from arcp import lease as leases
from arcp.errors import ARCPError, InvalidRequest
from arcp.ids import new_id, new_trace_id
from arcp.runtime.rules import access, grants, inheritance, lifecycle, requests
from arcp.runtime.rules.caller import Caller
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.offers import Catalogue, Offer
from arcp.store.rows import JobRow, JobSpec, JobState
from arcp.units import parse_time, seconds, timestamp
from arcp.values import checked_priority
from arcp.wire import features
from arcp.wire import messages as m

_TOO_LATE = seconds(math.inf, "delay")  # A client cuts any longer duration down to this.


class Planner:
    """It holds what is the same for all of a node's submits."""

    def __init__(
        self,
        catalogue: Catalogue,
        limits: Limits,
        default_ttl: float,
        *,
        longest_ttl: float = math.inf,
        strict: bool = False,
    ) -> None:
        self._catalogue = catalogue
        self._limits = limits
        self._default_ttl = default_ttl
        self._longest_ttl = longest_ttl
        self._strict = strict

    def plan(
        self,
        caller: Caller,
        submit: m.Submit,
        trace: str | None,
        now: float,
        created_at: float,
        lease: leases.Lease | ARCPError | None = None,
    ) -> JobRow:
        """The pending job that `submit` asks for. `trace` is a trace id or a `traceparent`.

        `lease` is what `grants` has made of the submit's, if that was done beforehand.
        """
        if submit.rerun_of is not None and isinstance(lease, ARCPError):
            raise lease  # Its request may be unknown.
        if "@" in submit.agent:
            caller.require(features.AGENT_VERSIONS, "a pinned version")
        offer = self._catalogue.resolve(submit.agent)
        access.require_run(caller, offer)
        if submit.for_needs and not submit.lease_request:
            submit = structs.replace(submit, lease_request=caller.permissions.ask_for(offer.needs))
        spec = JobSpec(new_trace_id(), self._default_ttl)
        spec.rerun_of = submit.rerun_of
        if submit.keep_steps:
            require_keeping(submit, offer)
        if offer.recorded:
            spec.retries, spec.durable, spec.ordered = offer.retries, offer.durable, True
        spec.inline_limit = caller.inline_limit
        spec.max_running = caller.permissions.max_running
        if submit.priority:
            spec.priority = checked_priority(submit.priority)
        if submit.labels:
            spec.labels = labels.checked(submit.labels)
        spec.quota = caller.permissions.quota
        if submit.start_at is not None or submit.delay_sec is not None:
            spec.start_at = _start_of(submit, now)
            now = spec.start_at or now  # Its run limits count from its start.
        if trace:
            _continue_trace(spec, trace, submit)
        if submit.ttl_sec is not None:
            spec.ttl = seconds(submit.ttl_sec, "ttl", zero=True)
            lifecycle.require_purged_in_time(spec.ttl, self._longest_ttl)
        asked = submit.max_runtime_sec
        spec.max_runtime = caller.permissions.max_runtime(
            None if asked is None else seconds(asked, "max_runtime_sec")
        )
        if spec.max_runtime is not None:
            spec.runtime_deadline = now + spec.max_runtime
        if submit.lease_constraints is not None:
            _set_expiry(caller, spec, submit.lease_constraints, now, strict=self._strict)
        if lease is None:
            lease = grants.at_once(caller, submit.lease_request) if submit.lease_request else {}
        elif isinstance(lease, ARCPError):
            raise lease
        if caller.parent is None:
            spec.lease = caller.permissions.cap_budget(lease) or None
        else:
            depth = self._limits.delegation_depth
            inheritance.derive(caller.parent, spec, lease, max_depth=depth, strict=self._strict)
        has_terms = submit.lease_request or spec.lease or spec.max_runtime or spec.parent_id
        if has_terms or submit.ttl_sec is not None or "@" in submit.agent:
            spec.request = requests.to_keep(submit, spec)
        id = submit.job_id if type(submit) is requests.StagedSubmit else new_id("job")
        row = _pending_row(id, caller, offer.id, spec, created_at)
        if spec.start_at is not None:
            row.wake_at = lifecycle.DELAYED
        if spec.lease and leases.BUDGET in spec.lease:
            row.state.budget = leases.parse_budget(spec.lease[leases.BUDGET])
        return row


def require_keeping(submit: m.Submit, offer: Offer) -> None:
    if submit.rerun_of is None:
        raise InvalidRequest("keep_steps is for a rerun, so it needs rerun_of")
    if not offer.durable:
        raise InvalidRequest(f"keep_steps needs a durable agent, and {offer.id} is not durable")


def _pending_row(id: str, caller: Caller, agent: str, spec: JobSpec, created_at: float) -> JobRow:
    return JobRow(
        id=id,
        principal=caller.principal.name,
        agent=agent,
        idempotency_key=None,
        fingerprint=None,
        session_id=caller.session_id,
        created_at=created_at,
        spec=spec,
        status="pending",
        node=None,
        due_at=None,
        state=JobState(),
    )


def _start_of(submit: m.Submit, now: float) -> float | None:
    """`None` for a time that has come, since the caller's clock may differ from ours."""
    if submit.start_at is None:
        delay = seconds(submit.delay_sec or 0, "delay", zero=True)
    elif submit.delay_sec is None:
        delay = parse_time(submit.start_at, "start_at").timestamp() - now
    else:
        raise InvalidRequest("give start_at or delay, not both")
    if delay >= _TOO_LATE:
        what = "delay" if submit.start_at is None else "start_at"
        raise InvalidRequest(f"{what} is too far off: a job must start in less than 1000 years")
    return now + delay if now + delay > now else None


def _continue_trace(spec: JobSpec, trace: str, submit: m.Submit) -> None:
    """With a trace that cannot be read, the job keeps its new one."""
    if parent := traces.parse(trace):
        spec.trace_id = parent.trace_id
        spec.parent_span_id = parent.span_id or traces.span_id(submit.parent_span_id)
        spec.sampled = parent.sampled and submit.sampled
        spec.tracestate = traces.state(submit.tracestate)


def _set_expiry(
    caller: Caller, spec: JobSpec, asked: m.Constraints, now: float, *, strict: bool
) -> None:
    if asked.expires_at is not None:
        caller.require(features.LEASE_EXPIRES_AT, "expires_at")
        deadline = parse_time(asked.expires_at, "expires_at").timestamp()
        if not asked.expires_at.endswith("Z" if strict else ("Z", "+00:00")):
            raise InvalidRequest(f"expires_at must be in UTC and end with Z: {asked.expires_at}")
        if deadline <= now:
            when = "in the past" if spec.start_at is None else "not after the job's start"
            raise InvalidRequest(f"expires_at is {when}: {asked.expires_at}")
        spec.expires_at, spec.lease_deadline = asked.expires_at, deadline
    elif asked.expires_in is not None:
        caller.require(features.DETAILS, "expires_in")
        spec.lease_deadline = now + seconds(asked.expires_in, "expires_in")
        spec.expires_at = timestamp(spec.lease_deadline)

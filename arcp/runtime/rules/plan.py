"""From a submit to the row of its job, or to the reason why not. Nothing is changed here."""

import hashlib
import re
from typing import TYPE_CHECKING, Any

import msgspec

from arcp import lease as leases
from arcp import typed
from arcp.errors import InvalidRequest, PermissionDenied
from arcp.ids import new_id, new_trace_id
from arcp.runtime.jobs import family as inheritance
from arcp.runtime.rules import targets
from arcp.runtime.rules.limits import Limits
from arcp.runtime.rules.offers import Offer
from arcp.store.rows import JobRow, JobSpec, JobState
from arcp.units import parse_time, seconds, timestamp
from arcp.wire import features
from arcp.wire import messages as m

if TYPE_CHECKING:
    from arcp.runtime.sessions.connection import Connection

_MAX_KEY = 1024
_MAX_LEASE = 256 * 1024  # so that an acceptance fits any peer's frame
_ENVELOPE_SIZE = 8192
_TRACE = re.compile(r"(?:[0-9a-f]{2}-)?((?!0{32})[0-9a-f]{32})(?:-([0-9a-f]{16})-[0-9a-f]{2})?")
_SPAN = re.compile(r"[0-9a-f]{16}")

_canonical = msgspec.json.Encoder(order="sorted").encode


def read_input(data: bytes, limits: Limits) -> Any:
    if len(data) > limits.input_size:
        raise InvalidRequest(
            f"the input takes {len(data)} bytes, over the input_size limit of "
            f"{limits.input_size}; send large data as an artifact"
        )
    value = typed.decode(data, Any, "the input")
    may_be_deep = len(data) > limits.depth and data.count(b"[") + data.count(b"{") > limits.depth
    if may_be_deep and _is_deeper(value, limits.depth):
        raise InvalidRequest(f"the input is nested beyond the depth limit of {limits.depth}")
    return value


def _is_deeper(value: Any, depth: int) -> bool:
    level = [[value]]
    for _ in range(depth + 1):
        level = [
            list(inner.values()) if type(inner) is dict else inner
            for outer in level
            for inner in outer
            if type(inner) in (dict, list)
        ]
    return bool(level)


def fingerprint(submit: m.Submit, input: Any) -> bytes:
    """The same for requests that differ only in spacing and the order of keys (§7.2)."""
    asked = (
        submit.agent,
        input,
        submit.lease_request or None,
        submit.lease_constraints,
        submit.max_runtime_sec and float(submit.max_runtime_sec),
        submit.ttl_sec,
    )
    return hashlib.blake2b(_canonical(asked), digest_size=16).digest()


def check_key(key: str) -> None:
    if not key or len(key.encode()) > _MAX_KEY:
        raise InvalidRequest(f"an idempotency key takes 1 to {_MAX_KEY} bytes")


def plan(connection: "Connection", frame: m.Frame) -> tuple[Offer, JobRow]:
    assert isinstance(frame.message, m.Submit)
    node, submit = connection.node, frame.message
    if "@" in submit.agent:
        connection.require(features.AGENT_VERSIONS, "a pinned version")
    offer = node.agents.resolve(submit.agent)
    if not connection.permissions.may_run(offer.name, offer.version):
        raise PermissionDenied(
            f"the policy does not let {connection.principal.name} run {offer.id}"
        )
    now = node.clock.now()
    trace = _TRACE.fullmatch(frame.trace_id.lower()) if frame.trace_id else None
    spec = JobSpec(trace[1] if trace else new_trace_id(), node.ttl, retries=offer.retries)
    if trace and _SPAN.fullmatch(span := trace[2] or submit.parent_span_id or ""):
        spec.parent_span_id = span
    if submit.ttl_sec is not None:
        spec.ttl = seconds(submit.ttl_sec, "ttl", zero=True)
    asked = submit.max_runtime_sec
    spec.max_runtime = connection.permissions.max_runtime(
        None if asked is None else seconds(asked, "max_runtime_sec")
    )
    if spec.max_runtime is not None:
        spec.runtime_deadline = now + spec.max_runtime
    if features.RESULT_CHUNK not in connection.features:
        spec.inline_limit = connection.max_frame_size - _ENVELOPE_SIZE
    if submit.lease_constraints is not None:
        _set_expiry(connection, spec, submit.lease_constraints, now)
    lease = _asked_lease(connection, submit.lease_request) if submit.lease_request else {}
    if connection.parent is None:
        spec.lease = connection.permissions.grant(lease) or None
    else:
        inheritance.derive(connection.parent, spec, lease)
    state = JobState()
    if spec.lease and leases.BUDGET in spec.lease:
        state.budget = leases.parse_budget(spec.lease[leases.BUDGET])
    return offer, new_row(connection, offer.id, spec, state)


def new_row(connection: "Connection", agent: str, spec: JobSpec, state: JobState) -> JobRow:
    return JobRow(
        id=new_id("job"),
        principal=connection.principal.name,
        agent=agent,
        idempotency_key=None,
        fingerprint=None,
        session_id=connection.delivery.session_id,
        created_at=connection.node.next_creation_time(),
        spec=spec,
        status="pending",
        node=None,
        due_at=None,
        state=state,
    )


def _asked_lease(connection: "Connection", request: leases.Lease) -> leases.Lease:
    lease = leases.check(request)
    if len(msgspec.json.encode(lease)) > _MAX_LEASE:
        raise InvalidRequest(f"the lease takes over {_MAX_LEASE} bytes")
    for namespace in (features.BUDGET, features.MODEL_USE):
        if namespace in lease:
            connection.require(namespace, f"a lease with {namespace}")
    return targets.canonical_lease(lease)


def _set_expiry(connection: "Connection", spec: JobSpec, asked: m.Constraints, now: float) -> None:
    if asked.expires_at is not None:
        connection.require(features.LEASE_EXPIRES_AT, "expires_at")
        deadline = parse_time(asked.expires_at, "expires_at").timestamp()
        if not asked.expires_at.endswith(("Z", "+00:00")):
            raise InvalidRequest(f"expires_at must be in UTC and end with Z: {asked.expires_at}")
        if deadline <= now:
            raise InvalidRequest(f"expires_at is in the past: {asked.expires_at}")
        spec.expires_at, spec.lease_deadline = asked.expires_at, deadline
    elif asked.expires_in is not None:
        spec.lease_deadline = now + seconds(asked.expires_in, "expires_in")
        spec.expires_at = timestamp(spec.lease_deadline)

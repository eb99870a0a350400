"""Child jobs and their leases, made by the sample agent `delegator`."""

import secrets
from typing import Any

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import Frame, Json, parse_time, timestamp
from arcp_conformance.runtime.session import Job, Session
from arcp_conformance.runtime.target import Bench, check

_VIOLATION = "LEASE_SUBSET_VIOLATION"


async def delegate(session: Session, lease: Json, input: Json, **fields: Any) -> tuple[Job, str]:
    """Run a parent with this lease. Returns it and the outcome of its delegation."""
    lease = lease | {"agent.delegate": ["echo"]}
    parent = await session.submit("delegator", input, lease_request=lease, **fields)
    parent.needs_grant(lease)
    return parent, (await parent.value())["outcome"]


def _children(session: Session, parent: Job) -> list[Frame]:
    acceptances = session.wire.of_type("job.accepted")
    return [frame for frame in acceptances if frame.get("payload.parent_job_id") == parent.id]


async def allowed(session: Session, lease: Json, input: Json, **fields: Any) -> tuple[Job, Frame]:
    """The parent and its child's job.accepted."""
    parent, outcome = await delegate(session, lease, input, **fields)
    same(f"delegating {input} under {lease}", outcome, "ok")
    children = _children(session, parent)
    require(len(children) == 1, "one job.accepted with parent_job_id", len(children))
    return parent, children[0]


async def _refused(session: Session, lease: Json, input: Json, **fields: Any) -> Job:
    parent, outcome = await delegate(session, lease, input, **fields)
    same(f"delegating {input} under {lease}", outcome, _VIOLATION)
    same("the number of children", len(_children(session, parent)), 0)
    return parent


@check("delegation.child", Level.MUST, "v1.0 §10.1", "v1.1 §10")
async def _(bench: Bench) -> None:
    """A delegate event leads to a child job in the same session, with the narrower lease"""
    session, narrower = await bench.session(), {"fs.read": ["/data/a/*"]}
    parent, child = await allowed(session, {"fs.read": ["/data/**"]}, {"lease": narrower})
    same("the number of delegate events", len(parent.events("delegate")), 1)
    delegate_id = parent.events("delegate")[0].need("payload.body.delegate_id", str)
    child.has("payload.delegate_id", delegate_id)
    child.has("payload.lease", narrower)
    await session.follow(child).value()


@check("delegation.subset", Level.MUST, "v1.0 §9.4", "v1.0 §10.2", "v1.1 §9.4", "v1.1 §9.8.2")
async def _(bench: Bench) -> None:
    """A wider child lease gets LEASE_SUBSET_VIOLATION"""
    session = await bench.session()
    for wider in ({"fs.read": ["/data/**"]}, {"fs.read": ["/*/a"]}, {"fs.write": ["/data/a"]}):
        await _refused(session, {"fs.read": ["/data/*"]}, {"lease": wider})


@check("delegation.violation-event", Level.MUST, "v1.0 §10.2")
async def _(bench: Bench) -> None:
    """The violation is a tool_result event of the parent, not a session error"""
    session = await bench.session()
    parent = await _refused(session, {}, {"lease": {"fs.write": ["/data/a"]}})
    codes = [event.get("payload.body.error.code") for event in parent.events("tool_result")]
    require(_VIOLATION in codes, f"a tool_result with {_VIOLATION}", codes)
    same("the session errors", [str(f) for f in session.wire.of_type("session.error")], [])


@check("delegation.budget", Level.MUST, "v1.1 §9.4", "v1.1 §10")
async def _(bench: Bench) -> None:
    """A child's budget cannot exceed what its parent has left"""
    session, lease = await bench.session("cost.budget"), {"cost.budget": ["USD:5.00"]}
    await _refused(session, lease, {"spend": 3, "lease": {"cost.budget": ["USD:2.50"]}})
    await allowed(session, lease, {"spend": 3, "lease": {"cost.budget": ["USD:1.50"]}})


@check("delegation.expiry", Level.MUST, "v1.1 §9.4", "v1.1 §10")
async def _(bench: Bench) -> None:
    """A child inherits its parent's expiry and cannot outlast it"""
    session, limit = await bench.session("lease_expires_at"), timestamp(600)
    for input in ({}, {"expires_in": 3600}):
        parent, outcome = await delegate(
            session, {}, input, lease_constraints={"expires_at": limit}
        )
        if input and outcome == _VIOLATION:  # refusing it and shortening it are both allowed
            continue
        same("the delegation", outcome, "ok")
        require(_children(session, parent), "the child's job.accepted", "none")
        expiry = _children(session, parent)[0].need("payload.lease_constraints.expires_at", str)
        require(parse_time(expiry) <= parse_time(limit), f"an expiry no later than {limit}", expiry)


@check("delegation.model", Level.MUST, "v1.1 §9.4")
async def _(bench: Bench) -> None:
    """A child cannot use a model that its parent cannot"""
    session, lease = await bench.session("model.use"), {"model.use": ["tier-fast/*"]}
    await _refused(session, lease, {"lease": {"model.use": ["tier-slow/large"]}})
    await allowed(session, lease, {"lease": {"model.use": ["tier-fast/small"]}})


@check("delegation.trace", Level.MUST, "v1.0 §10.3", "v1.1 §11")
async def _(bench: Bench) -> None:
    """A child inherits its parent's trace_id"""
    trace_id = secrets.token_hex(16)
    _, child = await allowed(await bench.session(), {}, {}, envelope={"trace_id": trace_id})
    inherited = child.get("payload.trace_id") or child.get("trace_id")
    require(trace_id in str(inherited), f"the trace {trace_id} on the child", inherited)

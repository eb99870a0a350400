"""Child jobs and their leases, made by the sample agent `delegator`."""

from arcp_conformance.check import Level, require, same
from arcp_conformance.frames import Json, parse_time, timestamp
from arcp_conformance.runtime.probing import children, delegate, delegation_is, shown_child
from arcp_conformance.runtime.session import Job, Session
from arcp_conformance.runtime.target import Bench, check
from arcp_conformance.runtime.traces import in_either_form, require_trace

_VIOLATION = "LEASE_SUBSET_VIOLATION"


async def _refused(session: Session, lease: Json, input: Json, code: str = _VIOLATION) -> Job:
    parent = await delegation_is(code, session, lease, input)
    same("the number of children", len(children(session, parent)), 0)
    return parent


@check("delegation.child", Level.MUST, "v1.0 §10.1")
async def _(bench: Bench) -> None:
    """A delegate event leads to a child job in the same session, with the narrower lease"""
    session, narrower = await bench.session(), {"fs.read": ["/data/a"]}
    parent = await delegation_is("ok", session, {"fs.read": ["/data/**"]}, {"lease": narrower})
    same("the number of delegate events", len(parent.events("delegate")), 1)
    same("the number of job.accepted with parent_job_id", len(children(session, parent)), 1)
    child = session.follow(children(session, parent)[0])
    delegate_id = parent.events("delegate")[0].need("payload.body.delegate_id", str)
    child.accepted.has("payload.delegate_id", delegate_id)
    child.require_lease_within(narrower)
    await child.value()


@check("delegation.leased", Level.MUST, "v1.0 §9.3", "v1.1 §9.1", "v1.1 §9.3")
async def _(bench: Bench) -> None:
    """Delegating to an agent outside agent.delegate gets PERMISSION_DENIED"""
    await _refused(await bench.session(), {"agent.delegate": ["sleep"]}, {}, "PERMISSION_DENIED")


@check("delegation.subset", Level.MUST, "v1.0 §9.4", "v1.0 §10.2", "v1.1 §9.4", "v1.1 §9.8.2")
async def _(bench: Bench) -> None:
    """A wider child lease gets LEASE_SUBSET_VIOLATION, and a narrower one is allowed"""
    session, lease = await bench.session(), {"fs.read": ["/data/*"]}
    await delegation_is("ok", session, lease, {"lease": {"fs.read": ["/data/a"]}})
    for wider in (
        {"fs.read": ["/other/a"]},
        {"fs.read": ["/*/a"]},
        {"fs.write": ["/data/a"]},
        {"net.fetch": ["https://example.invalid/a"]},
        {"tool.call": ["search"]},
        {"agent.delegate": ["sleep"]},
    ):
        await _refused(session, lease, {"lease": wider})


@check("delegation.one-segment", Level.MUST, "v1.0 §9.2", "v1.0 §9.4")
async def _(bench: Bench) -> None:
    """A child's `**` is wider than its parent's `*`"""
    wider = {"lease": {"fs.read": ["/data/**"]}}
    await _refused(await bench.session(), {"fs.read": ["/data/*"]}, wider)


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
    session, lease = await bench.session("cost.budget"), {"cost.budget": ["USD:5.00", "credits:10"]}
    for budget in (["USD:2.50", "credits:1"], ["USD:1.50", "credits:11"]):
        await _refused(session, lease, {"spend": 3, "lease": {"cost.budget": budget}})
    within = {"cost.budget": ["USD:1.50", "credits:1"]}
    await delegation_is("ok", session, lease, {"spend": 3, "lease": within})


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
        expiry = shown_child(session, parent).need("payload.lease_constraints.expires_at", str)
        require(parse_time(expiry) <= parse_time(limit), f"an expiry no later than {limit}", expiry)


@check("delegation.model", Level.MUST, "v1.1 §9.4")
async def _(bench: Bench) -> None:
    """A child cannot use a model that its parent cannot"""
    session, lease = await bench.session("model.use"), {"model.use": ["tier-fast/*"]}
    await _refused(session, lease, {"lease": {"model.use": ["tier-slow/large"]}})
    await delegation_is("ok", session, lease, {"lease": {"model.use": ["tier-fast/small"]}})


@check("delegation.trace", Level.MUST, "v1.0 §10.3", "v1.1 §11")
async def _(bench: Bench) -> None:
    """A child inherits its parent's trace_id"""

    async def attempt(trace: str) -> None:
        session = await bench.session()
        parent = await delegation_is("ok", session, {}, {}, envelope={"trace_id": trace})
        require_trace(shown_child(session, parent), trace, "the child")

    await in_either_form(attempt)

"""What a job may do, and until when."""

import time

import pytest

import arcp
from arcp import events
from arcp.testing import ManualClock
from tests.support.waiting import collect, soon

NAMESPACES = ["fs.read", "fs.write", "net.fetch", "tool.call", "agent.delegate", "model.use"]
NAMESPACES += ["x-vendor.acme.queue"]


async def test_each_namespace_grants_itself_alone(stage):
    stage = await stage()
    for granted in [*NAMESPACES, None]:
        held = await stage.start(lease={granted: ["**"]} if granted else None)
        for namespace in [*NAMESPACES, "cost.budget", "unheard.of"]:
            if namespace == granted:
                held.ctx.authorize(namespace, "https://a.test/x")
                continue
            with pytest.raises(arcp.PermissionDenied, match=f"grants no {namespace}"):
                held.ctx.authorize(namespace, "https://a.test/x")


async def test_the_log_shows_each_check_and_how_it_went(hold):
    held = await hold(lease={"model.use": ["fast/*"]})
    held.ctx.authorize("model.use", "fast/one")
    with pytest.raises(arcp.PermissionDenied, match=r"it grants fast/\*"):
        held.ctx.authorize("model.use", "slow/one")
    call, result, denied_call, denial = await held.events()
    assert (call.tool, call.args) == ("model.use", {"target": "fast/one"})
    assert (result.call_id, result.error) == (call.call_id, None)
    assert (denial.call_id, denial.error["code"]) == (denied_call.call_id, "PERMISSION_DENIED")


async def test_an_agent_cannot_widen_its_lease_or_use_it_after_its_end(hold):
    held = await hold(lease={"tool.call": ["a"]})
    held.ctx.lease["tool.call"].append("b")
    with pytest.raises(arcp.PermissionDenied):
        held.ctx.authorize("tool.call", "b")
    await held.events()
    with pytest.raises(arcp.Cancelled):
        held.ctx.authorize("tool.call", "a")


async def test_a_job_ends_when_its_lease_expires(stage):
    clock = ManualClock()
    held = await (await stage(clock=clock)).start(lease={"tool.call": ["a"]}, expires_in=60)
    clock.advance(59)
    held.ctx.authorize("tool.call", "a")
    clock.advance(2)
    with pytest.raises(arcp.LeaseExpired):
        held.ctx.authorize("tool.call", "a")
    with pytest.raises(arcp.LeaseExpired):
        await soon(held.job)


async def test_a_clock_that_is_set_back_does_not_prolong_a_lease(hold, monkeypatch):
    held = await hold(lease={"tool.call": ["a"]}, expires_in=60)
    set_back, later = time.time() - 3600, time.monotonic() + 61
    with monkeypatch.context() as patch, pytest.raises(arcp.LeaseExpired):
        patch.setattr("arcp.clock.SystemClock.now", staticmethod(lambda: set_back))
        patch.setattr(time, "monotonic", lambda: later)
        held.ctx.authorize("tool.call", "a")
    with pytest.raises(arcp.LeaseExpired):
        await soon(held.job)


async def test_expiry_is_checked_at_each_operation_even_if_the_timer_is_late(stage, monkeypatch):
    clock = ManualClock()
    held = await (await stage(clock=clock)).start(lease={"tool.call": ["a"]}, expires_in=60)
    later = clock.now() + 61
    monkeypatch.setattr(clock, "now", lambda: later)
    with pytest.raises(arcp.LeaseExpired):
        held.ctx.authorize("tool.call", "a")
    last = (await collect(held.job.events()))[-1]
    assert isinstance(last, events.ToolResult) and last.error["code"] == "LEASE_EXPIRED"
    assert (await held.job.info()).status == "error"


@pytest.mark.parametrize(
    "terms",
    [
        *(
            {"lease_constraints": {"expires_at": time}}
            for time in (
                "soon",
                "",
                "2999-01-01T00:00:00",
                "2999-01-01T00:00:00+02:00",
                "2001-01-01T00:00:00Z",
                32503680000,
            )
        ),
        *(
            {"lease_request": {"cost.budget": [amount]}}
            for amount in ("5", "USD:", "USD:-1", "USD:NaN", "USD:1e3", "USD:5\n", "USD:\u0665", 5)
        ),
        {"lease_request": {"cost.budget": []}},
        {"lease_request": {"fs.read": ["/data/*/../**"]}},
        {"lease_request": {"fs.read": ["~/data/**"]}},
        {"lease_request": {"net.fetch": ["a.test/**"]}},
        {"lease_request": {"net.fetch": ["https://a.test/x?key=*"]}},
    ],
    ids=ascii,
)
async def test_terms_that_cannot_be_enforced_start_no_job(serve, terms):
    served = await serve()
    reply = await (await served.raw()).submit("echo", **terms)
    assert (reply["type"], reply["payload"]["code"]) == ("session.error", "INVALID_REQUEST")
    assert served.node.stats.accepted == 0

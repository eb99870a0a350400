"""Budget counters, of a job and of its child."""

from arcp_conformance.check import Level, Skip, require, same
from arcp_conformance.frames import Json
from arcp_conformance.runtime.probing import (
    GRANTS,
    OPERATIONS,
    READ,
    READ_LEASE,
    delegate,
    delegation_is,
    last_outcome,
    require_not_retryable,
)
from arcp_conformance.runtime.session import Session
from arcp_conformance.runtime.target import Bench, check

_EXHAUSTED = "BUDGET_EXHAUSTED"
_ZEROS = (["USD:0"], ["USD:0.00"], ["USD:1", "credits:0"])


def _spend(amount: float, currency: str = "USD") -> Json:
    return {"spend": amount, "currency": currency}


def _lease(*budget: str) -> Json:
    return GRANTS | {"cost.budget": list(budget)}


@check("budget.echoed", Level.MUST, "v1.1 §7.1", "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """job.accepted gives each budget counter as a number"""
    lease = {"cost.budget": ["USD:0.50", "credits:10"]}
    job = await (await bench.session("cost.budget")).submit("echo", {}, lease_request=lease)
    job.needs_grant(lease)
    job.accepted.has("payload.budget", {"USD": 0.5, "credits": 10})


@check("budget.counted", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """Costs count against their own currency, and any empty counter stops every operation"""
    session, lease = await bench.session("cost.budget"), _lease("USD:1.00", "credits:10")
    some = (_spend(0.75), _spend(5, "credits"))
    for step in OPERATIONS:
        for left, rest, expected in (
            ("USD 0.25", (), "ok"),
            ("USD 0", (_spend(0.25),), _EXHAUSTED),
            ("USD -1", (_spend(1.25),), _EXHAUSTED),
            ("credits 0", (_spend(5, "credits"),), _EXHAUSTED),
        ):
            # The step also goes first, since a runtime may remember that it was allowed.
            outcome = await last_outcome(session, lease, step, *some, *rest, step)
            same(f"{step['namespace']} with {left} left", outcome, expected)


@check("budget.starts-at-zero", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """A job that is given a counter of zero can do nothing"""
    for budget in _ZEROS:
        session = await bench.session("cost.budget")
        await session.request("probe", {"steps": OPERATIONS}, lease_request=_lease(*budget))
        answer = await session.reply("job.accepted")
        if answer.get("payload.code") in (_EXHAUSTED, "INVALID_REQUEST"):
            continue  # A refused job does nothing either.
        job = session.follow(answer.is_a("job.accepted"))
        job.needs_grant(GRANTS)
        ended_by = await job.error_code()
        outcomes = {ended_by} if ended_by else set((await job.value())["outcomes"])
        same(f"the operations of a job with {budget}", sorted(outcomes), [_EXHAUSTED])


async def _child_outcomes(session: Session, budget: list[str], *steps: Json) -> list[str]:
    """Those of the child's steps, or else the one error that refused or ended the child."""
    input = {"lease": _lease(*budget), "steps": steps}
    parent, outcome = await delegate(session, _lease("USD:5", "credits:10"), input)
    if outcome != "ok":
        return [outcome]
    outcomes = (await parent.value()).get("outcomes")
    if outcomes is None:
        raise Skip("the sample agent delegator does not take `steps`")
    return list(outcomes)


@check("budget.child", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """A child whose own counter is at zero can do nothing, whatever its parent has left"""
    session = await bench.session("cost.budget")
    funds = ["USD:1", "credits:1"]  # A currency that is left out may count as a counter at zero.
    same("a child's read with USD 1 left", await _child_outcomes(session, funds, READ), ["ok"])
    spent = await _child_outcomes(session, funds, _spend(1), READ)
    same("a child's read with USD 0 left", spent[-1], _EXHAUSTED)
    for budget in _ZEROS:
        outcomes = set(await _child_outcomes(session, budget, *OPERATIONS))
        # A child that is refused does nothing either.
        stopped = outcomes <= {_EXHAUSTED, "INVALID_REQUEST", "LEASE_SUBSET_VIOLATION"}
        require(stopped, f"{_EXHAUSTED} for a child that is given {budget}", sorted(outcomes))


@check("budget.stops-delegation", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """A job with an empty counter cannot delegate"""
    session, lease = await bench.session("cost.budget"), {"cost.budget": ["USD:1.00"]}
    await delegation_is(_EXHAUSTED, session, lease, {"spend": 1})


@check("budget.negative-cost", Level.MUST, "v1.1 §9.6")
async def _(bench: Bench) -> None:
    """A negative cost leaves the counter as it was"""
    session, lease = await bench.session("cost.budget"), _lease("USD:1.00")
    for left, rest, expected in (("USD 1", (), "ok"), ("USD 0", (_spend(1),), _EXHAUSTED)):
        outcome = await last_outcome(session, lease, _spend(-5), *rest, READ)
        if outcome != "INVALID_REQUEST":  # A runtime may reject the cost by ending the job.
            same(f"a read with {left} left", outcome, expected)


@check("budget.not-retryable", Level.MUST, "v1.1 §7.3", "v1.1 §12")
async def _(bench: Bench) -> None:
    """A job that ends for want of budget is an error, not retryable"""
    session = await bench.session("cost.budget")
    input = {"steps": [_spend(2), READ], "fatal": True}
    lease = READ_LEASE | {"cost.budget": ["USD:1.00"]}
    job = await session.submit("probe", input, lease_request=lease)
    job.needs_grant(lease)
    (await job.fails(_EXHAUSTED, "error")).has("payload.retryable", False)
    require_not_retryable(job, _EXHAUSTED)


@check("budget.malformed", Level.MUST, "v1.1 §9.6", "v1.1 §12")
async def _(bench: Bench) -> None:
    """An amount outside the grammar gets INVALID_REQUEST"""
    for amount in ("5", "USD:", "USD:-1", "USD:NaN"):
        session = await bench.session("cost.budget")
        await session.request("echo", {}, lease_request={"cost.budget": [amount]})
        await session.refused("INVALID_REQUEST")
